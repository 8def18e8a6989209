//! From differing rows to the transactions that mend them.

use std::collections::HashMap;
use std::ops::Range;

use comparator::{Claims, Move, likeness};
use proto::{DiffKind, Key, Plan, Result, RowDiff, Step, Value, View, Withheld};
use reader::{Cursor, Spool};

/// Small, so that no lock is held for long.
const STEPS_PER_TRANSACTION: usize = 100;
const BYTES_PER_TRANSACTION: u64 = 8 << 20;

/// Hands `emit` a table's steps, a transaction at a time: deletes, then updates, then inserts, so that a key or
/// a unique value is free before another row takes it.
pub fn transactions(plan: &Plan, diffs: &Spool<RowDiff>, mut emit: impl FnMut(Vec<Step>) -> Result<()>) -> Result<()> {
    let (mut steps, mut lifted, mut bytes) = (Vec::new(), 0, 0);
    let mut push = |replaced: Option<RowDiff>, step: Step| {
        for step in replaced.map(Step::Mend).into_iter().chain([step]) {
            (lifted, bytes) = (lifted + step.lifts(), bytes + size(step.diff()));
            steps.push(step);
        }
        if lifted > 0 || (steps.len() < STEPS_PER_TRANSACTION && bytes < BYTES_PER_TRANSACTION) {
            return Ok(());
        }
        bytes = 0;
        emit(std::mem::take(&mut steps))
    };
    let mut kinds = [DiffKind::Extra, DiffKind::Changed, DiffKind::Missing];
    if inserts_first(plan) {
        kinds.reverse();
    }
    let Outline { present, mut replaced } = Outline::of(plan, diffs)?;
    for kind in kinds.into_iter().filter(|kind| present.contains(kind)) {
        // Only the updates that touch a unique index need ordering, and of those only a few bytes are kept.
        let (mut claims, mut places) = (Vec::new(), Vec::new());
        let mut cursor = Cursor::new(0..diffs.end());
        while let (start, Some(diff)) = (cursor.rest.start, cursor.next(diffs)?) {
            match (diff.kind() == kind && !diff.is_filtered_out).then(|| Claims::of(&plan.target, &diff)) {
                Some(Some(claim)) => {
                    claims.push(claim);
                    places.push(start..cursor.rest.start);
                }
                Some(None) => {
                    match likeness(&plan.target, &diff).and_then(|like| Some((like, replaced.get(&like)?.clone()))) {
                        Some((_, place)) if place.start == start => {}
                        Some((like, place)) if kind == DiffKind::Missing => {
                            replaced.remove(&like);
                            push(Cursor::new(place).next(diffs)?, Step::Mend(diff))?;
                        }
                        _ => push(None, Step::Mend(diff))?,
                    }
                }
                None => {}
            }
        }
        let mut slots: Vec<Option<usize>> = Vec::new();
        for next in comparator::reorder(&claims) {
            let (Move::Mend(at) | Move::Lift(at) | Move::Restore(at)) = next;
            let Some(diff) = Cursor::new(places[at].clone()).next(diffs)? else { continue };
            // A slot is used again once its row is back, so a script needs few variables.
            let mut swap = |old: Option<usize>, new: Option<usize>| {
                let slot = slots.iter().position(|held| *held == old).unwrap_or(slots.len());
                slots.resize(slots.len().max(slot + 1), None);
                slots[slot] = new;
                slot
            };
            let step = match next {
                // With no transaction to roll back, a failed swap would lose the lifted row. Refused, it loses nothing.
                Move::Lift(_) if plan.target.table.lacks_snapshots => continue,
                Move::Restore(_) if plan.target.table.lacks_snapshots => Step::Mend(diff),
                Move::Mend(_) => Step::Mend(diff),
                Move::Lift(_) => Step::Lift(diff, swap(None, Some(at))),
                Move::Restore(_) => Step::Restore(diff, swap(Some(at), None)),
            };
            push(None, step)?;
        }
    }
    if steps.is_empty() { Ok(()) } else { emit(steps) }
}

/// What must be known of all the rows before the first step.
#[derive(Default)]
struct Outline {
    /// The kinds that there are to mend.
    present: Vec<DiffKind>,
    /// By their likeness, where the extra rows are that a missing one replaces. Each is all that the target has of that
    /// row, so it is deleted only in the transaction of the insert.
    replaced: HashMap<(u64, u64), Range<u64>>,
}

impl Outline {
    fn of(plan: &Plan, diffs: &Spool<RowDiff>) -> Result<Self> {
        let (mut outline, mut missing, spared) = (Self::default(), HashMap::<_, Vec<_>>::new(), spared(plan));
        let mut cursor = Cursor::new(0..diffs.end());
        while let (start, Some(diff)) = (cursor.rest.start, cursor.next(diffs)?) {
            let kind = diff.kind();
            if diff.is_filtered_out || spared.iter().any(|spared| spared.kinds.contains(&kind)) {
                continue;
            }
            outline.present.extend(Some(kind).filter(|kind| !outline.present.contains(kind)));
            match likeness(&plan.target, &diff) {
                Some(like) if kind == DiffKind::Extra => drop(outline.replaced.insert(like, start..cursor.rest.start)),
                Some((key, rest)) => missing.entry(key).or_default().push(rest),
                None => {}
            }
        }
        // It may be in the way of each missing row whose key is alike, so there must be no other.
        outline.replaced.retain(|(key, rest), _| missing.get(key).is_some_and(|rests| rests[..] == [*rest]));
        Ok(outline)
    }
}

fn size(diff: &RowDiff) -> u64 {
    let size = |value: &Value| if let Value::Digest(digest) = value { digest.length } else { value.weight() as u64 };
    diff.source.iter().chain(&diff.target).flatten().map(size).sum()
}

/// With no key, a changed row is a missing one and an extra one. The extra one must outlast a refused insert.
pub(super) fn inserts_first(plan: &Plan) -> bool {
    plan.keyless() && !plan.target.table.indexes.iter().any(|index| index.unique)
}

/// What the operator should know before this table is repaired.
pub fn warnings(plan: &Plan) -> Vec<String> {
    let table = &plan.target.table;
    let left_out: Vec<&str> = uncompared(&plan.target).into_iter().map(|at| table.columns[at].name.as_str()).collect();
    let warnings = [
        (!table.triggers.is_empty(), format!("has triggers, which a repair fires: {}", table.triggers.join(", "))),
        (table.hides_triggers, "may have triggers, which a repair fires; the account may not list them".into()),
        (
            table.has_side_effects && !table.deferrable.is_empty(),
            format!("has deferrable constraints, which a repair does not check: {}", table.deferrable.join(", ")),
        ),
        (!left_out.is_empty(), format!("has columns that an inserted row gets defaults for: {}", left_out.join(", "))),
    ];
    let kept = spared(plan).into_iter().map(|Withheld { kinds, why, .. }| {
        let kinds: Vec<&str> = kinds.iter().map(|kind| kind.name()).collect();
        format!("gets no repair of {} rows: {why}", kinds.join(" or "))
    });
    let warnings = warnings.into_iter().filter(|(holds, _)| *holds).map(|(_, warning)| warning);
    kept.chain(warnings).map(|warning| format!("{} {warning}", table.name)).collect()
}

/// The kinds of difference that are left as they are.
fn spared(plan: &Plan) -> Vec<Withheld> {
    let (source, target) = (&plan.source.table, &plan.target.table);
    let needed = source.capacity.unwrap_or([u64::MAX; 2]);
    let overflows = target.capacity.is_some_and(|room| room.iter().zip(needed).any(|(room, needed)| *room < needed));
    let why = "it is capped below the source, so each would push another out for good";
    let pushed_out = overflows.then(|| Withheld { kinds: vec![DiffKind::Missing], ..Withheld::all(why) });
    [&source.withheld, &target.withheld]
        .into_iter()
        .filter(|withheld| !withheld.kinds.is_empty())
        .cloned()
        .chain(pushed_out)
        .collect()
}

/// The positions of the columns that hold data and are not compared.
pub(super) fn uncompared(view: &View) -> Vec<usize> {
    let is_left_out =
        |&at: &usize| !view.table.columns[at].generated && view.fields.iter().all(|field| field.column != at);
    (0..view.table.columns.len()).filter(is_left_out).collect()
}

/// The shortest runs of steps that leave no row lifted, or deleted for an insert that is to come.
pub(super) fn inseparable<'a>(plan: &'a Plan, steps: &'a [Step]) -> impl Iterator<Item = &'a [Step]> {
    let (mut lifted, like) = (0, |step: &Step| likeness(&plan.target, step.diff()));
    steps.chunk_by(move |a, b| {
        lifted += a.lifts();
        lifted > 0 || (a.is_replaced_by(b) && like(a).is_some() && like(a) == like(b))
    })
}

pub(super) fn keys(steps: &[Step]) -> Vec<Key> {
    let mut keys: Vec<Key> = steps.iter().map(|step| step.diff().key.clone()).collect();
    keys.sort();
    keys.dedup();
    keys
}
