//! The report of `simulate` and `whatif`.

pub(crate) mod costs;
pub mod json;
pub(crate) mod runs;
pub mod text;
pub(crate) mod whatif;
