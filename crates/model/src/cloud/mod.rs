//! The cloud, as every provider shows it: what it has, what it did, and what it can be asked.

mod call;
mod departure;
mod group;

pub use call::*;
pub use departure::*;
pub use group::*;
