//! What the two logs hold from before this session: which rows have changed since an earlier run, and which write
//! explains a difference.

mod anchor;
pub mod causes;
mod changes;
pub mod idle;
pub mod resume;
pub mod since;
pub(crate) mod walk;

pub use anchor::{Anchor, Baseline, Finding, Known};
