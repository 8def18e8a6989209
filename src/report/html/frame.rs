//! What both pages are made of.

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::report::model::{Report, Server};
use crate::report::text::printable;

/// With `script`, the page loads that file from its own server, and may ask that server.
pub fn document(title: &str, script: Option<&str>, body: &Markup) -> String {
    let allowed = if script.is_some() { "; script-src 'self'; connect-src 'self'" } else { "" };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content={ "default-src 'none'; style-src 'unsafe-inline'" (allowed) };
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "rowproof: " (title) }
                style { (PreEscaped(include_str!("style.css"))) }
                @if let Some(script) = script { script defer src=(script) {} }
            }
            body { (body) }
        }
    };
    page.into_string()
}

pub fn name(name: &str) -> Markup {
    html! { bdi { (printable(name)) } }
}

pub fn badge(verdict: &str) -> Markup {
    html! { span class={ "badge " (verdict) } { (verdict) } }
}

pub fn time(time: Timestamp) -> Markup {
    html! { time datetime=(time) { (time.strftime("%F %T UTC")) } }
}

/// Lines of a `dl`, on what was compared.
pub fn servers(report: &Report) -> Markup {
    let line = |side: &str, server: &Option<Server>| {
        html! { @if let Some(server) = server {
            dt { (side) }
            dd { (name(&server.url)) " " small { (server.product) " " (server.version) } }
        } }
    };
    html! {
        (line("Source", &report.source)) (line("Target", &report.target))
        @if let Some(limits) = report.limited_by() { dt { "Limited by" } dd { b { (name(&limits)) } } }
    }
}

/// What a verdict leaves open.
pub fn caveats(report: &Report) -> Markup {
    html! {
        @if !report.assumes.is_empty() {
            h2 { "What the verdict takes on trust" }
            ul { @for sentence in &report.assumes { li { (sentence) } } }
        }
        @if !report.not_compared.is_empty() {
            h2 { "What was not compared" }
            ul { @for entry in &report.not_compared { li {
                b { (entry.kind) } @if let Some(count) = entry.count { " (" (count) ")" } ": " (entry.reason)
                @if let Some(option) = &entry.option { ". " code.flag { (option) } " adds it" }
            } } }
        }
    }
}
