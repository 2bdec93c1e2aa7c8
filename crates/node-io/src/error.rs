//! The error type of this crate.

use std::io;
use std::path::{Path, PathBuf};

/// Why the guard or the agent could not start, or could not read or change its node.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kube(#[from] holdfast_kube::Error),
    #[error("cannot start")]
    Start(#[from] io::Error),
    #[error("cannot {0}: {1}")]
    Failed(String, String),
    #[error(
        "this node does not run systemd: there is no {}. In a container, use hostPID and --host-root /proc/1/root",
        .0.display()
    )]
    NoSystemd(PathBuf),
    #[error("this node uses cgroup v1 at {}, and holdfast needs cgroup v2", .0.display())]
    CgroupV1(PathBuf),
    #[error("no cgroup v2 hierarchy is mounted at {}", .0.display())]
    NoCgroups(PathBuf),
    #[error(
        "the runtime's endpoint is {0}, and must be a socket such as unix:///run/containerd/containerd.sock"
    )]
    Endpoint(String),
    #[error("cannot {0} {path}: {2}", path = .1.display())]
    File(&'static str, PathBuf, io::Error),
    #[error("cannot use the container runtime at {0}")]
    Runtime(String),
    /// Why the agent does not run on this node.
    #[error("{0}")]
    Unfit(String),
}

/// For `map_err`.
pub(crate) fn cannot(verb: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::File(verb, path.to_owned(), error)
}

/// A file that has gone in the meantime is no error. A cgroup's then gives ENODEV.
pub(crate) fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    let is_gone = |error: &io::Error| {
        error.kind() == io::ErrorKind::NotFound || error.raw_os_error() == Some(nix::libc::ENODEV)
    };
    outcome.map(Some).or_else(|error| if is_gone(&error) { Ok(None) } else { Err(error) })
}
