use std::str::FromStr;
use std::sync::Arc;

use mysql_async::{Column, Row, Value};

/// A row of a catalog or status query. Columns are found by name, as each server version has its own set.
#[derive(Clone, Debug)]
pub struct Record {
    columns: Arc<[Column]>,
    cells: Vec<Option<String>>,
}

impl From<Row> for Record {
    fn from(row: Row) -> Self {
        let columns = row.columns();
        let text = |value| match value {
            Value::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
            _ => None,
        };
        Self { columns, cells: row.unwrap().into_iter().map(text).collect() }
    }
}

impl Record {
    /// `None` for NULL, and for a column that this server lacks.
    pub fn optional(&self, name: &str) -> Option<&str> {
        let at = self.columns.iter().position(|column| column.name_ref().eq_ignore_ascii_case(name.as_bytes()))?;
        self.cells[at].as_deref()
    }

    pub fn text(&self, name: &str) -> &str {
        self.optional(name).unwrap_or_default()
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.optional(name)?.parse().ok()
    }

    pub fn at(&self, index: usize) -> &str {
        self.cells.get(index).and_then(Option::as_deref).unwrap_or_default()
    }
}
