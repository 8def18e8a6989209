//! What these tests share.

use std::process::Command;

use testkit::{Server, eventually};
use tokio::process::Child;

use crate::postgres::rig::AT_REST;
use crate::support::{Outcome, Rowproof};

pub const APPLY: [&str; 4] = ["repair", "--apply", "--rechecks=0", "--max-lag=5s"];
/// For `link::rig::table(10)`: one row of each kind.
pub const DAMAGE: &str =
    "DELETE FROM shop.t WHERE id = 1; UPDATE shop.t SET n = 9 WHERE id = 2; INSERT INTO shop.t VALUES (99, 0)";

pub async fn apply(rowproof: &Rowproof, args: &[&str]) -> Outcome {
    rowproof.run(&[&APPLY, args].concat()).await
}

/// The table's rows, sorted byte by byte.
pub async fn contents(server: &Server, table: &str) -> Vec<Vec<Option<String>>> {
    let mut rows = server.rows(&format!("SELECT * FROM {table}")).await;
    rows.sort();
    rows
}

/// Checks data at rest that differs, and returns the path of the script.
pub async fn script(rowproof: &Rowproof) -> String {
    let path = rowproof.path("repair.sql");
    rowproof.check(&[&AT_REST[..], &["--no-structure", "--repair-sql", &path]].concat()).await.exits(1);
    path
}

pub async fn run_script(server: &Server, path: &str) {
    let ran = server.run_script(path).await;
    assert!(ran.status.success(), "{ran:?}");
}

/// No way out of the program offers a repair.
pub async fn assert_all_refuse(rowproof: &Rowproof, words: &str) {
    let script = rowproof.path("refused.sql");
    rowproof.check(&["--rechecks=0", "--repair-sql", &script]).await.refuses(&[words]);
    assert!(std::fs::metadata(script).is_err());
    rowproof.check(&["--rechecks=0", "--fence=none"]).await.exits(1);
    assert_eq!(rowproof.run(&["repair", "--fence=auto"]).await.refuses(&[words]).stdout, "");
    apply(rowproof, &[]).await.refuses(&[words]);
}

pub async fn signal(child: Child, name: &str) -> Outcome {
    if let Some(id) = child.id() {
        assert!(Command::new("kill").args(["-s", name, &id.to_string()]).status().unwrap().success());
    }
    Outcome::of(child).await
}

/// Until the server has done all that a client which is gone had sent.
pub async fn until_idle(server: &Server) {
    let sql = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE COMMAND = 'Query' AND USER = 'root'";
    eventually("the server is idle", async || server.value(sql).await == "1").await;
}
