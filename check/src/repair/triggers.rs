//! The triggers that make an exact repair, or its undo, impossible.

use proto::{DiffKind, Effect, Plan, Result, RowDiff, Step, Table, Trigger};
use reader::Spool;

use super::steps::transactions;

/// Why the table is not to be repaired, as far as its triggers' definitions tell.
pub fn obstacle(plan: &Plan, diffs: &Spool<RowDiff>) -> Result<Option<String>> {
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
    let fired: Vec<&Trigger> = fired.collect();
    let deed = if table.lacks_snapshots { "change what is written, or other rows" } else { "write other rows" };
    Ok((!fired.is_empty()).then(|| refusal(table, fired, deed)))
}

/// For a repair that was tried out and taken back.
pub fn witnessed(table: &Table, deed: &str) -> String {
    let (active, others): (Vec<_>, _) = table.effects.iter().partition(|trigger| trigger.effect > Effect::None);
    refusal(table, if active.is_empty() { others } else { active }, deed)
}

fn refusal(table: &Table, mut triggers: Vec<&Trigger>, deed: &str) -> String {
    // A partitioned table's own comes first, and its remedy serves for the partitions' copies.
    triggers.sort_by_key(|trigger| &trigger.name);
    triggers.dedup_by_key(|trigger| &trigger.name);
    let advice = match triggers[..] {
        [] => "Grant the TRIGGER privilege, to have them named".into(),
        [only] => only.remedy.clone(),
        [first, ..] => format!("{}. Do so with each", first.remedy),
    };
    let names: Vec<&str> = triggers.iter().map(|trigger| trigger.name.as_str()).collect();
    let names = if names.is_empty() { "that the account may not list".into() } else { names.join(", ") };
    format!("{} cannot be repaired exactly: its triggers {names} would {deed}. {advice}", table.name)
}
