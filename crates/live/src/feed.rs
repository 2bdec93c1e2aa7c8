//! The collections that are listed and watched, and what their items become.

use std::fmt;
use std::time::Duration;

use holdfast_ledger::Notice;
use holdfast_manifest::{collection_path, from_api};
use holdfast_model::text::printable;
use holdfast_model::{Kind, Object, well_known};
use http::StatusCode;
use kube::Client;
use kube::core::params::ListParams;
use serde::Deserialize;
use tokio::time::timeout;
use tracing::warn;

use crate::slim::{Metadata, Slim};
use crate::{describe, status_of};

const PAGE_SIZE: u32 = 500;
pub(crate) const PAGE_TIMEOUT: Duration = Duration::from_secs(70);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Feed {
    Objects(Kind),
    /// The Events with this reason. A field selector takes only one.
    Events(&'static str),
}

#[derive(Deserialize)]
struct Page {
    metadata: Metadata,
    items: Option<Vec<Slim>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Break {
    #[error("{}", describe(.0))]
    Request(#[from] kube::Error),
    #[error("{0}")]
    Malformed(#[from] kube::core::request::Error),
    #[error("the connection broke: {0}")]
    Connection(#[from] std::io::Error),
    #[error("no answer in time")]
    Silence(#[from] tokio::time::error::Elapsed),
    #[error("the answer is not what the API sends: {0}")]
    Unreadable(#[from] serde_json::Error),
    #[error("{0}")]
    Told(String),
}

impl Break {
    pub(crate) fn status(&self) -> Option<StatusCode> {
        if let Self::Request(error) = self { status_of(error) } else { None }
    }
}

impl Feed {
    /// In one namespace or, with `""`, in all.
    pub(crate) fn requests(self, namespace: &str) -> kube::core::Request {
        kube::core::Request::new(match self {
            Self::Objects(Kind::Lease) => collection_path(Kind::Lease, well_known::NODE_LEASE_NAMESPACE),
            Self::Objects(kind) => collection_path(kind, if kind.is_namespaced() { namespace } else { "" }),
            Self::Events(_) => "/api/v1/events".to_owned(),
        })
    }

    pub(crate) fn field_selector(self) -> Option<String> {
        if let Self::Events(reason) = self { Some(format!("reason={reason}")) } else { None }
    }
}

impl fmt::Display for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Objects(kind) => f.write_str(kind.plural()),
            Self::Events(reason) => write!(f, "{reason} events"),
        }
    }
}

/// Lists in pages, and converts each as it comes. Returns the version to watch from too.
pub(crate) async fn list<T>(
    client: &Client,
    requests: &kube::core::Request,
    field_selector: Option<String>,
    convert: impl Fn(Slim) -> T,
) -> Result<(Vec<T>, String), Break> {
    let mut all = Vec::new();
    let mut params = ListParams { field_selector, ..ListParams::default().limit(PAGE_SIZE) };
    loop {
        let text = timeout(PAGE_TIMEOUT, client.request_text(requests.list(&params)?)).await??;
        let Page { metadata, items } = serde_json::from_str(&text)?;
        all.extend(items.into_iter().flatten().map(&convert));
        params.continue_token = metadata.text("continue");
        if params.continue_token.is_none() {
            let version =
                metadata.text("resourceVersion").ok_or(Break::Told("the list has no version".to_owned()))?;
            return Ok((all, version));
        }
    }
}

pub(crate) fn to_object(kind: Kind, item: Slim) -> Object {
    let (object, problem) = from_api(kind, &item.into_value());
    if let Some(problem) = problem {
        warn!("{}", printable(format_args!("{kind} {} is not wholly understood: {problem}", object.key())));
    }
    object
}

pub(crate) fn to_notice(item: Slim) -> Option<Notice> {
    Notice::from_event(&item.into_value())
}
