//! The validating admission webhook on evictions. Whatever goes wrong, it lets the eviction through.

mod review;
mod tls;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::Sender;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

pub(crate) use self::review::Review;
use self::tls::Credentials;
use crate::Error;
use crate::driver::Message;

/// The largest request that the API server itself takes.
const LARGEST_BODY: usize = 3 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API server keeps an idle connection, so that it never sends into one that is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Endpoint {
    pub address: SocketAddr,
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// With it, only callers with a certificate from this authority are served.
    pub client_authority: Option<PathBuf>,
}

/// Returns once it is listening.
pub(crate) async fn serve(endpoint: Endpoint, messages: Sender<Message>) -> Result<(), Error> {
    let address = endpoint.address;
    let mut credentials = Credentials::load(endpoint)?;
    let listener = TcpListener::bind(address)
        .await
        .map_err(|error| Error::Failed(format!("listen on {address}"), error.to_string()))?;
    info!("the eviction webhook listens on {}", listener.local_addr()?);
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    drop(tokio::spawn(converse(stream, credentials.acceptor(), messages.clone())))
                }
                Err(error) => {
                    warn!("the webhook cannot accept a connection: {error}");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    });
    Ok(())
}

async fn converse(stream: TcpStream, acceptor: TlsAcceptor, messages: Sender<Message>) {
    stream.set_nodelay(true).ok();
    let stream = match timeout(READ_TIMEOUT, acceptor.accept(stream)).await {
        Ok(Ok(stream)) => stream,
        // An API server that does not trust us says so only in its own log, and lets the eviction through.
        Ok(Err(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
            return warn!("a caller of the webhook failed the TLS handshake: {error}");
        }
        _ => return,
    };
    let service = service_fn(|request| async { Ok::<_, Infallible>(respond(request, &messages).await) });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    server.serve_connection(TokioIo::new(stream), service).await.ok();
}

async fn respond(request: Request<Incoming>, messages: &Sender<Message>) -> Response<String> {
    let body = timeout(READ_TIMEOUT, Limited::new(request.into_body(), LARGEST_BODY).collect()).await;
    let outcome = match body {
        Ok(Ok(body)) => review::answer(&body.to_bytes(), messages).await.map_err(|error| error.to_string()),
        Ok(Err(error)) => Err(error.to_string()),
        Err(late) => Err(late.to_string()),
    };
    let (status, content_type, body) = match outcome {
        Ok(answer) => (StatusCode::OK, "application/json", answer.to_string()),
        Err(problem) => {
            (StatusCode::BAD_REQUEST, "text/plain", format!("expected an AdmissionReview: {problem}\n"))
        }
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static(content_type));
    response
}
