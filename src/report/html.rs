//! The report as one HTML file with no script. The template escapes every name and value.

use std::cmp::Reverse;

use indicatif::HumanCount;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use proto::Verdict;
use serde_json::Value;

use super::fleet::{FleetReport, Reports};
use super::model::{Report, RowReport, TableReport};
use super::text::{bounds, printable, shortened};

const STYLE: &str = include_str!("report.css");
const MOST_TILES: usize = 80;
const MOST_VALUE_CHARS: usize = 500;
const MOST_CHUNKS: usize = 50;

/// With `refresh`, the page reloads itself.
pub fn page(reports: &Reports, refresh: bool) -> String {
    let (verdict, (label, body)) = (
        reports.verdict().name(),
        match reports {
            Reports::One(report) => (&report.label, of_target(report, "")),
            Reports::Fleet(fleet) => (&fleet.label, of_fleet(fleet)),
        },
    );
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if refresh { meta http-equiv="refresh" content="5"; }
                title { "rowproof: " (verdict) @if let Some(label) = label { " · " (label) } }
                style { (PreEscaped(STYLE)) }
            }
            body { (body) }
        }
    };
    page.into_string()
}

fn of_fleet(fleet: &FleetReport) -> Markup {
    html! {
        header class=(fleet.verdict.name()) {
            p { "rowproof" @if let Some(label) = &fleet.label { " · " bdi { (label) } } }
            h1 #verdict { (fleet.verdict.name()) }
            @if let Some(reason) = &fleet.reason { p { (reason) } }
        }
        h2 { "Targets" }
        .scroll { table #targets {
            thead { tr { th { "Target" } th { "Verdict" } th.number { "Rows" } th.number { "Differing" } } }
            tbody { @for (at, report) in fleet.targets.iter().enumerate() { tr {
                td { a href={ "#target-" (at) } { (name(report.target_url())) } }
                td { span class={ "badge " (report.verdict.name()) } { (report.verdict.name()) } }
                td.number { (HumanCount(report.total(|table| table.source_rows))) }
                td.number { (HumanCount(report.total(TableReport::differing))) }
            } } }
        } }
        @for (at, report) in fleet.targets.iter().enumerate() {
            article id={ "target-" (at) } { (of_target(report, &format!("target-{at}-"))) }
        }
    }
}

/// `prefix` keeps its ids apart from those of other targets on the page.
fn of_target(report: &Report, prefix: &str) -> Markup {
    let mut tables: Vec<(usize, &TableReport)> = report.tables.iter().enumerate().collect();
    tables.sort_by_key(|(_, table)| Reverse(table.verdict));
    let has_details = |table: &TableReport| table.verdict != Verdict::Consistent || !table.structure.is_empty();
    let verdict = report.verdict.name();
    let totals = [
        ("tables", report.tables.len() as u64, false),
        ("rows checked", report.total(|table| table.source_rows), false),
        ("missing", report.total(|table| table.missing), true),
        ("extra", report.total(|table| table.extra), true),
        ("changed", report.total(|table| table.changed), true),
        (
            "structure differences",
            report.total(|table| table.structure.iter().filter(|diff| !diff.waived).count() as u64),
            true,
        ),
        (
            "tables undecided or skipped",
            report.tables_with(Verdict::Undecided) + report.tables_with(Verdict::Skipped),
            true,
        ),
    ];
    html! {
        header class=(verdict) {
            p { @if prefix.is_empty() { "rowproof" } @else { (name(report.target_url())) } @if let Some(label) = &report.label { " · " bdi { (label) } } }
            h1 id={ (prefix) "verdict" } { (verdict) @for qualifier in report.qualifiers() { small { " (" (qualifier) ")" } } }
            @if let Some(reason) = &report.reason { p { (reason) } }
            @for sentence in &report.assumes { p { "Assumes: " (sentence) } }
        }
        ul.totals {
            @for (name, count, is_bad) in totals { li.bad[is_bad && count > 0] { b { (HumanCount(count)) } (name) } }
        }
        h2 { "Tables" }
        .scroll { table.tables id={ (prefix) "tables" } {
            thead { tr { th { "Table" } th { "Verdict" } @for name in ["Rows", "Missing", "Extra", "Changed"] { th.number { (name) } } th { "Chunks" } } }
            tbody { @for (at, table) in &tables { tr {
                td { @if has_details(table) { a href={ "#" (prefix) "table-" (at) } { (name(&table.table)) } } @else { (name(&table.table)) } }
                td { (badge(table.verdict)) }
                @for figure in [table.source_rows, table.missing, table.extra, table.changed] { td.number { (HumanCount(figure)) } }
                td { (map(&table.chunk_map)) }
            } } }
        } }
        @for (at, table) in tables.iter().filter(|(_, table)| has_details(table)) { (details(&format!("{prefix}table-{at}"), table)) }
        h2 { "Audit record" }
        dl {
            @for (name, value) in report.facts() { dt { (name) } dd { (value) } }
            @if report.redacted { dt { "row values" } dd { "left out" } }
            @for note in &report.notes { dt { "note" } dd { (note) } }
        }
    }
}

fn name(name: &str) -> Markup {
    html! { bdi { (printable(name)) } }
}

fn badge(verdict: Verdict) -> Markup {
    html! { span class={ "badge " (verdict.name()) } { (verdict.name()) } }
}

/// A tile stands for several chunks where there are many, and shows the worst of them.
fn map(map: &str) -> Markup {
    let size = map.len().div_ceil(MOST_TILES).max(1);
    let verdict = |chunks: &[u8]| match chunks {
        _ if chunks.contains(&b'X') => Verdict::Inconsistent,
        _ if chunks.contains(&b'?') => Verdict::Undecided,
        _ => Verdict::Consistent,
    };
    html! { .map role="img" aria-label={ (map.len()) " chunks, " (map.matches('X').count()) " inconsistent" } {
        @for (at, chunks) in map.as_bytes().chunks(size).enumerate() {
            i class=(verdict(chunks).name()) title={ "chunk " (at * size + 1) @if size > 1 { " to " (at * size + chunks.len()) } ": " (verdict(chunks).name()) } {}
        }
    } }
}

fn details(id: &str, table: &TableReport) -> Markup {
    let definition =
        |text: &Option<String>| html! { td { @if let Some(text) = text { code { (text) } } @else { em { "none" } } } };
    html! { section id=(id) {
        h2 {
            (name(&table.table))
            @if !table.target_table.is_empty() && table.target_table != table.table { " → " (name(&table.target_table)) }
            " " (badge(table.verdict))
        }
        @if let Some(reason) = &table.reason { p.reason { (reason) } }
        @if !table.structure.is_empty() { table.sides {
            thead { tr { th colspan="2" { "Structure" } th.side { "Source" } th.side { "Target" } } }
            tbody { @for diff in &table.structure { tr {
                td { (diff.kind) @if diff.waived { " " em { "waived" } } }
                td { (name(&diff.name)) @if let Some(breaks) = &diff.breaks { p { (breaks) } } @if let Some(fix) = &diff.fix { p { code { (name(fix)) } } } }
                (definition(&diff.source))
                (definition(&diff.target))
            } } }
        } }
        @if !table.rows.is_empty() { table.sides {
            thead { tr { th { "Key" } th { "Column" } th.side { "Source" } th.side { "Target" } } }
            tbody { @for each in &table.rows { (row(each)) } }
        } }
        @if table.rows_capped { p { (HumanCount(table.differing())) " rows differ; " (HumanCount(table.rows.len() as u64)) " are listed." } }
        @if !table.chunks.is_empty() { details {
            summary { "Chunks that are not consistent" }
            @for chunk in table.chunks.iter().take(MOST_CHUNKS) {
                p { "Chunk " (chunk.chunk) ", " (chunk.verdict.name()) ": " (bounds(chunk)) }
                @if let Some(select) = &chunk.select { pre { (select) ";" } }
            }
        } }
    } }
}

fn row(row: &RowReport) -> Markup {
    let key = html! { td rowspan=(row.columns.len().max(1)) {
        @for (column, part) in &row.key { div { (name(column)) " = " (value(part, 0)) } }
        @if let Some(origin) = row.origin() { div { small { (origin) } } }
    } };
    let copies = row.copies.map(|copies| format!(" ({copies} copies)")).unwrap_or_default();
    let source = if row.kind == proto::DiffKind::Missing { "has the row" } else { "" };
    html! {
        @if row.columns.is_empty() {
            tr { (key) td {} td { em { (source) } } td.differs { em { (row.kind.name()) (copies) } } }
        }
        @for (at, (column, sides)) in row.columns.iter().enumerate() {
            @let (source, target) = (&sides["source"], &sides["target"]);
            @let same = source.as_str().zip(target.as_str()).map_or(0, |(a, b)| a.chars().zip(b.chars()).take_while(|(a, b)| a == b).count());
            tr { @if at == 0 { (key) } td { (name(column)) } td { (value(source, same)) } td.differs { (value(target, same)) } }
        }
    }
}

/// A long value is shown from just before its first difference, which is after `same` characters.
fn value(value: &Value, same: usize) -> Markup {
    let skipped = if same > MOST_VALUE_CHARS / 2 { same - 40 } else { 0 };
    html! {
        @match value.as_str() {
            None => em { "NULL" },
            Some("") => em { "empty" },
            Some(text) => code.value {
                @if skipped > 0 { "…" }
                (printable(&shortened(&text.chars().skip(skipped).take(MOST_VALUE_CHARS + 1).collect::<String>(), MOST_VALUE_CHARS)))
            },
        }
    }
}
