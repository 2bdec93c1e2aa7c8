//! Errors of setting up, and helpers that read the errors of API requests.

use std::fmt::Display;

use holdfast_model::text::{printable, root_cause};
use http::StatusCode;

/// Why a client or a server could not be set up.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the kubeconfig")]
    Kubeconfig(#[from] kube::config::KubeconfigError),
    #[error("found no kubeconfig, and not running in a cluster")]
    NoCluster(#[from] kube::config::InferConfigError),
    #[error("cannot set up a client for the API server")]
    Client(#[from] kube::Error),
    #[error("cannot start")]
    Start(#[from] std::io::Error),
    #[error("cannot {0}: {1}")]
    Failed(String, String),
}

/// Reads "cannot `what`: `cause`".
pub fn failed(what: impl Display, cause: impl Display) -> Error {
    Error::Failed(what.to_string(), cause.to_string())
}

/// One printable line: the API server's message, or else the root cause.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => printable(status.message.trim_end()),
        _ => printable(root_cause(error)),
    }
}

/// `None` if the API server did not answer.
pub fn status_of(error: &kube::Error) -> Option<StatusCode> {
    if let kube::Error::Api(status) = error { StatusCode::from_u16(status.code).ok() } else { None }
}
