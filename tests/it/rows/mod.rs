//! Row-level results, the independent check and repairs.
