//! Which values are compared by their digests, so that memory does not grow with them.

use std::collections::BTreeMap;

use comparator::{Earlier, Write};
use proto::{Cell, Change, Key, Position, View};

use crate::session::Session;

const LONGEST: usize = 4 << 20;
/// Of one column, over the rows that are read together. The catalog's average row length sizes a batch, and may be far off.
const BATCH_BYTES: usize = 32 << 20;

/// The longest value that is held whole among this many rows. A repair needs all, and a document is shown by its fields.
pub fn longest(session: &Session, rows: usize) -> Option<usize> {
    let is_whole = session.settings.all_rows || session.link.source.dialect().has_documents();
    (!is_whole).then(|| (BATCH_BYTES / rows.max(1)).min(LONGEST))
}

pub fn abridge_changes(view: &View, changes: &mut [(Position, Change)], longest: Option<usize>) {
    for (field, cell) in changes.iter_mut().flat_map(|(_, change)| change.cells.iter_mut().enumerate()) {
        if let (Cell::Value(value), Some(longest)) = (cell, longest) {
            view.abridge(field, value, longest);
        }
    }
}

pub fn abridge_writes(view: &View, writes: &mut BTreeMap<Key, Vec<Write>>, longest: Option<usize>) {
    for (field, earlier) in writes.values_mut().flatten().flat_map(|write| write.image.iter_mut().enumerate()) {
        if let (Earlier::Value(value), Some(longest)) = (earlier, longest) {
            view.abridge(field, value, longest);
        }
    }
}
