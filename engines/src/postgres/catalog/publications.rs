//! What the publications that the target subscribes to keep from it.

use std::collections::HashMap;

use proto::{DiffKind, Result, Withheld};

use super::{Reader, Tables};
use crate::postgres::column::is_true;
use crate::postgres::quote;
use crate::sql::list;

/// What one publication sends of one table.
struct Share {
    filter: String,
    /// `None` for all.
    columns: Option<Vec<String>>,
    kinds: Vec<DiffKind>,
}

impl Reader<'_> {
    pub async fn publications(&mut self, tables: &mut Tables) -> Result<()> {
        let Some(shares) = self.shares().await? else { return Ok(()) };
        let mut withheld: HashMap<String, Withheld> = HashMap::new();
        for (oid, entry) in tables.iter() {
            // A partition is sent under its own name, or under its root's.
            let shares = shares.get(oid).or_else(|| shares.get(entry.root.as_ref()?));
            let names = entry.table.columns.iter().filter(|column| !column.generated).map(|column| &column.name);
            if shares.is_some() || !entry.table.has_partitions {
                withheld.insert(oid.clone(), united(shares.map_or(&[], Vec::as_slice), names));
            }
        }
        for (oid, entry) in tables.iter() {
            let Some((root, own)) = entry.root.as_ref().zip(withheld.get(oid).cloned()) else { continue };
            // No one condition says what partitions with different filters send.
            let whole = withheld.entry(root.clone()).or_insert_with(|| own.clone());
            if *whole != own {
                *whole = Withheld { kinds: DiffKind::ALL.to_vec(), ..Withheld::default() };
            }
        }
        for (oid, entry) in tables {
            entry.table.withheld = withheld.remove(oid).unwrap_or_default();
        }
        Ok(())
    }

    /// By the tables' OIDs. `None` if the target subscribes to no publication that this server has.
    async fn shares(&mut self) -> Result<Option<HashMap<String, Vec<Share>>>> {
        let names = self.server.audience();
        if names.is_empty() {
            return Ok(None);
        }
        let sql = format!(
            "SELECT (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
                 WHERE n.nspname = t.schemaname AND c.relname = t.tablename), \
               {}, {}, p.pubinsert, p.pubdelete, p.pubupdate \
             FROM pg_publication p LEFT JOIN pg_publication_tables t ON t.pubname = p.pubname WHERE p.pubname IN ({})",
            self.since(15, "t.rowfilter"),
            self.since(15, "array_to_json(t.attnames)"),
            list(names.iter().map(|name| quote::text(name)))
        );
        let mut shares = HashMap::<String, Vec<Share>>::new();
        for [oid, filter, columns, inserts, deletes, updates] in self.rows(&sql).await? {
            let kinds =
                DiffKind::ALL.into_iter().zip([inserts, deletes, updates]).filter(|(_, is_sent)| is_true(is_sent));
            let (columns, kinds) = (serde_json::from_str(&columns).ok(), kinds.map(|(kind, _)| kind).collect());
            shares.entry(oid).or_default().push(Share { filter, columns, kinds });
        }
        Ok((!shares.is_empty()).then_some(shares))
    }
}

/// What none of the publications sends.
fn united<'a>(shares: &[Share], columns: impl Iterator<Item = &'a String>) -> Withheld {
    let is_sent =
        |name: &String| shares.iter().any(|share| share.columns.as_ref().is_none_or(|sent| sent.contains(name)));
    let filters: Vec<String> = shares.iter().map(|share| format!("({})", share.filter)).collect();
    Withheld {
        filter: (!shares.is_empty() && shares.iter().all(|share| !share.filter.is_empty()))
            .then(|| filters.join(" OR ")),
        columns: columns.filter(|name| !shares.is_empty() && !is_sent(name)).cloned().collect(),
        kinds: DiffKind::ALL
            .into_iter()
            .filter(|kind| shares.iter().all(|share| !share.kinds.contains(kind)))
            .collect(),
    }
}
