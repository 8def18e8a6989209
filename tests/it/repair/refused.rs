//! A row that is deleted to make way for an insert is not lost when the insert is refused.

use testkit::{Flavor, Pair};

use super::rig::{apply, contents, run_script};
use crate::postgres::rig::AT_REST;
use crate::support::Rowproof;

#[tokio::test]
async fn a_respelled_key_and_a_swap_outlast_a_refusal_also_under_force() {
    for flavor in [Flavor::MySql57, Flavor::MySql84, Flavor::MariaDb] {
        let pair = Pair::unrelated(flavor).await;
        let tables = |room: u8| {
            format!(
                "CREATE DATABASE shop; USE shop; CREATE TABLE names (id VARCHAR(9) PRIMARY KEY, v VARCHAR({room})); \
                 CREATE TABLE swaps (id INT PRIMARY KEY, u INT UNIQUE, v VARCHAR({room})); INSERT INTO"
            )
        };
        // The extra rows would put a commit between the delete and the insert.
        let extra: String = (0..150).map(|number| format!(", ('x{number}', '')")).collect();
        let source = "names VALUES ('a', 'too long'), ('b', ''); INSERT INTO swaps VALUES (1, 1, 'too long'), (2, 2, 'too long'), \
            (3, 3, 'too long'), (4, 4, ''), (5, 5, ''), (6, 6, 'too long')";
        let target = format!(
            "names VALUES ('A', 'old'), ('B', 'old'){extra}; \
             INSERT INTO swaps VALUES (1, 2, ''), (2, 1, ''), (3, 4, ''), (4, 3, ''), (5, 6, ''), (6, 5, '')"
        );
        pair.source.run(&format!("{} {source}", tables(9))).await;
        pair.target.run(&format!("{} {target}", tables(3))).await;
        let (rowproof, swaps) = (Rowproof::new(&pair), contents(&pair.target, "shop.swaps").await);
        let script = rowproof.path("repair.sql");
        rowproof.check(&[&AT_REST[..], &["--no-structure", "--repair-sql", &script]].concat()).await.exits(1);
        let names =
            async || pair.target.value("SELECT GROUP_CONCAT(id ORDER BY id) FROM shop.names WHERE id < 'x'").await;

        assert!(!pair.target.run_script(&script).await.status.success());
        assert_eq!(names().await, "A,B");
        pair.target.run_script_with(script.as_ref(), &["--force"]).await;
        assert_eq!((names().await, contents(&pair.target, "shop.swaps").await), ("A,b".into(), swaps.clone()));
        apply(&rowproof, &["--fence=none"]).await.exits(1);
        assert_eq!((names().await, contents(&pair.target, "shop.swaps").await), ("A,b".into(), swaps));

        pair.target.run("USE shop; ALTER TABLE names MODIFY v VARCHAR(9); ALTER TABLE swaps MODIFY v VARCHAR(9)").await;
        run_script(&pair.target, &script).await;
        for table in ["shop.names", "shop.swaps"] {
            pair.assert_same_rows(table).await;
        }
    }
}
