//! What a logical link keeps from the target on purpose, and what a repair must therefore not bring.

use std::collections::HashMap;

use proto::{DiffKind, ErrorKind, Result, Withheld};

use super::reader::{Entry, Reader, Tables};
use crate::postgres::column::is_true;
use crate::postgres::part::Feed;
use crate::postgres::quote;
use crate::sql::list;

/// What one publication, or one of pglogical's sets, sends of one table.
struct Share {
    filter: String,
    /// `None` for all.
    columns: Option<Vec<String>>,
    kinds: Vec<DiffKind>,
}

/// By the tables' OIDs.
type Shares = HashMap<String, Vec<Share>>;

impl Reader<'_> {
    pub async fn publications(&mut self, tables: &mut Tables) -> Result<()> {
        match self.server.feed() {
            None => {}
            Some(Feed::Receives(subscriptions)) => self.subscribed(tables, subscriptions).await?,
            Some(Feed::Sets(sets)) => withhold(tables, &self.sets(sets).await?),
            Some(Feed::Publishes(names)) => {
                withhold(tables, &self.published(names).await?);
                for Entry { table, .. } in tables.values_mut().filter(|_| self.server.decodes_only_published()) {
                    let Withheld { filter, columns, kinds, .. } = &table.withheld;
                    table.unlogged |= filter.is_some() || !columns.is_empty() || !kinds.is_empty();
                }
            }
            // A name alone is no reason to leave rows out of a verdict, and reason enough not to copy them.
            Some(Feed::MayPublish(names)) => {
                withhold(tables, &self.published(names).await?);
                for Entry { table, .. } in tables.values_mut() {
                    let is_part = table.withheld.filter.is_some() || !table.withheld.columns.is_empty();
                    let why = "a publication with the name of the target's sends only part of it";
                    table.withheld = if is_part { Withheld::all(why) } else { Withheld::default() };
                }
            }
        }
        Ok(())
    }

    /// On the target. `ours` are its subscriptions to the source.
    async fn subscribed(&mut self, tables: &mut Tables, ours: &[String]) -> Result<()> {
        let sql = format!(
            "SELECT {}, w.subname FROM pg_subscription_rel r JOIN pg_stat_subscription w ON w.subid = r.srsubid",
            self.family("r.srrelid")
        );
        let mut feeds = HashMap::<String, Vec<String>>::new();
        for [oid, name] in self.rows(&sql).await? {
            feeds
                .entry(tables.get(&oid).and_then(|entry| entry.root.clone()).unwrap_or_default())
                .or_default()
                .push(name.clone());
            feeds.entry(oid).or_default().push(name);
        }
        for (oid, Entry { table, .. }) in tables {
            table.withheld = match feeds.get(oid).map(|names| names.iter().find(|name| !ours.contains(name))) {
                None => Withheld::all(
                    "no subscription carries it, and its first copy would run into them. Refresh the publication",
                ),
                Some(None) => Withheld::default(),
                Some(Some(other)) => Withheld {
                    kinds: vec![DiffKind::Extra],
                    ..Withheld::all(&format!("subscription {other} feeds it too"))
                },
            };
        }
        Ok(())
    }

    /// An expression for a table's OID and those of its partitions, each in a row of its own.
    fn family(&self, oid: &str) -> String {
        match self.server.version() {
            ..12 => oid.into(),
            _ => format!("unnest(ARRAY(SELECT relid::oid FROM pg_partition_tree({oid}) UNION SELECT {oid}))"),
        }
    }

    async fn published(&mut self, names: &[String]) -> Result<Shares> {
        let sql = format!(
            "SELECT {}, {}, {}, p.pubinsert, p.pubdelete, p.pubupdate \
             FROM pg_publication p JOIN pg_publication_tables t ON t.pubname = p.pubname \
             JOIN pg_namespace n ON n.nspname = t.schemaname JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.tablename \
             WHERE p.pubname IN ({})",
            self.family("c.oid"),
            self.since(15, "t.rowfilter"),
            self.since(15, "array_to_json(t.attnames)"),
            literals(names)
        );
        self.shares(&sql).await
    }

    async fn sets(&mut self, names: &[String]) -> Result<Shares> {
        let sql = format!(
            "SELECT t.set_reloid::oid, pg_get_expr(t.set_row_filter, t.set_reloid), array_to_json(t.set_att_list), \
               s.replicate_insert, s.replicate_delete, s.replicate_update \
             FROM pglogical.replication_set s JOIN pglogical.replication_set_table t USING (set_id) WHERE s.set_name IN ({})",
            literals(names)
        );
        // Without them, no table counts as sent, and none is repaired.
        self.shares(&sql)
            .await
            .or_else(|error| if error.kind == ErrorKind::Query { Ok(Shares::new()) } else { Err(error) })
    }

    async fn shares(&mut self, sql: &str) -> Result<Shares> {
        let mut shares = Shares::new();
        for [oid, filter, columns, inserts, deletes, updates] in self.rows(sql).await? {
            let kinds =
                DiffKind::ALL.into_iter().zip([inserts, deletes, updates]).filter(|(_, is_sent)| is_true(is_sent));
            let (columns, kinds) = (serde_json::from_str(&columns).ok(), kinds.map(|(kind, _)| kind).collect());
            shares.entry(oid).or_default().push(Share { filter, columns, kinds });
        }
        Ok(shares)
    }
}

fn literals(names: &[String]) -> String {
    list(names.iter().map(|name| quote::text(name)).chain(["NULL".into()]))
}

fn withhold(tables: &mut Tables, shares: &Shares) {
    let mut withheld: HashMap<String, Withheld> = HashMap::new();
    for (oid, Entry { table, root, .. }) in tables.iter().filter(|(_, entry)| !entry.table.has_partitions) {
        let mut names: Vec<&String> =
            table.columns.iter().filter(|column| !column.generated).map(|column| &column.name).collect();
        names.sort();
        let own = united(shares.get(oid).map_or(&[], Vec::as_slice), names);
        // No one condition says what partitions with different filters send.
        let whole = root.as_ref().map(|root| withheld.entry(root.clone()).or_insert_with(|| own.clone()));
        if let Some(whole) = whole.filter(|whole| **whole != own) {
            *whole = Withheld::all("its partitions are not published alike. Name each with --include");
        }
        withheld.insert(oid.clone(), own);
    }
    for (oid, entry) in tables {
        entry.table.withheld = withheld.remove(oid).unwrap_or_default();
    }
}

/// What none of the publications sends.
fn united(shares: &[Share], columns: Vec<&String>) -> Withheld {
    if shares.is_empty() {
        return Withheld::all(Withheld::UNPUBLISHED);
    }
    let is_sent =
        |name: &String| shares.iter().any(|share| share.columns.as_ref().is_none_or(|sent| sent.contains(name)));
    let filters: Vec<String> = shares.iter().map(|share| format!("({})", share.filter)).collect();
    // For every row that is compared.
    let is_always_sent = |kind: &DiffKind| {
        let covers = |share: &Share| {
            shares.iter().any(|by| by.kinds.contains(kind) && (by.filter.is_empty() || by.filter == share.filter))
        };
        shares.iter().all(covers)
    };
    Withheld {
        filter: shares.iter().all(|share| !share.filter.is_empty()).then(|| filters.join(" OR ")),
        columns: columns.into_iter().filter(|name| !is_sent(name)).cloned().collect(),
        kinds: DiffKind::ALL.into_iter().filter(|kind| !is_always_sent(kind)).collect(),
        why: "such writes are not published for all its rows".into(),
    }
}
