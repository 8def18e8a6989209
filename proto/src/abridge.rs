//! Stand-ins for values that are too large to be held.

use sha2::{Digest, Sha256};

use crate::{Kind, Value, ValueDigest, View};

impl ValueDigest {
    pub fn of(value: &Value) -> Option<Self> {
        let of = |bytes: &[u8]| Self { length: bytes.len() as u64, sha256: Sha256::digest(bytes).into() };
        if let Value::Digest(digest) = value { Some((**digest).clone()) } else { contents(value).map(of) }
    }
}

/// JSON stays whole, as a log's partial update applies only to a whole document.
fn contents(value: &Value) -> Option<&[u8]> {
    match value {
        Value::Text(text) => Some(text.as_bytes()),
        Value::Bytes(bytes) => Some(bytes),
        _ => None,
    }
}

impl Value {
    /// Whether it is `whole`, or its digest.
    pub fn stands_for(&self, whole: &Self) -> bool {
        match self {
            Self::Digest(digest) => ValueDigest::of(whole).as_ref() == Some(digest),
            _ => self == whole,
        }
    }
}

impl View {
    /// Puts its digest in the place of a value of over `longest` bytes. Values compare as before only if all have been
    /// through this with the same `longest`: both sides' rows, and the log's images.
    pub fn abridge(&self, field: usize, value: &mut Value, longest: usize) {
        // A legacy character set's stored bytes must not pass for the text of which they happen to be the UTF-8.
        let looks_like_text = self.fields[field].kind == Kind::Text
            && matches!(value, Value::Bytes(bytes) if str::from_utf8(bytes).is_ok());
        if field >= self.key_len
            && !looks_like_text
            && contents(value).is_some_and(|bytes| bytes.len() > longest)
            && let Some(digest) = ValueDigest::of(value)
        {
            *value = Value::Digest(Box::new(digest));
        }
    }
}
