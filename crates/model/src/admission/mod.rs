//! What the API server holds a pod's size against. The simulator enforces it, and the loops foresee it.

pub mod limit_range;
pub mod quota;
