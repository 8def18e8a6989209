//! Random schemas, rows and damage: the report names exactly the damaged rows, and a repair makes the tables equal.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use testkit::{Flavor, Pair};

use crate::support::Rowproof;

/// A type, whether it can be part of a key, and values that differ under its collation too.
const TYPES: &[(&str, bool, &[&str])] = &[
    ("BIGINT", true, &["-9223372036854775808", "-1", "0", "9007199254740993", "9223372036854775807"]),
    ("MEDIUMINT UNSIGNED", true, &["0", "1", "16777215"]),
    ("DECIMAL(30,10)", true, &["-0.0000000001", "0", "7.5", "12345678901234567890.0000000001"]),
    ("FLOAT", true, &["0", "0.1", "1234567", "1234568", "-3.4e38"]),
    ("DOUBLE", true, &["0", "1", "1.0000000000000002e0", "1e-300"]),
    ("BIT(12)", true, &["0", "48", "4095"]),
    ("DATE", true, &["'0000-00-00'", "'1000-01-01'", "'2024-02-29'"]),
    ("DATETIME(6)", true, &["'2024-02-29'", "'2024-02-29 00:00:00.000001'", "'9999-12-31 23:59:59'"]),
    ("TIME(1)", true, &["'-00:00:00.1'", "'00:00:00'", "'838:00:00'"]),
    ("YEAR", true, &["0", "1901", "2155"]),
    ("ENUM('z','a','1','it''s')", true, &["'z'", "'a'", "3", "4"]),
    ("SET('z','a')", true, &["''", "'z'", "'a'", "'z,a'"]),
    ("CHAR(4) CHARACTER SET latin1", true, &["''", "'N'", "'é'", "'#'", "x'5C'"]),
    ("VARCHAR(9) COLLATE utf8mb4_bin", true, &["''", "'a'", "'A'", "'😀'", "'NULL'", "x'27220A5C'"]),
    ("VARCHAR(9) CHARACTER SET gbk", true, &["''", "'数'", "'据'", "'?'"]),
    ("VARBINARY(9)", true, &["''", "x'00'", "x'0000'", "x'FF27'", "'0x00'"]),
    ("BINARY(2)", true, &["''", "x'0001'", "' '"]),
    ("TEXT", false, &["''", "' '", "'a'", "'A'", "REPEAT('é',3000)"]),
    ("BLOB", false, &["''", "x'80'", "x'81'"]),
    ("JSON", false, &["'null'", "'[]'", "'[1]'", r#"'{"a": "é"}'"#, r#"'"1"'"#, "'1'"]),
    ("POINT", false, &["POINT(0,0)", "POINT(0,1e-300)"]),
];

/// Each row's `n`, with its kind of difference and the columns that differ.
type Damage = BTreeMap<String, Vec<(String, Vec<String>)>>;

/// The statements for both sides, those for the target, and what they do to it.
fn table(rng: &mut StdRng, name: &str) -> (Vec<String>, Vec<String>, Damage) {
    let keyable: Vec<_> = TYPES.iter().filter(|kind| kind.1).collect();
    let key_len = rng.random_range(0..3);
    let mut columns: Vec<_> = (0..key_len).map(|_| *keyable.choose(rng).unwrap()).collect();
    let first_value = columns.len();
    columns.extend((0..rng.random_range(1..5)).map(|_| TYPES.choose(rng).unwrap()));
    let is_keyless = rng.random_bool(0.25);
    let key: String = (0..first_value).map(|at| format!("c{at}, ")).collect();
    let definitions: String = columns.iter().enumerate().map(|(at, kind)| format!(", c{at} {}", kind.0)).collect();
    let key = if is_keyless { String::new() } else { format!(", PRIMARY KEY ({key}n)") };
    let mut both = vec![format!("CREATE TABLE {name} (n INT{definitions}{key})")];
    let (mut target, mut damage) = (Vec::new(), Damage::new());
    let pick = |rng: &mut StdRng, at: usize| {
        if at >= first_value && rng.random_bool(0.2) { "NULL" } else { columns[at].2.choose(rng).unwrap() }
    };
    for n in 0..rng.random_range(0..40) {
        let row: Vec<&str> = (0..columns.len()).map(|at| pick(rng, at)).collect();
        let insert = format!("INSERT INTO {name} VALUES ({n}, {})", row.join(", "));
        let at = rng.random_range(first_value..columns.len());
        let (other, found) = (pick(rng, at), damage.entry(n.to_string()).or_default());
        match rng.random_range(0..12) {
            0 => {
                target.push(insert);
                found.push(("extra".into(), vec![]));
                continue;
            }
            1 => {
                target.push(format!("DELETE FROM {name} WHERE n = {n}"));
                found.push(("missing".into(), vec![]));
            }
            2 | 3 if other != row[at] => {
                target.push(format!("UPDATE {name} SET c{at} = {other} WHERE n = {n}"));
                match is_keyless {
                    true => found.extend([("extra".into(), vec![]), ("missing".into(), vec![])]),
                    false => found.push(("changed".into(), vec![format!("c{at}")])),
                }
            }
            _ => {}
        }
        both.push(insert);
    }
    damage.retain(|_, found| !found.is_empty());
    (both, target, damage)
}

async fn try_seeds(flavor: Flavor, seeds: std::ops::Range<u64>) {
    let pair = Pair::unrelated(flavor).await;
    let mut damaged = 0;
    for seed in seeds {
        println!("seed {seed}");
        let rng = &mut StdRng::seed_from_u64(seed);
        let tables: Vec<_> = (0..6).map(|at| table(rng, &format!("t{at}"))).collect();
        let fresh = "DROP DATABASE IF EXISTS c; CREATE DATABASE c CHARACTER SET utf8mb4; USE c; SET sql_mode=''";
        let both = tables.iter().flat_map(|table| &table.0).fold(fresh.to_owned(), |all, sql| all + ";" + sql);
        pair.source.run(&both).await;
        pair.target.run(&tables.iter().flat_map(|table| &table.1).fold(both, |all, sql| all + ";" + sql)).await;

        let rowproof = Rowproof::new(&pair);
        let (script, chunk_rows) = (rowproof.path("repair.sql"), rng.random_range(1..20).to_string());
        let (method, hash_at) =
            (["builtin", "independent"].choose(rng).unwrap(), ["server", "client"].choose(rng).unwrap());
        let options =
            ["--rechecks=0", "--fence=none", "--method", method, "--hash-at", hash_at, "--chunk-rows", &chunk_rows];
        let outcome = rowproof.check(&[&options[..], &["--repair-sql", &script]].concat()).await.exits(1);
        for (at, (_, _, damage)) in tables.iter().enumerate() {
            let mut found = Damage::new();
            for row in outcome.table(&format!("c.t{at}"))["rows"].as_array().unwrap() {
                let columns =
                    row["columns"].as_object().map(|columns| columns.keys().cloned().collect()).unwrap_or_default();
                let kinds = found.entry(row["key"]["n"].as_str().unwrap().into()).or_default();
                kinds.push((row["kind"].as_str().unwrap().into(), columns));
                kinds.sort();
            }
            assert_eq!(found, *damage, "{:?}", tables[at].0[0]);
            damaged += damage.len();
        }
        if seed % 2 == 0 {
            let applied = pair.target.run_script(&script).await;
            assert!(applied.status.success(), "{applied:?}");
        } else {
            rowproof.run(&["repair", "--apply", "--max-lag=10ms"]).await.exits(0);
        }
        for at in 0..tables.len() {
            pair.assert_same_rows(&format!("c.t{at}")).await;
        }
    }
    assert!(damaged > 100);
}

#[tokio::test]
async fn on_mariadb() {
    try_seeds(Flavor::MariaDb, 0..16).await;
}

#[tokio::test]
async fn on_mysql() {
    try_seeds(Flavor::MySql80, 100..112).await;
}
