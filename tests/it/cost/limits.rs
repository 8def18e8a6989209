//! Large values, needless waits, and the rate of a counter.

use testkit::{Flavor, Pair};

use super::shop;
use crate::support::Rowproof;
use crate::watch::rig::Running;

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

/// A wait for that `--max-lag` would pass the command's deadline.
#[tokio::test]
async fn with_no_fence_a_table_whose_last_write_has_arrived_is_not_waited_for() {
    let pair = shop(Flavor::MariaDb, 2, 100).await;
    let rowproof = Rowproof::new(&pair);
    pair.target.run_unlogged("UPDATE shop.t1 SET n = 77 WHERE id = 5").await;
    let outcome = rowproof.check(&["--fence=none", "--max-lag=1h"]).await.exits(1);
    assert_eq!(outcome.counts("shop.t1"), [0, 0, 1]);

    // The last write is on its way, and leaves its row as the target has it.
    pair.set_delay(8).await;
    for last in
        ["UPDATE t0 SET n = n + 1 WHERE id = 9; UPDATE t0 SET n = n - 1 WHERE id = 9", "DELETE FROM t0 WHERE id = 8"]
    {
        pair.source.run(&format!("USE shop; UPDATE t0 SET n = n + 1 WHERE id = 7; {last}")).await;
        rowproof.check(&["--fence=none", "--max-lag=1h", "--include=shop.t0"]).await.exits(0);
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
