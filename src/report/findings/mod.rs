//! What a person is told about a table that is not consistent, in the terminal and on both pages.

mod contrast;
mod lines;
mod patterns;
mod steps;
mod words;

pub use contrast::{Excerpt, contrast, visible};
pub use lines::{Line, line_diff};
pub use patterns::tally;
pub use steps::{Step, steps};
pub use words::{counted, explain, since, summary};
