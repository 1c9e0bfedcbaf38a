//! Symbolic sizes, and what is known of a value before it is computed.

mod dim;
mod fact;
mod rules;

pub use dim::{Dim, Symbol};
pub use fact::{Fact, Facts, Kind, Shape};
pub use rules::{Dimensions, broadcast, resolve_axes, resolve_axis, unify};
