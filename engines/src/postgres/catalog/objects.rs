//! What has a definition and no rows to check: views, routines and types.

use proto::{Object, Result, TableName};

use super::definitions::unplaced;
use super::reader::Reader;

/// Each gives an object's catalog, OID, schema's OID, name and text.
const OBJECTS: [(&str, &str); 6] = [
    (
        "view",
        "SELECT tableoid, oid, relnamespace, relname::text, \
           concat('WITH (' || array_to_string(reloptions, ', ') || ') ', pg_get_viewdef(oid)) FROM pg_class WHERE relkind = 'v'",
    ),
    (
        "materialized view",
        "SELECT tableoid, oid, relnamespace, relname::text, pg_get_viewdef(oid) FROM pg_class WHERE relkind = 'm'",
    ),
    (
        "foreign table",
        "SELECT c.tableoid, c.oid, c.relnamespace, c.relname::text, \
           (SELECT string_agg(quote_ident(attname) || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum) \
            FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) \
         FROM pg_class c WHERE c.relkind = 'f'",
    ),
    (
        "function",
        "SELECT tableoid, oid, pronamespace, proname || '(' || replace(oidvectortypes(proargtypes), '\"', '') || ')', \
           CASE WHEN prokind = 'a' THEN 'AGGREGATE' ELSE pg_get_functiondef(oid) END FROM pg_proc WHERE prokind <> 'p'",
    ),
    (
        "procedure",
        // Version 14 began to print IN.
        "SELECT tableoid, oid, pronamespace, proname || '(' || replace(oidvectortypes(proargtypes), '\"', '') || ')', \
           regexp_replace(pg_get_functiondef(oid), '([(]|, )IN ', E'\\\\1', 'g') FROM pg_proc WHERE prokind = 'p'",
    ),
    (
        "type",
        "SELECT t.tableoid, t.oid, t.typnamespace, t.typname::text, CASE t.typtype \
           WHEN 'e' THEN concat('ENUM ', (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) \
             FROM pg_enum WHERE enumtypid = t.oid)) \
           WHEN 'd' THEN concat_ws(' ', 'DOMAIN', format_type(t.typbasetype, t.typtypmod), CASE WHEN t.typnotnull THEN 'NOT NULL' END, \
             'DEFAULT ' || pg_get_expr(t.typdefaultbin, 0), (SELECT string_agg(pg_get_constraintdef(oid), ' ' \
             ORDER BY pg_get_constraintdef(oid) COLLATE \"C\") FROM pg_constraint WHERE contypid = t.oid AND contype = 'c')) \
           WHEN 'r' THEN (SELECT 'RANGE OF ' || format_type(rngsubtype, NULL) FROM pg_range WHERE rngtypid = t.oid) \
           ELSE (SELECT string_agg(quote_ident(attname) || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum) \
             FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped) END \
         FROM pg_type t WHERE t.typtype IN ('e', 'd', 'r') OR t.typrelid IN (SELECT oid FROM pg_class WHERE relkind = 'c')",
    ),
];

impl Reader<'_> {
    pub async fn objects(&mut self) -> Result<Vec<Object>> {
        let (mut objects, spelling) = (Vec::new(), self.server.spelling());
        for (kind, sql) in OBJECTS {
            // What an extension or another object brings along differs with their versions.
            let sql = format!(
                "SELECT n.nspname, o.name, o.text FROM ({sql}) o(catalog, oid, schema, name, text) \
                 JOIN pg_namespace n ON n.oid = o.schema WHERE n.nspname IN ({}) AND NOT EXISTS \
                 (SELECT 1 FROM pg_depend d WHERE d.classid = o.catalog AND d.objid = o.oid AND d.deptype IN ('e', 'i'))",
                self.schemas
            );
            for [schema, name, text] in self.quoted_rows(&sql).await? {
                // A routine's name has those of its arguments' types.
                let name = if name.ends_with(')') {
                    name.replace(&format!("({schema}."), "(").replace(&format!(" {schema}."), " ")
                } else {
                    name
                };
                let name = TableName::new(schema, name);
                let text = spelling.of_names(&unplaced(text.trim(), &name));
                let text = match kind {
                    "view" | "materialized view" => spelling.of_view(&text),
                    // A body that is a string is kept as it was written.
                    _ if text.contains("\nAS $") => text,
                    _ => spelling.of_expression(&text),
                };
                objects.push(Object { name, kind, text: Some(text), count: None, is_rising: false });
            }
        }
        Ok(objects)
    }
}
