//! Gathers the options: a flag beats a variable, which beats the config file.

mod command;
mod settings;
mod table;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::ArgMatches;
pub use command::{advertised_command, command, flags};
use config::{Source, ValueKind};
use table::{Group, OPTIONS, Shape, Spec};

const PREFIX: &str = "ROWPROOF_";
const MOST_CONFIG_BYTES: u64 = 16 << 20;

/// Options by name, as a run stores them. It never holds a password.
pub type Stored = BTreeMap<String, Vec<String>>;

/// Each option's values, and where they came from.
#[derive(Clone, Default)]
pub struct Options(BTreeMap<&'static str, (Vec<String>, String)>);

impl Options {
    pub fn gather(matches: &ArgMatches) -> Result<Self> {
        let mut options = Self::default();
        for spec in OPTIONS {
            if let Some(values) = matches.get_many::<String>(spec.name) {
                options.offer(spec, values.cloned().collect(), format!("--{}", spec.name));
            }
        }
        if options.list("target").windows(2).any(|pair| pair[0] != pair[1]) {
            bail!("--target is given more than once, and a run has one target. Run rowproof for each");
        }
        let mut file = matches.get_one::<String>("config").cloned();
        for (variable, value) in std::env::vars_os() {
            let variable = variable.to_string_lossy();
            // Kubernetes sets variables for a service called rowproof, and password-env may name one.
            let is_foreign =
                ["_PASSWORD", "_SERVICE_", "_PORT_"].iter().any(|word| format!("{variable}_").contains(word));
            let Some(name) = variable.strip_prefix(PREFIX).filter(|_| !is_foreign && !value.is_empty()) else {
                continue;
            };
            let value = value.into_string().map_err(|_| anyhow!("{variable} is not UTF-8 text"))?;
            if name == "CONFIG" {
                file.get_or_insert(value);
                continue;
            }
            let spec = find(name).with_context(|| format!("the variable {variable}"))?;
            let values = if spec.shape == Shape::One { vec![value] } else { value.lines().map(String::from).collect() };
            options.offer(spec, values, variable.into_owned());
        }
        if let Some(path) = file {
            options.read_file(&path).with_context(|| format!("the config file {path}"))?;
        }
        Ok(options)
    }

    fn read_file(&mut self, path: &str) -> Result<()> {
        if std::fs::metadata(path)?.len() > MOST_CONFIG_BYTES {
            bail!("it is over 16 MiB, so it is likely another file");
        }
        let text = std::fs::read_to_string(path).context("cannot read it as UTF-8 text")?;
        let keys = config::File::from_str(&text, config::FileFormat::Toml).collect().map_err(|error| {
            // The lines in between quote the file, which may hold a password.
            let error = error.to_string();
            anyhow!("{}", error.lines().filter(|line| !line.contains(" |")).collect::<Vec<_>>().join(": "))
        })?;
        let mut seen = Vec::new();
        for (key, value) in keys {
            let spec = find(&key)?;
            if seen.contains(&spec.name) {
                bail!("`{}` is set twice, in different spellings. Keep one", spec.name);
            }
            seen.push(spec.name);
            let repeats = matches!(spec.shape, Shape::List | Shape::Many);
            let values: Result<Vec<String>, _> = match value.kind {
                ValueKind::Array(items) if repeats => items.into_iter().map(config::Value::into_string).collect(),
                ValueKind::Table(pairs) if repeats => BTreeMap::from_iter(pairs)
                    .into_iter()
                    .map(|(name, value)| Ok(format!("{name}={}", value.into_string()?)))
                    .collect(),
                _ => value.into_string().map(|value| vec![value]),
            };
            let form = if repeats { "a string or a list of strings" } else { "one value" };
            let values = values.map_err(|_| anyhow!("`{key}` takes {form}: {}", spec.value))?;
            self.offer(spec, values, format!("`{key}` in {path}"));
        }
        Ok(())
    }

    /// The first offer for an option stands.
    fn offer(&mut self, spec: &'static Spec, values: Vec<String>, origin: String) {
        let split = |value: &String| -> Vec<String> {
            let mut depth = 0;
            let is_separator = |c: char| {
                depth += i32::from(c == '{') - i32::from(c == '}');
                c == ',' && depth == 0 && spec.shape == Shape::List
            };
            value.split(is_separator).map(|value| value.trim().to_owned()).collect()
        };
        self.0.entry(spec.name).or_insert_with(|| (values.iter().flat_map(split).collect(), origin));
    }

    /// Lets a stored run's options stand in for those that are not given now.
    pub fn fall_back_on(&mut self, stored: &Stored, run: &str) {
        for spec in OPTIONS {
            stored
                .get(spec.name)
                .into_iter()
                .for_each(|values| self.offer(spec, values.clone(), format!("--{} of run {run}", spec.name)));
        }
    }

    /// The options that say what was checked and how.
    pub fn stored(&self) -> Result<Stored> {
        let is_kept = |spec: &&Spec| {
            (matches!(spec.group, Group::Tables | Group::Method | Group::Pace)
                || ["scope", "sample", "redact"].contains(&spec.name))
                && spec.name != "metrics-listen"
        };
        let given = OPTIONS
            .iter()
            .filter(is_kept)
            .filter_map(|spec| Some((spec.name.to_owned(), self.0.get(spec.name)?.0.clone())));
        let mut stored: Stored = given.collect();
        for side in ["source", "target"] {
            stored.insert(side.into(), vec![self.address(side)?.to_string()]);
        }
        Ok(stored)
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        self.0.get(name).map(|(values, _)| values.clone()).unwrap_or_default()
    }

    /// As given, or else the default.
    pub fn text(&self, name: &str) -> Option<&str> {
        let given = self.0.get(name).and_then(|(values, _)| values.last()).map(String::as_str);
        given.or_else(|| {
            OPTIONS.iter().find(|spec| spec.name == name).map(|spec| spec.default).filter(|default| !default.is_empty())
        })
    }

    pub fn optional<T, E: Display>(&self, name: &str, parse: impl Fn(&str) -> Result<T, E>) -> Result<Option<T>> {
        self.text(name).map(|text| parse(text).map_err(|why| self.invalid(name, text, why))).transpose()
    }

    /// For an option that has a default.
    pub fn value<T, E: Display>(&self, name: &str, parse: impl Fn(&str) -> Result<T, E>) -> Result<T> {
        self.optional(name, parse)?.with_context(|| format!("--{name} is needed"))
    }

    pub fn invalid(&self, name: &str, text: &str, why: impl Display) -> anyhow::Error {
        let origin = self.0.get(name).map_or(name, |(_, origin)| origin);
        anyhow!("{origin} cannot be `{text}`: {why}")
    }

    pub fn switch(&self, name: &str) -> Result<bool> {
        let words = [
            ("true", true),
            ("false", false),
            ("1", true),
            ("0", false),
            ("yes", true),
            ("no", false),
            ("on", true),
            ("off", false),
        ];
        Ok(self.optional(name, one_of(&words))?.unwrap_or(false))
    }
}

fn find(key: &str) -> Result<&'static Spec> {
    let name = key.trim().to_lowercase().replace('_', "-");
    OPTIONS.iter().find(|spec| spec.name == name).ok_or_else(|| {
        let nearest = OPTIONS
            .iter()
            .min_by_key(|spec| strsim::damerau_levenshtein(spec.name, &name))
            .map_or("", |spec| spec.name);
        anyhow!("`{key}` is no option. Did you mean `{nearest}`? `rowproof check --help` lists them")
    })
}

pub fn one_of<T: Copy>(words: &[(&str, T)]) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        found
            .map(|(_, value)| *value)
            .ok_or_else(|| format!("use {}", words.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", ")))
    }
}

pub fn number<T: FromStr + PartialOrd + Display + Copy>(least: T, most: T) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        text.parse()
            .ok()
            .filter(|number| (least..=most).contains(number))
            .ok_or_else(|| format!("use a number from {least} to {most}"))
    }
}

/// At least `least`, and at most a year.
pub fn duration(least: Duration) -> impl Fn(&str) -> Result<Duration, String> {
    move |text| {
        // To the parser `M` is a month, and to a person who types 10M it is not.
        let parsed = humantime::parse_duration(&text.to_lowercase()).ok();
        let parsed = parsed.filter(|time| (least..=Duration::from_secs(366 * 86_400)).contains(time));
        parsed.ok_or_else(|| format!("write a time from {least:?} to a year with its unit, such as 500ms, 30s or 10m"))
    }
}

/// For messages that repeat what the user typed, which may be a URL in the wrong place.
pub fn without_passwords(message: &str) -> String {
    let hide = |word: &str| {
        let (start, rest) = word.split_once("://")?;
        let (account, host) = rest.rsplit_once('@')?;
        let (user, password) = account.split_once(':')?;
        (password != "PASSWORD").then(|| format!("{start}://{user}:***@{host}"))
    };
    message.split(' ').map(|word| hide(word).unwrap_or_else(|| word.to_owned())).collect::<Vec<_>>().join(" ")
}
