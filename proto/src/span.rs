use serde::{Deserialize, Serialize};

use crate::Key;

/// The keys above `lower`, up to and including `upper`. `None` is an open end, so a table's spans cover rows
/// that the source never had. A bound may be a prefix of the key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Span {
    pub partition: Option<String>,
    pub lower: Option<Key>,
    pub upper: Option<Key>,
}

impl Span {
    /// False only if the key is surely outside. Only the server knows the order of anything but integers.
    pub fn may_hold(&self, key: &Key) -> bool {
        let Some(int) = key.leading_int() else { return true };
        let bound = |bound: &Option<Key>| bound.as_ref().and_then(Key::leading_int);
        bound(&self.lower).is_none_or(|lower| int >= lower) && bound(&self.upper).is_none_or(|upper| int <= upper)
    }

    /// The part up to `at`, and the part after it.
    pub fn split(self, at: Key) -> (Self, Self) {
        (Self { upper: Some(at.clone()), ..self.clone() }, Self { lower: Some(at), ..self })
    }
}
