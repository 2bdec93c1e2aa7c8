//! holdfast against a real API server: the loops, the webhooks and the ledger's recorder.
//!
//! Internal to holdfast, with no stable interface. It delivers inputs and sends requests. It has no policy of its
//! own, and retries no write.

mod audit;
mod cloud;
mod conflicts;
mod driver;
mod error;
mod leases;
mod message;
mod metrics;
mod objects;
mod pause;
mod prometheus;
mod queries;
mod recorder;
mod snapshot;
mod usage;
mod webhook;
mod why;
mod write;

pub use crate::driver::{Mode, Options, Work, run};
pub use crate::error::Error;
pub use crate::pause::set_paused;
pub use crate::recorder::Recording;
pub use crate::snapshot::snapshot;
pub use crate::webhook::{Endpoint, Route, Tls};
pub use crate::why::{ClusterObjects, ask_ledger, list_for_question};
