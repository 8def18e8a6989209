//! Orders a table's updates so that none breaks a unique index on the way.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use proto::{Index, RowDiff, Value, View};

/// Marks the hash of a value that only may be unique.
const GUESS: u64 = 1 << 63;

/// The unique values that an update gives up and takes, as hashes, so that millions fit in memory.
#[derive(Clone, Debug, Default)]
pub struct Claims {
    frees: Vec<u64>,
    takes: Vec<u64>,
}

impl Claims {
    /// `None` if the update cannot get in another's way. `view` is the target's.
    pub fn of(view: &View, diff: &RowDiff) -> Option<Self> {
        let (wanted, held) = (diff.source.as_ref()?, diff.target.as_ref()?);
        let mut claims = Self::default();
        for index in view.table.indexes.iter().filter(|index| index.unique) {
            let fields = fields(view, index);
            let is_guess = is_guess(view, index);
            let mut claim = |input: Option<usize>| {
                let token = |row| Some(token(index, &fields, input, row)? >> 1 | if is_guess { GUESS } else { 0 });
                claims.frees.extend(token(held));
                claims.takes.extend(token(wanted));
            };
            if is_guess {
                // What the expression reads is not known, so any value that changes hands may be its input.
                diff.changed_fields().for_each(|(at, ..)| claim(Some(at)));
            }
            if fields.iter().any(|&(at, _)| wanted[at] != held[at]) {
                claim(None);
            }
        }
        (!claims.frees.is_empty() || !claims.takes.is_empty()).then_some(claims)
    }
}

/// The compared fields of an index, each with its prefix length.
fn fields(view: &View, index: &Index) -> Vec<(usize, usize)> {
    let field = |column: Option<usize>| view.fields.iter().position(|field| Some(field.column) == column);
    index.parts.iter().filter_map(|part| Some((field(part.column)?, part.prefix.unwrap_or(usize::MAX)))).collect()
}

/// Equal for a missing and an extra row that may be one row with its key respelled: the first part if their keys are
/// alike, and the second if no row with another key can be waiting for a unique value of the extra one. `None` for a
/// changed row, and for a key with one spelling.
pub fn likeness(view: &View, diff: &RowDiff) -> Option<(u64, u64)> {
    let row = diff.source.as_ref().xor(diff.target.as_ref()).filter(|_| !view.keyless && diff.key.has_text())?;
    let (mut key, mut rest) = (DefaultHasher::new(), DefaultHasher::new());
    diff.key.0.iter().for_each(|value| hash_loosely(value, usize::MAX, &mut key));
    for index in view.table.indexes.iter().filter(|index| index.unique) {
        let fields = fields(view, index);
        if is_guess(view, index) {
            row[view.key_len..].hash(&mut rest);
        }
        if !(0..view.key_len).all(|at| fields.iter().any(|field| field.0 == at)) {
            fields.iter().for_each(|(at, _)| row[*at].hash(&mut rest));
        }
    }
    Some((key.finish(), rest.finish()))
}

/// Whether it is on an expression, whose inputs are not known.
fn is_guess(view: &View, index: &Index) -> bool {
    index.parts.iter().any(|part| part.column.is_none_or(|at| view.table.columns[at].unstored))
}

fn token(index: &Index, fields: &[(usize, usize)], input: Option<usize>, row: &[Value]) -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    (&index.name, input).hash(&mut hasher);
    for (at, prefix) in fields.iter().copied().chain(input.map(|at| (at, usize::MAX))) {
        if row[at] == Value::Null && Some(at) != input {
            return None;
        }
        hash_loosely(&row[at], prefix, &mut hasher);
    }
    Some(hasher.finish())
}

/// Errs towards calling values equal, as a collation may: that only costs a needless `Lift`.
fn hash_loosely(value: &Value, prefix: usize, hasher: &mut DefaultHasher) {
    match value {
        Value::Text(text) => {
            let text: String = text.chars().take(prefix).collect();
            deunicode::deunicode(&text.to_lowercase()).to_lowercase().trim_end().hash(hasher);
        }
        Value::Bytes(bytes) => bytes[..prefix.min(bytes.len())].hash(hasher),
        // Its prefix is not known.
        Value::Digest(_) => {}
        other => other.hash(hasher),
    }
}

/// A step on the update with this index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Mend(usize),
    Lift(usize),
    Restore(usize),
}

/// Each update comes after those that free what it takes. In a cycle, one row is lifted out meanwhile.
pub fn reorder(updates: &[Claims]) -> Vec<Move> {
    #[derive(Clone, Copy, PartialEq)]
    enum State {
        New,
        Waiting,
        Lifted,
        Done,
    }
    let mut holders: HashMap<u64, Vec<usize>> = HashMap::new();
    for (at, update) in updates.iter().enumerate() {
        update.frees.iter().for_each(|token| holders.entry(*token).or_default().push(at));
    }
    // Two rows have it, so it is not unique. It would tie them all into one cycle, and one transaction.
    holders.retain(|token, rows| token & GUESS == 0 || rows.len() == 1);
    let mut states = vec![State::New; updates.len()];
    let mut moves = Vec::new();
    for start in 0..updates.len() {
        let mut path = vec![start];
        while let Some(&at) = path.last().filter(|_| states[start] != State::Done) {
            if states[at] == State::New {
                states[at] = State::Waiting;
            }
            let blockers = updates[at].takes.iter().filter_map(|token| holders.get(token)).flatten();
            match blockers.copied().find(|&other| other != at && matches!(states[other], State::New | State::Waiting)) {
                Some(other) if states[other] == State::New => path.push(other),
                Some(other) => {
                    states[other] = State::Lifted;
                    moves.push(Move::Lift(other));
                }
                None => {
                    moves.push(if states[at] == State::Lifted { Move::Restore(at) } else { Move::Mend(at) });
                    states[at] = State::Done;
                    path.pop();
                }
            }
        }
    }
    moves
}

#[cfg(test)]
mod tests {
    use super::Move::*;
    use super::*;

    fn updates(changes: &[(u64, u64)]) -> Vec<Claims> {
        changes.iter().map(|&(old, new)| Claims { frees: vec![old], takes: vec![new] }).collect()
    }

    #[test]
    fn a_chain_needs_no_lift() {
        assert_eq!(reorder(&updates(&[(1, 2), (2, 3), (3, 4)])), [Mend(2), Mend(1), Mend(0)]);
    }

    #[test]
    fn a_guess_that_many_rows_share_lifts_none() {
        let (on, off) = (GUESS | 1, GUESS | 2);
        assert_eq!(reorder(&updates(&[(on, off), (off, on), (on, off), (off, on)])), [0, 1, 2, 3].map(Mend));
        assert_eq!(reorder(&updates(&[(on, off), (off, on)])), [Lift(0), Mend(1), Restore(0)]);
    }

    #[test]
    fn a_cycle_lifts_one_row() {
        assert_eq!(
            reorder(&updates(&[(1, 2), (2, 3), (3, 1), (7, 7)])),
            [Lift(0), Mend(2), Mend(1), Restore(0), Mend(3)]
        );
    }
}
