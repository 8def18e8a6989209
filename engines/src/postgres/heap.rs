//! Reads a large table that has no index to walk by ranges of its pages, all in one snapshot. Each range is a statement
//! of its own, so each has its own time limit, and DDL gets the table's lock between them.

use proto::{ErrorKind, Result, Span, View};
use tokio_postgres::SimpleQueryRow;

use super::{query, quote};

const PIECE_BYTES: u64 = 64 << 20;
const BY_PAGES: &str = "SET LOCAL enable_seqscan = off; SET LOCAL enable_tidscan = on";

pub struct Heap {
    file: String,
    /// The first page of each piece but the first. The last piece has no end, so no size can leave a row out.
    cuts: Vec<u64>,
}

impl Heap {
    /// The query that `of` reads, where the table is one heap and all of it is wanted.
    pub fn query(view: &View, spans: &[Span]) -> Option<String> {
        let is_whole = matches!(spans, [span] if span.lower.is_none() && span.upper.is_none()) && view.filter.is_none();
        let is_plain = view.table.query.is_none() && !view.table.has_partitions;
        (view.index.is_none() && is_whole && is_plain).then(|| {
            format!(
                "SELECT pg_relation_filenode(c.oid), pg_relation_size(c.oid), current_setting('block_size') \
                 FROM pg_class c JOIN pg_am a ON a.oid = c.relam WHERE c.oid = {} AND a.amname = 'heap'",
                oid(view)
            )
        })
    }

    /// `None` if one statement will do.
    pub fn of(row: &SimpleQueryRow) -> Option<Self> {
        let [bytes, page] = [1, 2].map(|at| row.get(at)?.parse::<u64>().ok());
        let (file, bytes, page) = (row.get(0)?.to_owned(), bytes?, page?);
        let cuts: Vec<u64> = (1..bytes.div_ceil(PIECE_BYTES)).map(|piece| piece * PIECE_BYTES / page).collect();
        (!cuts.is_empty()).then_some(Self { file, cuts })
    }

    /// For each piece, a query whose row is for `prove`, and then one of `columns`.
    pub fn selects(&self, view: &View, columns: &str) -> Vec<String> {
        let cuts = self.cuts.iter().map(Some);
        let select = |(from, to): (Option<&u64>, Option<&u64>)| {
            let bounds =
                [from.map(|page| format!("ctid >= '({page},0)'")), to.map(|page| format!("ctid < '({page},0)'"))];
            let rows = query::from(view, &Span::default(), bounds.into_iter().flatten());
            format!("{BY_PAGES}; SELECT pg_relation_filenode({}); SELECT {columns} {rows}", oid(view))
        };
        [None].into_iter().chain(cuts.clone()).zip(cuts.chain([None])).map(select).collect()
    }

    /// A row stays on its page only for as long as the table keeps its file.
    pub fn prove(&self, view: &View, row: &SimpleQueryRow) -> Result<()> {
        match row.get(0) == Some(&self.file) {
            true => Ok(()),
            false => Err(ErrorKind::Transient.because(format!("{} was rewritten while it was read", view.table.name))),
        }
    }
}

fn oid(view: &View) -> String {
    format!("{}::regclass", quote::text(&quote::table(&view.table.name)))
}
