//! Pairs the two catalogs' tables.

use std::collections::{BTreeMap, HashMap, HashSet};

use proto::{Catalog, ErrorKind, Result, Table, TableName};

use crate::Selection;

/// A table that the selection covers, on either side or both.
#[derive(Clone, Debug)]
pub struct Subject {
    /// As the source has it, or would.
    pub name: TableName,
    pub target_name: TableName,
    pub source: Option<Table>,
    pub target: Option<Table>,
}

#[derive(Clone, Debug, Default)]
pub struct Pairing {
    pub subjects: Vec<Subject>,
    /// Where tables may exist that an account cannot see, with the reason.
    pub blind_spots: Vec<(TableName, String)>,
}

/// With `ignore_extra`, the source is the benchmark: the target may have more tables, and merge several.
pub fn pair(selection: &Selection, source: &Catalog, target: &Catalog, ignore_extra: bool) -> Result<Pairing> {
    let folded = |name: &TableName| target.folded(name);
    let on_target: HashMap<TableName, &Table> =
        target.tables.iter().map(|table| (folded(&table.name), table)).collect();
    let mut subjects = BTreeMap::new();
    let mut claimed = HashSet::new();
    for table in source.tables.iter().filter(|table| selection.includes(&table.name)) {
        let wanted = selection.target_name(&table.name);
        if !claimed.insert(folded(&wanted)) && !ignore_extra {
            return Err(ErrorKind::Setup.because(format!(
                "several source tables go to {wanted}, so each would find the others' rows there. Add --extra-rows ignore"
            )));
        }
        let found = on_target.get(&folded(&wanted)).map(|&table| table.clone());
        let target_name = found.as_ref().map_or(wanted, |table| table.name.clone());
        let subject = Subject { name: table.name.clone(), target_name, source: Some(table.clone()), target: found };
        subjects.insert(table.name.clone(), subject);
    }
    for table in target.tables.iter().filter(|table| !ignore_extra && !claimed.contains(&folded(&table.name))) {
        if let Some(name) = selection.source_name(&table.name) {
            let subject = Subject {
                name: name.clone(),
                target_name: table.name.clone(),
                source: None,
                target: Some(table.clone()),
            };
            subjects.insert(name, subject);
        }
    }
    let mut blind_spots = BTreeMap::new();
    let of_target = target.partly_hidden.iter().filter(|_| !ignore_extra).map(|(database, why)| {
        let origin = |name: &String| {
            selection.source_name(&TableName::new(name, "*")).map_or(name.clone(), |name| name.database)
        };
        (database.as_ref().map(origin), why.clone())
    });
    for (database, why) in source.partly_hidden.iter().cloned().chain(of_target) {
        if selection.is_open_in(database.as_deref()) {
            let reason = format!("tables may be hidden here; name those to check with --include, or mend this: {why}");
            blind_spots.entry(TableName::new(database.as_deref().unwrap_or("*"), "*")).or_insert(reason);
        }
    }
    let mut subjects: Vec<Subject> = subjects.into_values().collect();
    for subject in &mut subjects {
        mark_if_hidden(&mut subject.source, &subject.name, source);
        mark_if_hidden(&mut subject.target, &subject.target_name, target);
    }
    Ok(Pairing { subjects, blind_spots: blind_spots.into_iter().collect() })
}

/// A table that the account would not see if it were there is not known to be missing.
fn mark_if_hidden(table: &mut Option<Table>, name: &TableName, catalog: &Catalog) {
    let database_is_seen = || catalog.tables.iter().any(|table| table.name.database == name.database);
    let hides = |database: &Option<String>| {
        database.as_ref().map_or_else(|| !database_is_seen(), |hidden| *hidden == name.database)
    };
    if table.is_none()
        && let Some((_, why)) = catalog.partly_hidden.iter().find(|(database, _)| hides(database))
    {
        let unreadable = Some(format!("{name} is missing or hidden; {why}"));
        *table = Some(Table { name: name.clone(), unreadable, ..Table::default() });
    }
}
