//! The report as one HTML file with no script, and the live page. The templates escape every name and value.

mod finding;
mod frame;
mod live;
mod report;

pub use live::{Live, live_page};
pub use report::page;
