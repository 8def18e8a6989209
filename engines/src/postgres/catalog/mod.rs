//! Reads the catalog in bulk. Every account sees all of it, so no table can be hidden.

mod columns;
mod definitions;
mod indexes;
mod objects;
mod publications;
mod sequences;
mod spelling;
mod tables;

use std::collections::BTreeMap;

use proto::{Catalog, Result, Table};
pub use spelling::Spelling;

use super::pool::Session;
use super::quote;
use super::server::Server;
use crate::CatalogRequest;
use crate::sql::list;

/// The name of the extension that the relation `c` came with.
const EXTENSION: &str = "SELECT e.extname FROM pg_depend x JOIN pg_extension e ON e.oid = x.refobjid \
    WHERE x.classid = 'pg_class'::regclass AND x.objid = c.oid AND x.deptype = 'e'";

/// By their OIDs.
type Tables = BTreeMap<String, Entry>;

#[derive(Default)]
struct Entry {
    table: Table,
    /// Each column's number, which a dropped column sets apart from its position, and its collation's OID.
    attributes: Vec<(String, String)>,
    /// The OID of the table at the top, for a partition.
    root: Option<String>,
}

impl Entry {
    fn position(&self, number: &str) -> Option<usize> {
        self.attributes.iter().position(|attribute| attribute.0 == number)
    }
}

struct Reader<'a> {
    server: &'a Server,
    session: Session,
    /// The schemas asked for, as SQL literals.
    schemas: String,
}

pub async fn read(server: &Server, request: CatalogRequest<'_>) -> Result<Catalog> {
    let mut reader = Reader { server, session: server.pool.session().await?, schemas: String::new() };
    // Before version 12 the functions that print definitions differ too much from those of today.
    let knows_definitions = server.version() >= 12;
    let mut catalog =
        Catalog { language: if knows_definitions { "PostgreSQL" } else { "" }, quote: '"', ..Catalog::default() };
    let schemas = match request.only {
        Some(name) => vec![name.database.clone()],
        None => reader.schemas().await?.into_iter().filter(|name| (request.wants_database)(name)).collect(),
    };
    reader.schemas = list(schemas.iter().map(|name| quote::text(name)).chain(["NULL".into()]));
    let mut tables = reader.tables(request.only).await?;
    if !tables.is_empty() {
        reader.columns(&mut tables).await?;
        reader.indexes(&mut tables).await?;
        reader.triggers(&mut tables).await?;
        reader.publications(&mut tables).await?;
    }
    let free_sequences =
        reader.sequences(&mut tables, request.only.is_none() && request.structure, &mut catalog).await?;
    if request.structure && knows_definitions {
        reader.definitions(&mut tables).await?;
        if request.only.is_none() {
            catalog.objects = [reader.objects().await?, free_sequences].concat();
        }
    }
    tables::fold_partitions(&mut tables);
    let is_wanted =
        |table: &Table| request.only.map_or(schemas.contains(&table.name.database), |name| *name == table.name);
    catalog.tables = tables.into_values().map(|entry| entry.table).filter(is_wanted).collect();
    Ok(catalog)
}

impl Reader<'_> {
    async fn schemas(&mut self) -> Result<Vec<String>> {
        // What came with the server has a lower OID, openGauss's many schemas too. 2200 is `public`, by any name.
        let sql = "SELECT nspname FROM pg_namespace WHERE (oid >= 16384 OR oid = 2200 OR nspname = 'public') \
                   AND nspname !~ '^pg_' AND nspname <> 'information_schema'";
        Ok(self.rows::<1>(sql).await?.into_iter().flatten().collect())
    }

    /// The session's search path makes the server print every schema's name.
    async fn rows<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>> {
        self.session.rows(sql).await
    }

    /// As `rows`, with every name in quotes: versions differ in their reserved words, and renames must find names.
    async fn quoted_rows<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>> {
        self.rows(&format!("SET LOCAL quote_all_identifiers = on; {sql}")).await
    }

    /// `sql` from `version` on, or else NULL.
    fn since(&self, version: u32, sql: &'static str) -> &'static str {
        if self.server.version() >= version { sql } else { "NULL" }
    }
}

/// For an IN.
fn oids<'a>(oids: impl IntoIterator<Item = &'a String>) -> String {
    list(oids.into_iter().map(|oid| quote::text(oid)).chain(["NULL".into()]))
}
