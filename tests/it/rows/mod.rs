//! Row-level results, the independent check and repairs.

mod cases;
mod damage;
mod independent;
mod repair;
mod structure;
