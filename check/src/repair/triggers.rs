//! The triggers that make an exact repair, or its undo, impossible.

use engines::Dialect;
use proto::{DiffKind, Effect, Plan, Result, RowDiff, Step, Table};

use super::transactions;
use crate::Spool;

/// Why the table is not to be repaired, as far as its triggers' definitions tell.
pub fn obstacle(plan: &Plan, diffs: &Spool<RowDiff>, dialect: &dyn Dialect) -> Result<Option<String>> {
    let table = &plan.target.table;
    // With no transaction, a rewritten row can be neither tried out nor taken back.
    let least = if table.lacks_snapshots { Effect::Rewrites } else { Effect::Writes };
    if table.effect_of(&DiffKind::ALL) < least {
        return Ok(None);
    }
    let (mut updates, mut others) = (false, false);
    transactions(plan, diffs, |steps| {
        let is_update = |step: &Step| step.writes_as() == DiffKind::Changed;
        updates |= steps.iter().any(is_update);
        others |= !steps.iter().all(is_update);
        Ok(())
    })?;
    // An insert is undone by a delete, and a delete by an insert.
    let fires = |kind: DiffKind| if kind == DiffKind::Changed { updates } else { others };
    let fired = table.effects.iter().filter(|trigger| trigger.effect >= least && fires(trigger.fired_by));
    let names: Vec<&str> = fired.map(|trigger| trigger.name.as_str()).collect();
    let deed = if table.lacks_snapshots { "change what is written, or other rows" } else { "write other rows" };
    Ok((!names.is_empty()).then(|| refusal(table, names, deed, dialect)))
}

/// For a repair that was tried out and taken back.
pub fn witnessed(table: &Table, deed: &str, dialect: &dyn Dialect) -> String {
    let active = table.effects.iter().filter(|trigger| trigger.effect > Effect::None);
    let mut names: Vec<&str> = active.map(|trigger| trigger.name.as_str()).collect();
    if names.is_empty() {
        names.extend(table.triggers.iter().map(String::as_str));
    }
    refusal(table, names, deed, dialect)
}

fn refusal(table: &Table, mut names: Vec<&str>, deed: &str, dialect: &dyn Dialect) -> String {
    names.sort_unstable();
    names.dedup();
    let advice = match names.first() {
        Some(first) if names.len() > 1 => format!("{}. Do so with each", dialect.without_trigger(&table.name, first)),
        Some(only) => dialect.without_trigger(&table.name, only),
        None => "Grant the TRIGGER privilege, to have them named".into(),
    };
    let names = if names.is_empty() { "that the account may not list".into() } else { names.join(", ") };
    format!("{} cannot be repaired exactly: its triggers {names} would {deed}. {advice}", table.name)
}
