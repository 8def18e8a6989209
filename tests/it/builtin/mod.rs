//! The built-in check beside live replication.
