//! Records what terminated each pod and node. The [`Witness`] works that out from watches and Events, and the
//! [`Ledger`] stores it.
//!
//! Internal to holdfast, with no stable interface. It does not know how decisions are made, and no
//! decision depends on it.

mod callers;
mod entry;
mod excerpt;
pub mod logs;
mod names;
mod programs;
mod question;
mod storage;
mod tally;
mod termination;
mod witness;

pub use entry::{BlindSpot, Entry, InventoryEntry, LedgerMetadata, Record};
pub use excerpt::{Excerpt, Query};
pub use programs::KARPENTER;
pub use question::{Question, Target};
pub use storage::{Error, Ledger, Retention};
pub use tally::{Class, Tally};
pub use termination::{MachineTermination, NodeTermination};
pub use witness::{Hindsight, Listing, OtherCluster, Witness, cluster_id};

/// Hardly any pod has a longer grace period.
const LONGEST_GRACE: std::time::Duration = std::time::Duration::from_secs(3600);
