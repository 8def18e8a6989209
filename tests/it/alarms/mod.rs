//! Healthy set-ups that look odd. Each must get a verdict, and a real difference beside the oddity must still be found.

mod locks;
mod mysql;
mod postgres;
