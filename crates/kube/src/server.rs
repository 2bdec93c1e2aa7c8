//! What the HTTP servers share.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use http::{Request, Response, StatusCode};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::Service;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;
use tower::BoxError;
use tracing::warn;

use crate::error::{Error, failed};

/// Longer than the API server keeps an idle connection, so that it never sends into one that is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn listen(address: SocketAddr) -> Result<TcpListener, Error> {
    TcpListener::bind(address).await.map_err(|error| failed(format!("listen on {address}"), error))
}

/// Retries until it succeeds, to outlast a shortage of file descriptors.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                stream.set_nodelay(true).ok();
                return stream;
            }
            Err(error) => warn!("cannot accept a connection: {error}"),
        }
        sleep(Duration::from_secs(1)).await;
    }
}

pub async fn serve_http<B: Body<Error: Into<BoxError>> + 'static>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    service: impl Service<Request<Incoming>, Response = Response<B>, Error = Infallible>,
) {
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    server.serve_connection(TokioIo::new(stream), service).with_upgrades().await.ok();
}

pub fn response<B>(status: StatusCode, content_type: &'static str, body: B) -> Response<B> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static(content_type));
    response
}
