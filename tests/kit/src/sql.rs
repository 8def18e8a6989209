//! Sessions, and the queries that several parts of the kit make.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, Result, Row, Value};

/// A binlog file and an offset in it. Later positions compare greater.
pub(crate) type Position = (String, u64);

pub(crate) async fn connect(port: u16) -> Result<Conn> {
    let options = OptsBuilder::default()
        .ip_or_hostname("127.0.0.1")
        .tcp_port(port)
        .user(Some("root"))
        .prefer_socket(false)
        .max_allowed_packet(Some(1 << 30))
        .init(vec!["SET NAMES utf8mb4"]);
    Conn::new(options).await
}

/// Runs all statements in `sql`, and returns the rows of the last one that has columns.
pub(crate) async fn query(conn: &mut Conn, sql: &str) -> Result<Vec<Row>> {
    let mut results = conn.query_iter(sql).await?;
    let mut last = Vec::new();
    loop {
        let has_columns = !results.columns_ref().is_empty();
        let rows = results.collect().await?;
        if has_columns {
            last = rows;
        }
        if results.is_empty() {
            // An error in a later statement shows only here.
            results.drop_result().await?;
            return Ok(last);
        }
    }
}

pub(crate) fn text(value: &Value) -> Option<String> {
    match value {
        Value::NULL => None,
        Value::Bytes(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
        other => Some(other.as_sql(true)),
    }
}

pub(crate) fn quote(identifier: &str) -> String {
    format!("`{}`", identifier.replace('`', "``"))
}

pub(crate) async fn binlog_end(port: u16) -> Position {
    let mut conn = connect(port).await.expect("connecting to read the binlog position");
    let renamed = ((8, 2, 0)..(10, 0, 0)).contains(&conn.server_version());
    let show = if renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" };
    let row: Row = conn.query_first(show).await.expect(show).expect("the binlog is off");
    let _ = conn.disconnect().await;
    (row.get(0).expect("a file"), row.get(1).expect("an offset"))
}
