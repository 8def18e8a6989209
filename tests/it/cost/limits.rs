//! Large values, needless waits, and the rate of a counter.

use testkit::{Flavor, Pair, eventually};

use super::shop;
use crate::builtin::rig::{TABLE, status};
use crate::support::{Outcome, Rowproof};
use crate::watch::rig::Running;

const LONG_AGO: &str = "SET TIMESTAMP = UNIX_TIMESTAMP() - 7200";
const NO_FENCE: [&str; 2] = ["--fence=none", "--max-lag=1h"];

#[tokio::test]
async fn a_large_value_is_neither_shown_nor_stored_whole_and_is_repaired() {
    let pair = Pair::replicated(Flavor::MariaDb).await;
    let table = "CREATE TABLE shop.files (id INT PRIMARY KEY, body LONGBLOB, note LONGTEXT)";
    let row = "INSERT INTO shop.files VALUES (1, REPEAT('a', 2000000), REPEAT('é', 1000000))";
    pair.source.run(&format!("CREATE DATABASE shop CHARACTER SET utf8mb4; {table}; {row}")).await;
    pair.sync().await;
    pair.target.run("UPDATE shop.files SET body = INSERT(body, 1500001, 1, 'b'), note = NULL").await;
    let rowproof = Rowproof::new(&pair);
    let outcome = rowproof.check(&[]).await.exits(1);
    let columns = &outcome.table("shop.files")["rows"][0]["columns"];
    assert_eq!(columns["body"]["note"], "excerpts of 2000000 and 2000000 bytes, of which the first 1500000 agree");
    assert!(columns["body"]["target"].as_str().unwrap().starts_with("…6261") && columns["note"]["target"].is_null());
    let stored: u64 =
        std::fs::read_dir(rowproof.state_dir()).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!(outcome.stdout.len() < 50_000 && stored < 1_000_000, "{stored}");
    rowproof.run(&["repair", "--apply"]).await.exits(0);
    pair.assert_same_rows("shop.files").await;
}

/// A replica of three rows that were written two hours ago.
async fn idle() -> (Pair, Rowproof) {
    let pair = Pair::replicated(Flavor::MariaDb).await;
    pair.source.run(&format!("{LONG_AGO}; {TABLE}")).await;
    pair.sync().await;
    let rowproof = Rowproof::new(&pair);
    (pair, rowproof)
}

/// A wait for that `--max-lag` would pass the command's deadline.
#[tokio::test]
async fn with_no_fence_an_idle_table_is_not_waited_for() {
    let (pair, rowproof) = idle().await;
    pair.target.run_unlogged("UPDATE shop.t SET n = 77 WHERE id = 2").await;
    assert_eq!(rowproof.check(&NO_FENCE).await.exits(1).counts("shop.t"), [0, 0, 1]);
}

#[tokio::test]
async fn with_no_fence_writes_that_are_on_their_way_are_waited_for() {
    let (pair, rowproof) = idle().await;
    for writes in [
        // As a long statement would be logged.
        format!("{LONG_AGO}; UPDATE t SET n = 1 WHERE id = 1; INSERT INTO t VALUES (4, 0, 'd')"),
        format!("{LONG_AGO}; UPDATE t SET n = 2 WHERE id < 3; UPDATE t SET n = 0 WHERE id = 2"),
        "TRUNCATE t; INSERT INTO t VALUES (1, 3, 'a'), (5, 0, 'e')".into(),
        // The last row is as the target has had it all along.
        "FLUSH LOGS; TRUNCATE t; INSERT INTO t VALUES (1, 4, 'a'), (5, 0, 'e')".into(),
    ] {
        pair.stop_applier().await;
        pair.source.run(&format!("USE shop; {writes}")).await;
        pair.source.run(&format!("PURGE BINARY LOGS TO '{}'", pair.source.binlog_end().await.0)).await;
        let (before, check) = (
            status(&pair.target, "Com_savepoint").await,
            rowproof.command(&[&["check"][..], &NO_FENCE].concat()).spawn().unwrap(),
        );
        eventually("several looks", async || status(&pair.target, "Com_savepoint").await > before + 4).await;
        pair.start_applier().await;
        Outcome::of(check).await.exits(0);
    }
}

#[tokio::test]
async fn the_rate_of_a_counter_pauses_it() {
    let pair = shop(Flavor::MariaDb, 1, 100).await;
    let rowproof = Rowproof::new(&pair);
    let traffic = async {
        loop {
            pair.source.value("SELECT REPEAT('a', 1000000)").await;
        }
    };
    let paused = async {
        let watch = Running::watch(&rowproof, &["--max-load", "Bytes_sent/s=300000"]).await;
        watch.pauses_for("load").await;
        assert!(watch.logs("paused").await["message"].as_str().unwrap().contains("Bytes_sent/s is"));
        watch
    };
    let watch = tokio::select! { watch = paused => watch, never = traffic => never };
    watch.passes().await;
    rowproof.check(&["--max-load", "No_such/s=1"]).await.refuses(&["No_such"]);
}
