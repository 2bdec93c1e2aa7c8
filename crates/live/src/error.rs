//! The error type of this crate.

use std::path::PathBuf;

use holdfast_model::Kind;

pub(crate) const HOW_TO_INSTALL: &str = "install it with `holdfast crds | kubectl apply -f -`";
const HOW_TO_INSTALL_VERTICAL: &str = "install it with `holdfast crds --vpa | kubectl apply -f -`";

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a command could not start or continue against a real cluster.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kube(#[from] holdfast_kube::Error),
    #[error(transparent)]
    Cloud(#[from] holdfast_cloud::Error),
    #[error("cannot start")]
    Start(#[from] std::io::Error),
    #[error("the cluster has no definition of DisruptionLimit; {HOW_TO_INSTALL}")]
    NoDefinition,
    #[error(
        "an enforcing webhook waits on the DisruptionLimit, which cannot be read. If the cluster has no definition \
         of it, {HOW_TO_INSTALL}; otherwise allow holdfast to use disruptionlimits.holdfast.dev"
    )]
    NoLimit,
    #[error(
        "the vpa loop needs {plural}, which cannot be read. If the cluster has no definition of {0}, {advice}; \
         otherwise allow holdfast to list and watch them",
        plural = .0.plural(),
        advice = if *.0 == Kind::DisruptionLimit { HOW_TO_INSTALL } else { HOW_TO_INSTALL_VERTICAL }
    )]
    VerticalLacks(Kind),
    #[error("{0}")]
    Conflict(holdfast_input::ConflictingController),
    #[error("cannot use the ledger {}", .0.display())]
    Ledger(PathBuf, #[source] Box<dyn std::error::Error + Send + Sync>),
}
