//! Serves metrics to Prometheus, and the kubelet's probes.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use http::{Response, StatusCode};
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tracing::info;

use crate::error::Error;
use crate::server::{accept, listen, response, serve_http};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub type Gauge = prometheus_client::metrics::gauge::Gauge<f64, AtomicU64>;

/// Declares each metric once: its field, which is its name, its type and its help.
#[macro_export]
macro_rules! metrics {
    (@initial) => { Default::default() };
    (@initial $initial:expr) => { $initial };
    ($($name:ident: $type:ty = $help:literal $(from $initial:expr)?,)*) => {
        pub(crate) struct Metrics { $($name: $type),* }

        impl Default for Metrics {
            fn default() -> Self {
                Self { $($name: $crate::metrics!(@initial $($initial)?)),* }
            }
        }

        impl Metrics {
            pub(crate) fn register(&self, mut registry: Registry) -> Registry {
                $(registry.register(stringify!($name), $help, self.$name.clone());)*
                registry
            }
        }
    };
}

/// What the liveness and readiness probes report.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Stuck,
    Unready,
    Ready,
}

/// Returns once it is listening. `check` is called for each request, and may bring the metrics up to date.
pub async fn serve<F: Future<Output = Health> + Send>(
    address: SocketAddr,
    registry: Registry,
    check: impl Fn() -> F + Send + Sync + 'static,
) -> Result<(), Error> {
    let (listener, shared) = (listen(address).await?, Arc::new((registry, check)));
    info!("metrics are at http://{}/metrics", listener.local_addr()?);
    tokio::spawn(async move {
        loop {
            let (stream, shared) = (accept(&listener).await, shared.clone());
            let service = hyper::service::service_fn(move |request| {
                let (path, shared) = (request.uri().path().to_owned(), shared.clone());
                async move { Ok::<_, Infallible>(respond(&path, shared.1().await, &shared.0)) }
            });
            tokio::spawn(serve_http(stream, service));
        }
    });
    Ok(())
}

fn respond(path: &str, health: Health, registry: &Registry) -> Response<String> {
    let plain = |status, text: &str| response(status, "text/plain", format!("{text}\n"));
    let (mut text, ok, unavailable) = (String::new(), StatusCode::OK, StatusCode::SERVICE_UNAVAILABLE);
    match (path, health) {
        // Stale metrics would look like a quiet cluster, so they are not served either.
        ("/healthz" | "/readyz" | "/metrics", Health::Stuck) => plain(unavailable, "stuck"),
        ("/readyz", Health::Unready) => plain(unavailable, "the cluster is not in view"),
        ("/healthz" | "/readyz", _) => plain(ok, "ok"),
        ("/metrics", _) if encode(&mut text, registry).is_ok() => response(ok, OPEN_METRICS, text),
        _ => plain(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
    }
}
