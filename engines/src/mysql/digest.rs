//! The server's row hash.
//!
//! It is arithmetic, as most of the time in `CRC32(CONCAT_WS(…))` goes into printing numbers and joining strings.
//! Each column becomes a number under 2^33 and is multiplied by a factor of its own, so no value can pass for its
//! neighbour's. The products are XORed, and a last step that is not linear keeps two rows' edits from cancelling.
//! All factors and moduli come from the run's salt. No step can overflow, which the server would refuse.

use proto::{Fold, Kind, RowHasher, Value, View};

use super::column::{Base, Codec};

/// See `Column::hashed_as`. `release` is the product and its major version.
pub fn hashed_as(base: &Base, release: &str) -> String {
    match base {
        Base::Int { .. } | Base::Bit | Base::Year => "integer".into(),
        Base::Text | Base::Enum(_) | Base::Set(_) => "text".into(),
        Base::Binary(_) | Base::Blob | Base::Packed => "bytes".into(),
        // How these print is up to the server.
        Base::Float | Base::Json | Base::Inet6 => format!("{base:?} {release}"),
        other => format!("{other:?}"),
    }
}

pub fn row_hash(view: &View) -> String {
    let salt = view.hashing.salt;
    // Odd, and of exactly this many bits.
    let random = |nth: i128, bits: u32| RowHasher::hash([&Value::Int(nth)], salt) >> (64 - bits) | 1 << (bits - 1) | 1;
    let modulus = (1 << 32) + random(-1, 31);
    let product = |(codec, at): (&Codec, i128)| match number(codec, modulus) {
        // Negating a product flips the bits above its lowest one, so two changes of sign would cancel.
        number if codec.base.kind() == Kind::Integer => {
            format!("(({number} + {}) * {})", random(-3 - at, 31), random(at, 30))
        }
        number => format!("({number} * {})", random(at, 30)),
    };
    let mixed = Codec::all(view).iter().zip(0..).map(product).collect::<Vec<_>>();
    let mixed = balanced(&mixed);
    match view.hashing.fold {
        Fold::Xor => format!("{mixed} % {} * {salt}", random(-2, 32)),
        // A remainder and a factor would both pass through a sum. Printing and hashing does not.
        Fold::Sum => format!("CRC32({mixed})"),
    }
}

pub fn checksum(view: &View) -> String {
    match view.hashing.fold {
        Fold::Xor => format!("COUNT(*), BIT_XOR({})", row_hash(view)),
        Fold::Sum => format!("COUNT(*), COALESCE(SUM({}), 0)", row_hash(view)),
    }
}

/// Less than `modulus` in size, which itself stands for NULL. Each string is hashed by itself, which also keeps the
/// row under `max_allowed_packet`.
fn number(codec: &Codec, modulus: u64) -> String {
    let value = codec.whole(codec.select());
    let (number, is_unsigned) = match codec.base {
        Base::Int { unsigned } if codec.column.declared.starts_with("bigint") => {
            (format!("{} % {modulus}", codec.name), unsigned)
        }
        Base::Int { unsigned } => (codec.name.clone(), unsigned),
        Base::Bit | Base::Year => (format!("{value} % {modulus}"), true),
        Base::Date | Base::DateTime { digits: 0 } => (format!("({value} + 0) % {modulus}"), false),
        _ if codec.field.transcode => (format!("CRC32({})", codec.whole(codec.utf8())), true),
        _ if codec.foreign => (format!("CRC32({})", codec.name), true),
        _ => (format!("CRC32({value})"), true),
    };
    match (codec.column.nullable, is_unsigned) {
        (false, _) => number,
        // Of one signed and one unsigned integer the server would make a DECIMAL, which is slow.
        (true, true) => format!("IFNULL({number}, CAST({modulus} AS UNSIGNED))"),
        (true, false) => format!("IFNULL({number}, {modulus})"),
    }
}

/// A chain of a thousand would overflow the server's stack.
fn balanced(terms: &[String]) -> String {
    match terms.split_at(terms.len() / 2) {
        ([], rest) => format!("({} ^ 0)", rest.concat()),
        ([a], [b]) => format!("({a} ^ {b})"),
        ([a], rest) => format!("({a} ^ {})", balanced(rest)),
        (left, right) => format!("({} ^ {})", balanced(left), balanced(right)),
    }
}
