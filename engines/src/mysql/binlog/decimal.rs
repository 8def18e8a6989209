//! The binary form of DECIMAL: groups of nine digits, counted outwards from the point.

use std::fmt::Write;
use std::iter::{once, repeat_n};

use super::cursor::Cursor;

/// The bytes that this many digits take.
pub fn width(digits: u8) -> u8 {
    digits / 9 * 4 + [0, 1, 1, 2, 2, 3, 3, 4, 4][usize::from(digits % 9)]
}

/// As the server prints it.
pub fn text(bytes: &[u8], precision: u8, scale: u8) -> Option<String> {
    let whole = precision.checked_sub(scale)?;
    let negative = bytes.first()? & 0x80 == 0;
    let mut plain: Vec<u8> = bytes.iter().map(|&byte| if negative { !byte } else { byte }).collect();
    plain[0] ^= 0x80;
    let mut cursor = Cursor(&plain);
    let mut digits = String::with_capacity(precision.into());
    let groups = once(whole % 9).chain(repeat_n(9, (whole / 9 + scale / 9).into())).chain(once(scale % 9));
    for len in groups.filter(|&len| len > 0) {
        let group = cursor.be(width(len).into()).filter(|&group| group < 10u64.pow(len.into()))?;
        write!(digits, "{group:0len$}", len = usize::from(len)).ok()?;
    }
    let (whole, fraction) = digits.split_at_checked(whole.into())?;
    let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    let (sign, point) = (if negative { "-" } else { "" }, if scale > 0 { "." } else { "" });
    cursor.is_empty().then(|| [sign, whole, point, fraction].concat())
}
