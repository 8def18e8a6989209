//! The sidecar, its gate and its metrics.
