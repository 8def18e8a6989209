//! The report for a terminal.

use proto::Verdict;
use serde_json::Value;

use super::fleet::Reports;
use super::model::{ChunkReport, Report, RowReport, TableReport};

const MOST_ROWS: usize = 20;
const MOST_CHUNKS: usize = 10;
const MOST_VALUE_CHARS: usize = 60;

pub fn render(reports: &Reports) -> String {
    let fleet = match reports {
        Reports::One(report) => return of_target(report),
        Reports::Fleet(fleet) => fleet,
    };
    let section = |report: &Report| format!("== {}\n{}\n", printable(report.target_url()), of_target(report));
    let line = |report: &Report| {
        let figures = [report.total(|table| table.source_rows), report.total(TableReport::differing)];
        let texts = [report.target_url(), report.verdict.name()].map(String::from);
        texts.into_iter().chain(figures.map(|figure| figure.to_string())).collect()
    };
    let summary = columns(&["TARGET", "VERDICT", ">ROWS", ">DIFFERING"], fleet.targets.iter().map(line));
    let good = fleet.targets.iter().filter(|report| report.verdict == Verdict::Consistent.into()).count();
    let (verdict, all) = (fleet.verdict.name().to_uppercase(), fleet.targets.len());
    let reason: String = fleet.reason.iter().map(|reason| printable(reason) + "\n").collect();
    let sections: String = fleet.targets.iter().map(section).collect();
    format!("{sections}{summary}\n{verdict}. Targets: {good} of {all} consistent\n{reason}")
}

fn of_target(report: &Report) -> String {
    let line = |table: &TableReport| {
        let figures = [table.source_rows, table.missing, table.extra, table.changed].map(|figure| figure.to_string());
        [table.table.clone(), table.verdict.name().to_owned()].into_iter().chain(figures).collect()
    };
    let mut out =
        columns(&["TABLE", "VERDICT", ">ROWS", ">MISSING", ">EXTRA", ">CHANGED"], report.tables.iter().map(line));
    let mut lines = Vec::new();
    for table in
        report.tables.iter().filter(|table| table.verdict != Verdict::Consistent || !table.structure.is_empty())
    {
        lines.extend([String::new(), format!("{}: {}", table.table, table.verdict.name())]);
        lines.extend(details(table).into_iter().map(|line| format!("  {line}")));
    }
    lines.push(String::new());
    lines.extend(report.facts().into_iter().map(|(name, value)| format!("{name:<17} {value}")));
    lines.extend(report.notes.iter().map(|note| format!("{:<17} {note}", "note")));
    let tables = Verdict::ALL.map(|verdict| (report.tables_with(verdict), verdict.name()));
    let tables: Vec<String> =
        tables.iter().filter(|(count, _)| *count > 0).map(|(count, name)| format!("{count} {name}")).collect();
    let qualifiers = report.qualifiers().iter().map(|qualifier| format!(" ({qualifier})")).collect::<String>();
    let tables = if tables.is_empty() { "none".to_owned() } else { tables.join(", ") };
    lines.extend([String::new(), format!("{}{qualifiers}. Tables: {tables}", report.verdict.name().to_uppercase())]);
    lines.extend(report.reason.clone());
    lines.extend(report.assumes.iter().map(|sentence| format!("assumes  {sentence}")));
    out.extend(lines.iter().map(|line| printable(line) + "\n"));
    out
}

fn details(table: &TableReport) -> Vec<String> {
    let mut lines: Vec<String> = table.reason.iter().cloned().collect();
    for diff in &table.structure {
        lines.push(format!("{} {}{}", diff.kind, diff.name, if diff.waived { " (waived)" } else { "" }));
        let sides = [("source", &diff.source), ("target", &diff.target)];
        lines.extend(sides.map(|(side, text)| format!("  {side}: {}", text.as_deref().unwrap_or("(none)"))));
        let advice = [("breaks", &diff.breaks), ("fix", &diff.fix)];
        lines.extend(advice.iter().filter_map(|(name, text)| Some(format!("  {name}: {}", text.as_ref()?))));
    }
    for chunk in table.chunks.iter().take(MOST_CHUNKS) {
        lines.push(format!("chunk {} {}: {}", chunk.chunk, chunk.verdict.name(), bounds(chunk)));
        lines.extend(chunk.select.iter().map(|select| format!("  {select};")));
    }
    for each in table.rows.iter().take(MOST_ROWS) {
        lines.push(row(each));
        lines.extend(each.origin().map(|origin| format!("{:<7} {origin}", "")));
    }
    if table.rows_capped || table.rows.len() > MOST_ROWS || table.chunks.len() > MOST_CHUNKS {
        lines.push("... and more; --format json, csv or html shows up to --report-rows".into());
    }
    lines
}

pub fn bounds(chunk: &ChunkReport) -> String {
    let partition = chunk.partition.as_ref().map(|name| format!("partition {name}, ")).unwrap_or_default();
    let (after, before) = if chunk.includes_lower { ("", "before ") } else { ("after ", "") };
    let lower = chunk.lower_boundary.as_ref().map_or_else(|| "the start".into(), |bound| format!("{after}{bound}"));
    let upper = chunk.upper_boundary.as_ref().map_or_else(|| "the end".into(), |bound| format!("{before}{bound}"));
    format!("{partition}from {lower} to {upper}")
}

fn row(row: &RowReport) -> String {
    let value = |value: &Value| {
        value.as_str().map_or_else(|| "NULL".to_owned(), |text| format!("'{}'", shortened(text, MOST_VALUE_CHARS)))
    };
    let key: Vec<String> = row.key.iter().map(|(name, part)| format!("{name}={}", value(part))).collect();
    let columns = row
        .columns
        .iter()
        .map(|(name, sides)| format!("  {name}: {} -> {}", value(&sides["source"]), value(&sides["target"])));
    let copies = row.copies.map(|copies| format!("  ({copies} copies)")).unwrap_or_default();
    format!("{:<7} {}{copies}{}", row.kind.name(), key.join(" "), columns.collect::<String>())
}

pub fn shortened(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// No name or value gets to move the cursor or start a line of its own.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Aligned columns. A heading that starts with `>` is set to the right.
pub fn columns(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let heading_row = headings.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect();
    let rows: Vec<Vec<String>> =
        [heading_row].into_iter().chain(rows.map(|row| row.iter().map(|cell| printable(cell)).collect())).collect();
    let width = |cell: &String| unicode_width::UnicodeWidthStr::width(cell.as_str());
    let widths: Vec<usize> =
        (0..headings.len()).map(|at| rows.iter().map(|row| width(&row[at])).max().unwrap_or(0)).collect();
    let cell = |(at, cell): (usize, &String)| {
        let padding = " ".repeat(widths[at] - width(cell));
        if headings[at].starts_with('>') { padding + cell } else { format!("{cell}{padding}") }
    };
    rows.iter()
        .map(|row| row.iter().enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n")
        .collect()
}
