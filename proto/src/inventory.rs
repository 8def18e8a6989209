//! What becomes of each kind of thing that a server's catalog holds.

use serde::{Deserialize, Serialize};

use crate::TableName;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Rows,
    /// Between two servers of one engine, unless `--no-structure` is given.
    Structure,
    Cutover,
    /// With the reason.
    Never(&'static str),
}

/// One line of an engine's inventory.
#[derive(Clone, Copy, Debug)]
pub struct Item {
    pub kind: &'static str,
    pub treatment: Treatment,
    /// What of it counts, for the manual.
    pub about: &'static str,
    /// The names under which the server lists it, between spaces.
    pub catalogs: &'static str,
    /// The engine's own way to find its instances. Empty where there is nothing to count.
    pub query: &'static str,
}

/// How many of a kind there are in one place.
#[derive(Clone, Debug)]
pub struct Tally {
    pub item: &'static Item,
    /// With no table, a database; with neither, the server.
    pub place: TableName,
    /// `None` if the account may not count them.
    pub count: Option<u64>,
}

/// A kind of thing in the selection that a run left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct NotCompared {
    pub kind: String,
    /// On the source. `None` if the account may not count them.
    pub count: Option<u64>,
    /// What would add them, if anything does.
    pub option: Option<String>,
    pub reason: String,
}

impl Tally {
    pub fn uncounted(item: &'static Item) -> Self {
        Self { item, place: TableName::default(), count: None }
    }
}
