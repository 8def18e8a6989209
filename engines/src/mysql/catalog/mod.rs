//! Reads information_schema in bulk: a few queries, however many tables there are.

mod comments;
mod definitions;
mod history;
mod meaning;
mod objects;
mod programs;
mod tables;

use std::collections::BTreeMap;

pub use definitions::sql_mode;
use proto::{Catalog, LEDGER_DATABASE, Result, Table, TableName};

use super::grants::Grants;
use super::pool::Session;
use super::record::Record;
use super::server::Server;
use super::{clock, filters, quote};
use crate::CatalogRequest;
use crate::sql::Limit;

const SYSTEM: [&str; 6] =
    ["information_schema", "performance_schema", "mysql", "sys", "metrics_schema", LEDGER_DATABASE];

type Tables = BTreeMap<TableName, Table>;

struct Reader<'a> {
    server: &'a Server,
    session: Session,
    databases: Vec<String>,
    only: Option<&'a TableName>,
    definers: Vec<Definer>,
}

/// The account as which a view or a stored program runs.
struct Definer {
    account: String,
    /// The object or, for a trigger, its table.
    object: TableName,
    trigger: Option<String>,
}

pub async fn read(server: &Server, request: CatalogRequest<'_>) -> Result<Catalog> {
    let mut session = server.reads.session().await?;
    let databases = databases(&mut session, request).await?;
    let mut reader = Reader { server, session, databases, only: request.only, definers: Vec::new() };
    let folds_case = matches!(server.variable("lower_case_table_names"), "1" | "2");
    let mut catalog =
        Catalog { folds_case, language: "MySQL", quote: '`', meaning: Some(meaning::of), ..Catalog::default() };
    let mut tables = reader.tables(request.structure).await?;
    reader.note_unlogged(&mut tables).await?;
    let grants = Grants::read(&mut reader.session, None).await?.unwrap_or_default();
    let sees_all = reader.note_hidden(&mut tables, &mut catalog, &grants).await?;
    if request.structure {
        reader.constraints(&mut tables).await?;
        reader.objects(&mut catalog, &grants, sees_all).await?;
        reader.note_lost_definers(&mut tables, &mut catalog).await?;
    }
    catalog.tables = tables.into_values().flat_map(history::with_history).collect();
    Ok(catalog)
}

pub async fn databases(session: &mut Session, request: CatalogRequest<'_>) -> Result<Vec<String>> {
    if let Some(name) = request.only {
        return Ok(vec![name.database.clone()]);
    }
    let is_wanted = |name: &&str| !SYSTEM.contains(&name.to_lowercase().as_str()) && (request.wants_database)(name);
    let all = session.records("SHOW DATABASES").await?;
    Ok(all.iter().map(|record| record.at(0)).filter(is_wanted).map(String::from).collect())
}

impl Reader<'_> {
    /// The rows of one information_schema table, each with the object that it belongs to. A server that lacks
    /// the table has none of what it would list.
    async fn select(&mut self, from: &str, [database, table]: [&str; 2]) -> Result<Vec<(TableName, Record)>> {
        let mut found = Vec::new();
        let only = self.only.map(|name| format!(" AND {table} = {}", quote::text(&name.table))).unwrap_or_default();
        // One database at a time, as older servers open every table unless the name is a constant.
        for name in &self.databases {
            let sql = format!("SELECT * FROM information_schema.{from} WHERE {database} = {}{only}", quote::text(name));
            let mut keep = |row: mysql_async::Row| {
                let record = Record::from(row);
                let owner = TableName::new(record.text(database), record.text(table));
                // The server may have compared the names without regard to case.
                if owner.database == *name && self.only.is_none_or(|only| *only == owner) {
                    found.push((owner, record));
                }
                Ok(())
            };
            match self.session.stream(&sql, Limit::Silence, &mut keep).await {
                Err(_) if self.session.last_code == Some(1109) => {}
                other => other?,
            }
        }
        Ok(found)
    }

    async fn note_unlogged(&mut self, tables: &mut Tables) -> Result<()> {
        match clock::status(self.server, &mut self.session).await {
            Ok(status) => {
                for table in tables.values_mut() {
                    table.unlogged |= !filters::is_logged(&status.record, &table.name.database);
                }
                Ok(())
            }
            // With no binlog to read, nothing relies on it.
            Err(error) if error.kind == proto::ErrorKind::Setup => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// The catalog silently leaves out what the account has no grant on. Returns whether it has a global SELECT.
    async fn note_hidden(&mut self, tables: &mut Tables, catalog: &mut Catalog, grants: &Grants) -> Result<bool> {
        let grant = async |on: &str| self.server.lacks("SELECT", on).await.message;
        let sees_all = !is_denied(&mut self.session, &TableName::new("rowproof probe", "rowproof probe")).await?;
        if !sees_all {
            catalog.partly_hidden.push((None, grant("*.*").await));
        }

        tables.values_mut().for_each(|table| table.hides_triggers = !grants.allow("TRIGGER", &table.name.database));
        let revoked = &grants.revoked;
        for database in self.databases.iter().chain(revoked.iter().filter(|name| !self.databases.contains(name))) {
            if (sees_all && !revoked.contains(database))
                || !is_denied(&mut self.session, &TableName::new(database, "rowproof probe")).await?
            {
                continue;
            }
            catalog.partly_hidden.push((Some(database.clone()), grant(&format!("{}.*", quote::ident(database))).await));
            for table in tables.values_mut().filter(|table| table.name.database == *database) {
                if is_denied(&mut self.session, &table.name).await? {
                    table.unreadable = Some(grant(&quote::table(&table.name)).await);
                }
            }
        }
        Ok(sees_all)
    }
}

/// The server checks privileges before it looks for the table, so this also tells of one that does not exist.
async fn is_denied(session: &mut Session, table: &TableName) -> Result<bool> {
    session.try_records(&format!("SELECT * FROM {} LIMIT 0", quote::table(table))).await?;
    Ok(matches!(session.last_code, Some(1044 | 1142 | 1143)))
}
