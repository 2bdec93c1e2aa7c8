//! The objects and measurements of vertical autoscaling.

mod autoscaler;
mod checkpoint;
mod usage;

pub use autoscaler::*;
pub use checkpoint::*;
pub use usage::*;
