//! A table map matched with a view: turns row images into changes.

use proto::{Cell, Change, Key, Value, View};

use super::rows::{RowsEvent, Slot};
use super::table_map::{Storage, TableMap};
use super::{cell, jsonb, reason};
use crate::Detail;
use crate::mysql::column::{Base, Codec};

/// An absent column takes no room in the log but does in a change, so an event's size is no bound on memory.
const MAX_CELLS_PER_EVENT: usize = 1 << 22;

pub struct Layout {
    columns: Vec<Storage>,
    /// Each field's place in `columns`, and its codec.
    pub fields: Vec<(usize, Codec)>,
    pub needs_server: bool,
    key_len: usize,
}

impl Layout {
    /// The error is the reason for the operator.
    pub fn new(map: &TableMap, view: &View) -> Result<Self, &'static str> {
        let columns = map.columns.clone().ok_or(reason::UNKNOWN_TYPE)?;
        let known = &view.table.columns;
        // The catalog may hide a generated key, which then shifts every column.
        let shifted = map.has_generated_key && known.first().is_none_or(|first| first.name != "my_row_id");
        if shifted || columns.len() < known.len() {
            return Err(reason::MISFIT);
        }
        for (column, &storage) in known.iter().zip(&columns) {
            match Base::parse(&column.declared) {
                Some(base) if cell::fits(&base, storage) => {}
                Some(Base::Time { .. } | Base::DateTime { .. }) if storage.has_unsure_width() => {
                    return Err(reason::OLD_FRACTION);
                }
                Some(_) => return Err(reason::MISFIT),
                None => {}
            }
        }
        let fields: Vec<_> = view.fields.iter().map(|field| field.column).zip(Codec::all(view)).collect();
        let needs_server = fields.iter().any(|(_, codec)| cell::needs_server(codec));
        Ok(Self { columns, fields, needs_server, key_len: view.key_len })
    }

    pub fn changes(&self, event: &RowsEvent, detail: Detail) -> Result<Vec<Change>, &'static str> {
        let mut changes = Vec::new();
        let mut why = reason::UNDECODABLE;
        let wanted = if detail == Detail::Rows { self.fields.len() } else { self.key_len };
        let walked = event.walk(&self.columns, |before, after| {
            let old = (0..if before.is_empty() { 0 } else { self.key_len }).map(|field| self.cell(field, &[], before));
            let old = old.collect::<Option<Vec<_>>>()?;
            let new = (0..if after.is_empty() { 0 } else { wanted }).map(|field| self.cell(field, before, after));
            let mut cells = new.collect::<Option<Vec<_>>>()?;
            let new = match detail {
                Detail::Rows => cells.iter().take(self.key_len).cloned().collect(),
                Detail::Keys => std::mem::take(&mut cells),
            };
            let mut key = |image: &[Slot], cells: Vec<Cell>| match key(cells) {
                _ if image.is_empty() => Some(None),
                Some(key) => Some(Some(key)),
                None => {
                    why = reason::NO_KEY;
                    None
                }
            };
            changes.push(Change { old: key(before, old)?, new: key(after, new)?, cells });
            (changes.len() * wanted <= MAX_CELLS_PER_EVENT).then_some(())
        });
        walked.map(|()| changes).ok_or(why)
    }

    /// The field as `image` has it. `before` is empty unless `image` is an update's after image.
    fn cell(&self, field: usize, before: &[Slot], image: &[Slot]) -> Option<Cell> {
        let (column, codec) = self.fields.get(field)?;
        let storage = *self.columns.get(*column)?;
        // The server may work a generated column out anew without logging it. One in a stored key it must log.
        let untrusted = codec.column.generated && (codec.column.unstored || field >= self.key_len);
        Some(match (*image.get(*column)?, before.get(*column)) {
            (Slot::Null, _) => Cell::Value(Value::Null),
            (Slot::Stored(bytes), _) => cell::decode(codec, storage, bytes)?,
            (Slot::Absent, None) => Cell::Unknown,
            (Slot::Absent, _) if untrusted => Cell::Unknown,
            (Slot::Absent, Some(Slot::Absent)) => Cell::Kept,
            (Slot::Absent, _) => self.cell(field, &[], before)?,
            (Slot::JsonDiff(diff), Some(Slot::Absent)) => jsonb::edits(diff).map_or(Cell::Unknown, Cell::Patched),
            (Slot::JsonDiff(diff), _) => patched(self.cell(field, &[], before)?, diff).unwrap_or(Cell::Unknown),
        })
    }
}

fn key(cells: Vec<Cell>) -> Option<Key> {
    let value = |cell| if let Cell::Value(value) = cell { Some(value) } else { None };
    cells.into_iter().map(value).collect::<Option<_>>().map(Key)
}

fn patched(before: Cell, diff: &[u8]) -> Option<Cell> {
    let Cell::Value(Value::Json(json)) = before else { return None };
    let json = jsonb::edits(diff)?.iter().try_fold(*json, |json, edit| json.edited(edit))?;
    Some(Cell::Value(Value::Json(Box::new(json))))
}
