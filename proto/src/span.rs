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

    /// True only if the key is surely inside.
    pub fn surely_holds(&self, key: &Key) -> bool {
        let ints = |bound: &Key| key.leading_int().zip(bound.leading_int());
        self.partition.is_none()
            && self.lower.as_ref().is_none_or(|lower| ints(lower).is_some_and(|(key, lower)| key > lower))
            && self.upper.as_ref().is_none_or(|upper| ints(upper).is_some_and(|(key, upper)| key < upper))
    }

    /// The narrowest span known here to hold the key.
    pub fn around(key: &Key) -> Self {
        let of_int = |int: i128| Self { partition: None, lower: Some(Key::int(int - 1)), upper: Some(Key::int(int)) };
        key.leading_int().map_or_else(Self::default, of_int)
    }

    /// Whether its bounds are integers, which `--redact` does not count as row values.
    pub fn is_numeric(&self) -> bool {
        self.lower.iter().chain(&self.upper).flat_map(|key| &key.0).all(|value| matches!(value, crate::Value::Int(_)))
    }

    /// The part up to `bound`, and the part after it. With no bound inside the span, all of it and nothing.
    pub fn cut(self, bound: Option<Key>) -> (Self, Option<Self>) {
        if bound.is_none() || bound == self.lower || bound == self.upper {
            return (self, None);
        }
        (Self { upper: bound.clone(), ..self.clone() }, Some(Self { lower: bound, ..self }))
    }
}
