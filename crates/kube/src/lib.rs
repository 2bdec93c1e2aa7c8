//! What any Kubernetes component needs: a client, lists and watches, API calls, Events, the clock, signals,
//! and servers for HTTP, TLS and metrics.
//!
//! Internal to holdfast, with no stable interface. It does not depend on the ledger, the loops or the node.

mod access;
pub mod call;
pub mod clock;
mod error;
pub mod events;
pub mod exporter;
pub mod list;
pub mod runtime;
pub mod server;
pub mod signals;
pub mod tls;
mod transport;
pub mod watch;

pub use crate::access::Access;
pub use crate::error::{Error, describe, failed, status_of};
