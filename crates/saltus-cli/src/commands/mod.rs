//! One module for each subcommand.

pub mod bench;
#[cfg(feature = "pictures")]
pub mod detect;
pub mod inspect;
pub mod run;
pub mod test;
