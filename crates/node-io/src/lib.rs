//! All I/O of the node guard and the node agent: the machine, its container runtime and the API server.
//!
//! Internal to holdfast, with no stable interface. It reads and carries out, and has no policy.

#![cfg(target_os = "linux")]

pub mod agent;
mod error;
pub mod guard;
pub mod host;

use tokio::runtime::Builder;

pub use self::error::Error;

fn block_on<T>(runtime: &mut Builder, job: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    holdfast_kube::runtime::block_on(runtime, job)
}
