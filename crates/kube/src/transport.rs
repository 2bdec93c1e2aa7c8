//! The connections to the API server.
//!
//! kube-rs's client speaks HTTP/1.1, which takes a connection and a TLS handshake for each watch and each
//! write in flight. This one offers HTTP/2 as well, as kubectl does.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request, Response};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use tokio::sync::OnceCell;
use tower::{BoxError, ServiceBuilder};

/// All requests share a connection, so a dead one must be noticed: it is probed after this much silence,
/// and dropped after as much again.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// A connection pool that sends its first request alone.
struct Pool {
    client: legacy::Client<HttpsConnector<HttpConnector>, Body>,
    has_connected: OnceCell<()>,
}

impl Pool {
    fn new(connector: HttpsConnector<HttpConnector>) -> Self {
        let client = legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http2_keep_alive_interval(KEEP_ALIVE)
            .http2_keep_alive_timeout(KEEP_ALIVE)
            .build(connector);
        Self { client, has_connected: OnceCell::new() }
    }

    /// The first request goes alone. Until HTTP/2 is agreed on, each would open a connection of its own.
    async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, legacy::Error> {
        let (mut response, mut answered) = (self.client.request(request), None);
        self.has_connected.get_or_init(|| async { answered = Some((&mut response).await) }).await;
        match answered {
            Some(answer) => answer,
            None => response.await,
        }
    }
}

pub(crate) fn client(mut config: Config) -> kube::Result<Client> {
    // Callers decide whether to retry.
    config.default_retry = false;
    if config.proxy_url.is_some() {
        return Client::try_from(config);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    let mut tls =
        HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = name.try_into().map_err(|error| kube::Error::Service(Box::new(error)))?;
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let connector = tls.enable_all_versions().wrap_connector(tcp);
    // The server allows 100 streams on a connection, and a long list must hold up no write.
    let pools = Arc::new([(); 2].map(|()| Pool::new(connector.clone())));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service_fn(move |request: Request<Body>| {
            let pools = pools.clone();
            async move { pools[usize::from(request.method() != Method::GET)].send(request).await }
        });
    Ok(Client::new(service, config.default_namespace))
}
