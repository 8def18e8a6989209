//! A document as SQL for MySQL's JSON type, which reads every fraction in a text as a double.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::quote::text;

/// The numbers that only a DECIMAL prints so are set again, as decimals.
pub fn literal(document: &str) -> String {
    let mut sets = String::new();
    find_decimals(document, "$", &mut sets);
    if sets.is_empty() { text(document) } else { format!("JSON_SET({}{sets})", text(document)) }
}

fn find_decimals(value: &str, path: &str, sets: &mut String) {
    // The server refuses a document that is over 100 levels deep.
    if !value.contains('.') || path.matches(['.', '[']).count() > 200 {
        return;
    }
    if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(value) {
        for (name, member) in members {
            find_decimals(member.get(), &format!("{path}.{}", serde_json::Value::String(name)), sets);
        }
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(value) {
        items.iter().enumerate().for_each(|(at, item)| find_decimals(item.get(), &format!("{path}[{at}]"), sets));
    } else if is_decimal(value) {
        *sets += &format!(", {}, {value}", text(path));
    }
}

fn is_decimal(token: &str) -> bool {
    let Some((whole, fraction)) = token.trim_start_matches('-').split_once('.') else { return false };
    let fits = whole.len() + fraction.len() <= 65 && fraction.len() <= 30;
    let is_double = |double: f64| double.to_string() == token.strip_suffix(".0").unwrap_or(token);
    fits && whole.bytes().chain(fraction.bytes()).all(|digit| digit.is_ascii_digit())
        && !token.parse().is_ok_and(is_double)
}
