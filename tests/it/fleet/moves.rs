//! A damaged row that takes a key in a chunk which has been read.

use testkit::Flavor;

use super::rig::summary;
use crate::builtin::rig::replicated;
use crate::link::rig::table;
use crate::support::Rowproof;
use crate::watch::rig::{ROWS_CHECKED, Running};

const MINIMAL: [&str; 1] = ["--binlog-row-image=MINIMAL"];
const SLOWLY: [&str; 2] = ["--chunk-rows=20", "--max-rows-per-second=50"];

#[tokio::test]
async fn it_is_found_in_the_same_run_and_after_a_restart() {
    let pair = replicated(Flavor::MariaDb, &MINIMAL, &MINIMAL, &table(300)).await;
    pair.target.run_unlogged("UPDATE shop.t SET n = 9 WHERE id = 290").await;
    for is_killed in [false, true] {
        let rowproof = Rowproof::new(&pair);
        let check = Running::check(&rowproof, &SLOWLY).await;
        check.reaches(ROWS_CHECKED, 40.0).await;
        let outcome = if is_killed {
            check.signal("TERM").await.exits(3);
            pair.source.run("UPDATE shop.t SET id = -5 WHERE id = 290").await;
            rowproof.check(&["--resume"]).await
        } else {
            pair.source.run("UPDATE shop.t SET id = -5 WHERE id = 290").await;
            check.end().await
        };
        assert_eq!(summary(&outcome.exits(1).json()), "inconsistent, changed -5");
        pair.source.run("UPDATE shop.t SET id = 290 WHERE id = -5").await;
    }
}
