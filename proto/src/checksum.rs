//! Row hashes, and the sums of them from which a row can be taken out again.

use crc::{CRC_64_XZ, Crc, Digest, Table};
use serde::{Deserialize, Serialize};

use crate::Value;

static CRC: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_XZ);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HashAt {
    Server,
    Client,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fold {
    /// Cheapest in SQL, but equal rows cancel, so it needs a unique key.
    Xor,
    /// Modulo 2^64.
    Sum,
}

/// Both sides of a chunk use the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hashing {
    pub at: HashAt,
    pub fold: Fold,
    /// Odd, and random for each run. Multiplying by it keeps equal edits to two rows from cancelling.
    pub salt: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum {
    pub crc: u64,
    pub count: u64,
}

impl Checksum {
    pub fn add_row(&mut self, hash: u64, fold: Fold) {
        self.add(Self { crc: hash, count: 1 }, fold);
    }

    pub fn add(&mut self, other: Self, fold: Fold) {
        self.count = self.count.wrapping_add(other.count);
        self.crc = match fold {
            Fold::Xor => self.crc ^ other.crc,
            Fold::Sum => self.crc.wrapping_add(other.crc),
        };
    }

    pub fn remove(&mut self, other: Self, fold: Fold) {
        let crc = if fold == Fold::Sum { other.crc.wrapping_neg() } else { other.crc };
        self.add(Self { crc, count: other.count.wrapping_neg() }, fold);
    }

    pub fn hex(&self) -> String {
        format!("{:016x}", self.crc)
    }
}

/// Hashes a row in the sidecar. Each value is tagged and sized, so none can slide into its neighbour.
pub struct RowHasher(Digest<'static, u64, Table<16>>);

impl RowHasher {
    pub fn hash<'a>(values: impl IntoIterator<Item = &'a Value>, salt: u32) -> u64 {
        let mut hasher = Self(CRC.digest());
        for value in values {
            hasher.write(value);
        }
        // A CRC is linear; the SplitMix64 finalizer is a bijection that is not.
        let mut hash = hasher.0.finalize() ^ u64::from(salt);
        hash = (hash ^ (hash >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        hash = (hash ^ (hash >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        hash ^ (hash >> 31)
    }

    fn write(&mut self, value: &Value) {
        match value {
            Value::Null => self.piece(0, &[]),
            Value::Int(int) => self.piece(1, &int.to_le_bytes()),
            Value::Decimal(text) => self.piece(2, text.as_bytes()),
            Value::Float(float) => self.piece(3, &float.0.to_le_bytes()),
            Value::Text(text) => self.piece(4, text.as_bytes()),
            Value::Bytes(bytes) => self.piece(5, bytes),
            Value::Json(json) => self.piece(6, json.canonical().as_bytes()),
        }
    }

    fn piece(&mut self, tag: u32, bytes: &[u8]) {
        self.0.update(&((bytes.len() as u32) << 3 | tag).to_le_bytes());
        self.0.update(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(rows: &[[i128; 2]], fold: Fold) -> Checksum {
        let mut sum = Checksum::default();
        for row in rows {
            sum.add_row(RowHasher::hash(&row.map(Value::Int), 7), fold);
        }
        sum
    }

    #[test]
    fn paired_edits_and_swaps_do_not_cancel() {
        for fold in [Fold::Xor, Fold::Sum] {
            assert_ne!(sum(&[[1, 100], [2, 100]], fold), sum(&[[1, 250], [2, 250]], fold));
            assert_ne!(sum(&[[1, 1], [2, 2]], fold), sum(&[[1, 2], [2, 1]], fold));
        }
    }

    #[test]
    fn a_row_can_be_taken_out() {
        for fold in [Fold::Xor, Fold::Sum] {
            let mut both = sum(&[[1, 5], [2, 6]], fold);
            both.remove(sum(&[[2, 6]], fold), fold);
            assert_eq!(both, sum(&[[1, 5]], fold));
        }
    }
}
