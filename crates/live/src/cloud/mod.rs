//! Reads snapshots of the cloud, and sends the autoscaler's calls to it.

mod caller;
mod poller;

pub(crate) use self::caller::CloudCaller;
pub(crate) use self::poller::{SnapshotLogger, SnapshotRequests, start_polling};
