//! Serves metrics to Prometheus.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use http::{Response, StatusCode};
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tracing::info;

use crate::Error;
use crate::server::{accept, converse, listen, response};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Returns once it is listening.
pub(crate) async fn serve(address: SocketAddr, registry: Registry) -> Result<(), Error> {
    let (listener, registry) = (listen(address).await?, Arc::new(registry));
    info!("metrics are at http://{}/metrics", listener.local_addr()?);
    tokio::spawn(async move {
        loop {
            let (stream, registry) = (accept(&listener).await, registry.clone());
            let service = hyper::service::service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(respond(request.uri().path(), &registry)))
            });
            tokio::spawn(converse(stream, service));
        }
    });
    Ok(())
}

fn respond(path: &str, registry: &Registry) -> Response<String> {
    let mut text = String::new();
    match path {
        "/metrics" if encode(&mut text, registry).is_ok() => response(StatusCode::OK, OPEN_METRICS, text),
        _ => response(StatusCode::NOT_FOUND, "text/plain", "try /metrics\n".to_owned()),
    }
}
