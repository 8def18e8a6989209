//! Stand-ins for values that are too large to be held.

use sha2::{Digest, Sha256};

use crate::{Kind, Value, ValueDigest, View};

impl ValueDigest {
    /// No longer value is held whole, except for a repair.
    pub const LONGEST: usize = 4 << 20;

    pub fn of(value: &Value) -> Option<Self> {
        let of = |bytes: &[u8]| Self { length: bytes.len() as u64, sha256: Sha256::digest(bytes).into() };
        if let Value::Digest(digest) = value { Some((**digest).clone()) } else { contents(value).map(of) }
    }
}

fn contents(value: &Value) -> Option<&[u8]> {
    match value {
        Value::Text(text) => Some(text.as_bytes()),
        Value::Bytes(bytes) => Some(bytes),
        Value::Json(json) => Some(json.canonical().as_bytes()),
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
        let is_legacy = || self.column(field).charset.as_deref().is_some_and(|charset| !charset.starts_with("utf8"));
        let longest = match value {
            _ if field < self.key_len => return,
            // Stored bytes with no Unicode form could pass for the text of which they are the UTF-8.
            Value::Bytes(_) if self.fields[field].kind == Kind::Text && is_legacy() => return,
            // A log's partial update applies only to a whole document.
            Value::Json(_) => ValueDigest::LONGEST,
            _ => longest,
        };
        if contents(value).is_some_and(|bytes| bytes.len() > longest)
            && let Some(digest) = ValueDigest::of(value)
        {
            *value = Value::Digest(Box::new(digest));
        }
    }
}
