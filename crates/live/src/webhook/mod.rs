//! One server for the admission webhooks on evictions and on new pods. Whatever goes wrong, it lets the
//! request through unchanged.

mod keyring;
mod registration;
mod review;
mod sizing;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use holdfast_kube::Error;
use holdfast_kube::server::{accept, listen, response, serve_http};
use holdfast_kube::tls::{FileCertificate, TlsFiles};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::service::service_fn;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

pub use self::registration::Route;
use self::registration::{Hook, Registrar};
pub(crate) use self::sizing::has_probe_mark;
use crate::message::{Mailbox, TaskContext};

/// The largest request that the API server itself takes.
const MAX_BODY: usize = 3 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Where the webhook server listens, and which webhooks it serves.
pub struct Endpoint {
    pub address: SocketAddr,
    pub tls: Tls,
    pub reviews_evictions: bool,
    pub sizes_pods: bool,
}

/// Where the webhook server's certificate comes from.
pub enum Tls {
    Files(TlsFiles),
    /// A self-signed certificate. holdfast then registers its webhooks itself.
    SelfMade(Route),
}

/// The state that all connections share.
struct ServerState {
    messages: Mailbox,
    reviews_evictions: bool,
    sizes_pods: bool,
    is_ready: AtomicBool,
}

/// Returns a readiness check once it is listening. It neither registers nor reports ready before `synced`
/// fires, so a process that refuses to start leaves nothing behind.
pub(crate) async fn serve(
    Endpoint { address, tls, reviews_evictions, sizes_pods }: Endpoint,
    TaskContext { client, messages, .. }: TaskContext,
    synced: oneshot::Receiver<()>,
) -> Result<impl Fn() -> bool, Error> {
    let hooks = [(Hook::Sizing, sizes_pods), (Hook::Evictions, reviews_evictions)];
    let hooks = hooks.into_iter().filter_map(|(hook, is_on)| is_on.then_some(hook)).collect();
    let (mut current_acceptor, registrar): (Box<dyn FnMut() -> TlsAcceptor + Send>, _) = match tls {
        Tls::Files(files) => {
            let mut certificate = FileCertificate::load(files)?;
            (Box::new(move || certificate.acceptor()), None)
        }
        Tls::SelfMade(route) => {
            let registrar = Registrar::new(route, hooks)?;
            let latest = registrar.acceptor.subscribe();
            (Box::new(move || latest.borrow().clone()), Some(registrar))
        }
    };
    let listener = listen(address).await?;
    let address = listener.local_addr()?;
    info!("the {} webhook listens on {address}", if reviews_evictions { "eviction" } else { "sizing" });
    let state = Arc::new(ServerState { messages, reviews_evictions, sizes_pods, is_ready: false.into() });
    let (opening, watched) = (state.clone(), state.clone());
    tokio::spawn(async move {
        let open = || opening.is_ready.store(true, Ordering::Relaxed);
        match (synced.await, registrar) {
            (Ok(()), Some(registrar)) => registrar.keep_registered(client, address.port(), open).await,
            (Ok(()), None) => open(),
            (Err(_), _) => {}
        }
    });
    tokio::spawn(async move {
        loop {
            let stream = accept(&listener).await;
            tokio::spawn(handle_connection(stream, current_acceptor(), state.clone()));
        }
    });
    Ok(move || watched.is_ready.load(Ordering::Relaxed))
}

async fn handle_connection(stream: TcpStream, acceptor: TlsAcceptor, state: Arc<ServerState>) {
    let stream = match timeout(READ_TIMEOUT, acceptor.accept(stream)).await {
        Ok(Ok(stream)) => stream,
        // An API server that does not trust us says so only in its own log, and lets the request through.
        Ok(Err(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
            return warn!("a caller of the webhook failed the TLS handshake: {error}");
        }
        _ => return,
    };
    let service = service_fn(|request| async { Ok::<_, Infallible>(respond(request, &state).await) });
    serve_http(stream, service).await;
}

async fn respond(request: Request<Incoming>, state: &ServerState) -> Response<String> {
    let plain = |status, text: &str| response(status, "text/plain", format!("{text}\n"));
    if request.method() == http::Method::GET && request.uri().path() == "/readyz" {
        if state.is_ready.load(Ordering::Relaxed) {
            return plain(StatusCode::OK, "ready");
        }
        return plain(StatusCode::SERVICE_UNAVAILABLE, "starting");
    }
    let body = timeout(READ_TIMEOUT, Limited::new(request.into_body(), MAX_BODY).collect()).await;
    let outcome = match body {
        Ok(Ok(body)) => review::answer(&body.to_bytes(), state).await.map_err(|error| error.to_string()),
        Ok(Err(error)) => Err(error.to_string()),
        Err(late) => Err(late.to_string()),
    };
    match outcome {
        Ok(answer) => response(StatusCode::OK, "application/json", answer.to_string()),
        Err(problem) => plain(StatusCode::BAD_REQUEST, &format!("expected an AdmissionReview: {problem}")),
    }
}
