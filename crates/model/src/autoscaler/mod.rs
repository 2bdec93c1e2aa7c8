//! What the cluster autoscaler reads from the API and keeps there.

mod hints;
mod journal;
mod note;
mod standing;
mod status;

pub use hints::*;
pub use journal::*;
pub use note::*;
pub use standing::*;
pub use status::*;
