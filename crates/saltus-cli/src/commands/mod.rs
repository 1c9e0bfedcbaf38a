//! One module for each subcommand.

pub mod bench;
pub mod inspect;
pub mod run;
pub mod test;
