//! Runs the cases in tests/cases. Each starts from an empty database `c` on two unrelated servers.

use std::collections::BTreeMap;

use serde::Deserialize;
use testkit::{Flavor, Pair, Server};

use crate::support::Rowproof;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    name: String,
    /// `mysql8` or `mariadb`.
    needs: Option<String>,
    /// Set before loading, and restored afterwards.
    source_globals: BTreeMap<String, toml::Value>,
    target_globals: BTreeMap<String, toml::Value>,
    /// Statements for both sides, and then for each.
    both: Vec<String>,
    source: Vec<String>,
    target: Vec<String>,
    args: Vec<String>,
    /// Without it, `--no-structure` is given.
    structure: bool,
    verdict: String,
    /// Fields of each table's entry in the report; `*` stands for every table.
    expect: BTreeMap<String, BTreeMap<String, serde_json::Value>>,
    /// The repair script, applied by the stock client, makes the sides consistent.
    repair: bool,
    after_repair: Vec<Query>,
}

#[derive(Deserialize)]
struct Query {
    query: String,
    rows: Vec<Vec<String>>,
}

#[derive(Deserialize)]
struct File {
    case: Vec<Case>,
}

async fn load(server: &Server, globals: &BTreeMap<String, toml::Value>, statements: [&[String]; 2]) -> String {
    let mut restore = String::from("DO 0");
    for (name, value) in globals {
        let old = server.value(&format!("SELECT @@GLOBAL.{name}")).await;
        restore += &format!("; SET GLOBAL {name} = {}", if value.is_str() { format!("'{old}'") } else { old });
        server.run(&format!("SET GLOBAL {name} = {}", value.to_string().replace('"', "'"))).await;
    }
    let fresh = "DROP DATABASE IF EXISTS c; CREATE DATABASE c CHARACTER SET utf8mb4; USE c".to_owned();
    server.run(&[&[fresh], statements[0], statements[1]].concat().join(";\n")).await;
    restore
}

async fn run(pair: &Pair, case: &Case, method: &[&str]) {
    let restore_source = load(&pair.source, &case.source_globals, [&case.both, &case.source]).await;
    let restore_target = load(&pair.target, &case.target_globals, [&case.both, &case.target]).await;
    let rowproof = Rowproof::new(pair);
    let script = rowproof.path("repair.sql");
    let mut args = [method, &["--include", "c.*", "--rechecks", "0", "--fence", "none"]].concat();
    args.extend(case.args.iter().map(String::as_str).chain((!case.structure).then_some("--no-structure")));
    let status = match case.verdict.as_str() {
        "consistent" => 0,
        "inconsistent" => 1,
        _ => 3,
    };
    println!("{} with {method:?}", case.name);
    let repair = ["--repair-sql", script.as_str()];
    let outcome = rowproof.check(&[&args[..], if case.repair { &repair } else { &[] }].concat()).await.exits(status);
    assert_eq!(outcome.json()["verdict"], *case.verdict);
    for (name, fields) in &case.expect {
        let all = outcome.json()["tables"].as_array().unwrap().clone();
        for table in if name == "*" { all } else { vec![outcome.table(&format!("c.{name}"))] } {
            fields.iter().for_each(|(field, value)| assert_eq!(table[field], *value, "{field} of {table}"));
        }
    }
    if case.repair {
        let applied = pair.target.run_script(&script).await;
        assert!(applied.status.success(), "{applied:?}\n{}", std::fs::read_to_string(&script).unwrap());
        rowproof.check(&args).await.exits(0);
    }
    for Query { query, rows } in &case.after_repair {
        let found: Vec<Vec<String>> = pair
            .target
            .rows(&format!("USE c; {query}"))
            .await
            .into_iter()
            .map(|row| row.into_iter().flatten().collect())
            .collect();
        assert_eq!(found, *rows);
    }
    pair.source.run(&restore_source).await;
    pair.target.run(&restore_target).await;
}

async fn run_all(flavor: Flavor, methods: &[&[&str]]) {
    let pair = Pair::unrelated(flavor).await;
    let files = [include_str!("../../cases/faults.toml"), include_str!("../../cases/types.toml")];
    let cases: Vec<Case> = files.into_iter().flat_map(|text| toml::from_str::<File>(text).unwrap().case).collect();
    assert!(cases.len() > 50);
    let applies = |case: &&Case| match case.needs.as_deref() {
        Some("mariadb") => flavor.is_mariadb(),
        Some(_) => flavor.is_mysql8(),
        None => true,
    };
    for method in methods {
        for case in cases.iter().filter(applies) {
            run(&pair, case, method).await;
        }
    }
}

const BUILTIN: &[&str] = &["--method", "builtin"];
const INDEPENDENT: &[&str] = &["--method", "independent"];
const IN_THE_CLIENT: &[&str] = &["--method", "independent", "--hash-at", "client"];

#[tokio::test]
async fn on_mariadb() {
    run_all(Flavor::MariaDb, &[BUILTIN, INDEPENDENT, IN_THE_CLIENT]).await;
}

#[tokio::test]
async fn on_mysql_8_4() {
    run_all(Flavor::MySql84, &[BUILTIN, INDEPENDENT]).await;
}

#[tokio::test]
async fn on_mysql_5_7() {
    run_all(Flavor::MySql57, &[INDEPENDENT]).await;
}

#[tokio::test]
async fn on_mysql_9_6() {
    run_all(Flavor::MySql96, &[INDEPENDENT]).await;
}
