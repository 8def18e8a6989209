//! How a repair brings a large value to the target: in pieces, each a statement, ahead of the one that writes it.

use proto::{ValueDigest, View};

pub trait Staging: Send + Sync {
    /// Whether `Dialect::statements` can test and write this field by its digest. `is_text` if the contents are UTF-8.
    fn takes(&self, view: &View, field: usize, is_text: bool) -> bool;

    /// It changes no row.
    fn piece(&self, field: usize, number: u64, bytes: &[u8]) -> String;

    /// What follows the last piece.
    fn seal(&self, _field: usize, _digest: &ValueDigest) -> Vec<String> {
        Vec::new()
    }
}
