//! Options, the run store and reports.
