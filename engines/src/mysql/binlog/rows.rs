//! Row events, cut into images and those into undecoded values.

use std::borrow::Cow;

use super::cursor::{Cursor, Deflated, bit};
use super::kind::*;
use super::table_map::Storage;

/// In a partial update's value options.
const PARTIAL_JSON: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Insert,
    Update,
    Delete,
}

impl Action {
    /// `None` for an event type that carries no rows.
    pub fn of(kind: u8) -> Option<Self> {
        match kind {
            WRITE_ROWS_V1 | WRITE_ROWS | COMPRESSED_WRITE_ROWS_V1 | COMPRESSED_WRITE_ROWS => Some(Self::Insert),
            UPDATE_ROWS_V1 | UPDATE_ROWS | COMPRESSED_UPDATE_ROWS_V1 | COMPRESSED_UPDATE_ROWS => Some(Self::Update),
            PARTIAL_UPDATE_ROWS => Some(Self::Update),
            DELETE_ROWS_V1 | DELETE_ROWS | COMPRESSED_DELETE_ROWS_V1 | COMPRESSED_DELETE_ROWS => Some(Self::Delete),
            _ => None,
        }
    }
}

/// One column of one image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot<'a> {
    Absent,
    Null,
    Stored(&'a [u8]),
    JsonDiff(&'a [u8]),
}

pub struct RowsEvent<'a> {
    pub action: Action,
    pub flags: u64,
    kind: u8,
    width: usize,
    /// Bitmaps of the columns that the images have.
    in_before: &'a [u8],
    in_after: &'a [u8],
    body: &'a [u8],
    deflated: Option<Deflated<'a>>,
}

impl<'a> RowsEvent<'a> {
    pub fn parse(kind: u8, data: &'a [u8]) -> Option<Self> {
        let action = Action::of(kind)?;
        let mut cursor = Cursor(data.get(6..)?);
        let flags = cursor.le(2)?;
        if !matches!(kind, WRITE_ROWS_V1..=DELETE_ROWS_V1 | COMPRESSED_WRITE_ROWS_V1..=COMPRESSED_DELETE_ROWS_V1) {
            let extra = cursor.size(2)?.checked_sub(2)?;
            cursor.take(extra)?;
        }
        let width = cursor.packed()?;
        let in_before = cursor.take(if action == Action::Insert { 0 } else { width.div_ceil(8) })?;
        let in_after = cursor.take(if action == Action::Delete { 0 } else { width.div_ceil(8) })?;
        let deflated = if kind >= COMPRESSED_WRITE_ROWS_V1 { Some(Deflated::parse(cursor.0)?) } else { None };
        Some(Self { action, flags, kind, width, in_before, in_after, body: cursor.0, deflated })
    }

    /// The size of its images, uncompressed.
    pub fn weight(&self) -> usize {
        self.deflated.as_ref().map_or(self.body.len(), |deflated| deflated.inflated_len as usize)
    }

    /// Calls `each` with every row's before and after image, at least once. An image that the action lacks is empty.
    pub fn walk(&self, columns: &[Storage], mut each: impl FnMut(&[Slot], &[Slot]) -> Option<()>) -> Option<()> {
        if columns.len() != self.width {
            return None;
        }
        let body = match &self.deflated {
            Some(deflated) => Cow::Owned(deflated.inflate()?),
            None => Cow::Borrowed(self.body),
        };
        let mut cursor = Cursor(&body);
        let (mut before, mut after) = (Image::new(columns, self.in_before), Image::new(columns, self.in_after));
        loop {
            let left = cursor.0.len();
            if self.action != Action::Insert {
                before.read(&mut cursor, &[])?;
            }
            if self.action != Action::Delete {
                let diffs = self.diff_bitmap(&mut cursor, columns)?;
                after.read(&mut cursor, diffs)?;
            }
            if cursor.0.len() == left {
                return None;
            }
            each(&before.slots, &after.slots)?;
            if cursor.is_empty() {
                return Some(());
            }
        }
    }

    /// Has a bit for each JSON column, whether or not it is in the image.
    fn diff_bitmap<'b>(&self, cursor: &mut Cursor<'b>, columns: &[Storage]) -> Option<&'b [u8]> {
        match if self.kind == PARTIAL_UPDATE_ROWS { cursor.packed()? } else { 0 } {
            0 => Some(&[]),
            PARTIAL_JSON => {
                cursor.take(columns.iter().filter(|c| matches!(c, Storage::Json { .. })).count().div_ceil(8))
            }
            _ => None,
        }
    }
}

struct Image<'a> {
    columns: &'a [Storage],
    present: &'a [u8],
    null_bitmap_len: usize,
    slots: Vec<Slot<'a>>,
}

impl<'a> Image<'a> {
    fn new(columns: &'a [Storage], present: &'a [u8]) -> Self {
        let null_bitmap_len = (0..columns.len()).filter(|&index| bit(present, index)).count().div_ceil(8);
        Self { columns, present, null_bitmap_len, slots: Vec::new() }
    }

    fn read(&mut self, cursor: &mut Cursor<'a>, diffs: &[u8]) -> Option<()> {
        let nulls = cursor.take(self.null_bitmap_len)?;
        let (mut nth_present, mut nth_json) = (0, 0);
        self.slots.clear();
        self.slots.reserve(self.columns.len());
        for (index, storage) in self.columns.iter().enumerate() {
            let (is_present, is_json) = (bit(self.present, index), matches!(storage, Storage::Json { .. }));
            self.slots.push(if !is_present {
                Slot::Absent
            } else if bit(nulls, nth_present) {
                Slot::Null
            } else if is_json && bit(diffs, nth_json) {
                Slot::JsonDiff(storage.take(cursor)?)
            } else {
                Slot::Stored(storage.take(cursor)?)
            });
            nth_present += usize::from(is_present);
            nth_json += usize::from(is_json);
        }
        Some(())
    }
}
