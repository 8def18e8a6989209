//! Each option is a flag, a variable and a key of the config file.

mod command;
mod filters;
mod gather;
mod settings;
mod table;
mod values;

pub use command::{advertised_command, command, flags};
pub use gather::{Options, Stored, redact_stored, remove_shortcuts};
pub use values::{duration, number, one_of, without_passwords};
