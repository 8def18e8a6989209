//! The binary forms of dates and times, as text with six digits of fraction or none.

use jiff::Timestamp;
use jiff::tz::Offset;

use super::cursor::{Cursor, be, le, signed};

/// The server's packed form has the microseconds in this many low bits.
const FRACTION_BITS: u32 = 24;

pub fn date(bytes: &[u8]) -> String {
    let packed = le(bytes);
    format!("{:04}-{:02}-{:02}", packed >> 9, packed >> 5 & 15, packed & 31)
}

pub fn datetime(bytes: &[u8]) -> Option<String> {
    let mut cursor = Cursor(bytes);
    let whole = cursor.be(5)?.checked_sub(1 << 39)?;
    Some(packed_datetime(whole << FRACTION_BITS | micros(be(cursor.0), cursor.0.len())?))
}

pub fn timestamp(bytes: &[u8]) -> Option<String> {
    let mut cursor = Cursor(bytes);
    utc(cursor.be(4)?, micros(be(cursor.0), cursor.0.len())?)
}

/// The whole value, fraction and all, is one biased number.
pub fn time(bytes: &[u8]) -> Option<String> {
    let fraction_width = bytes.len().checked_sub(3).filter(|&width| width <= 3)?;
    let bits = 8 * fraction_width;
    let value = be(bytes) as i64 - (1 << (23 + bits));
    let size = value.unsigned_abs();
    let packed = (size >> bits) << FRACTION_BITS | micros(size & ((1 << bits) - 1), fraction_width)?;
    Some(packed_time(packed as i64 * value.signum()))
}

pub fn old_datetime(bytes: &[u8]) -> String {
    let (date, time) = (le(bytes) / 1_000_000, le(bytes) % 1_000_000);
    format!("{:04}-{:02}-{:02} {}", date / 10_000, date / 100 % 100, date % 100, decimal_clock(time))
}

pub fn old_timestamp(bytes: &[u8]) -> Option<String> {
    utc(le(bytes), 0)
}

pub fn old_time(bytes: &[u8]) -> String {
    let value = signed(bytes);
    format!("{}{}", if value < 0 { "-" } else { "" }, decimal_clock(value.unsigned_abs()))
}

pub fn packed_date(packed: u64) -> String {
    let days = packed >> (FRACTION_BITS + 17);
    format!("{:04}-{:02}-{:02}", (days >> 5) / 13, (days >> 5) % 13, days & 31)
}

pub fn packed_datetime(packed: u64) -> String {
    packed_date(packed) + " " + &packed_time((packed & ((1 << (FRACTION_BITS + 17)) - 1)) as i64)
}

pub fn packed_time(packed: i64) -> String {
    let sign = if packed < 0 { "-" } else { "" };
    let (clock, micros) = (packed.unsigned_abs() >> FRACTION_BITS, packed.unsigned_abs() % (1 << FRACTION_BITS));
    format!("{sign}{:02}:{:02}:{:02}.{micros:06}", clock >> 12, clock >> 6 & 63, clock & 63)
}

fn decimal_clock(digits: u64) -> String {
    format!("{:02}:{:02}:{:02}", digits / 10_000, digits / 100 % 100, digits % 100)
}

/// Each byte of a fraction holds two digits.
fn micros(fraction: u64, width: usize) -> Option<u64> {
    Some(fraction.checked_mul(*[0, 10_000, 100, 1].get(width)?)?).filter(|&micros| micros < 1_000_000)
}

fn utc(seconds: u64, micros: u64) -> Option<String> {
    if (seconds, micros) == (0, 0) {
        return Some("0000-00-00 00:00:00".into());
    }
    let at = Offset::UTC.to_datetime(Timestamp::from_second(seconds.try_into().ok()?).ok()?);
    Some(format!("{} {}.{micros:06}", at.date(), at.time()))
}
