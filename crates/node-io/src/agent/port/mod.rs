//! The kubelet's port: logs, exec, attach, port-forward and resource metrics.
//!
//! A caller needs a client certificate, and the API server's word that its subject may do this on this node.

mod callers;
mod credentials;
mod logs;
mod metrics;
mod streams;

use std::convert::Infallible;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use holdfast_kube::Access;
use holdfast_kube::server::{accept, response, serve_http};
use holdfast_model::{Key, Map};
use holdfast_node::agent::Agent;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Bytes, Incoming};
use kube::Client;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;
use tower::BoxError;
use tracing::warn;

use self::callers::{Authorizer, Caller};
use crate::error::Error;
use crate::host::Host;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A bound, so that callers without a certificate cannot use up the agent's files.
const MAX_HANDSHAKES: usize = 256;

/// The address and the TLS files of the kubelet's port.
pub struct Port {
    pub address: IpAddr,
    /// A certificate and its key. Without them the agent signs its own.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Without it, the authority of the kubeconfig.
    pub client_authority: Option<PathBuf>,
}

type Body = UnsyncBoxBody<Bytes, BoxError>;
type HttpError = (StatusCode, String);
type Answer = Result<Response<Body>, HttpError>;

/// Answers requests on the kubelet's port.
pub(super) struct Server {
    host: Arc<Host>,
    agent: Arc<Mutex<Agent>>,
    authorizer: Authorizer,
}

/// The query of a request, with the values of each parameter.
struct Query(Map<String, Vec<String>>);

impl Query {
    fn of<B>(request: &Request<B>) -> Self {
        let mut all = Map::<String, Vec<String>>::default();
        for (name, value) in form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()) {
            all.entry(name.into()).or_default().push(value.into());
        }
        Self(all)
    }

    fn all(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    fn is_set(&self, name: &str) -> bool {
        self.all(name).first().is_some_and(|value| value == "1" || value == "true")
    }

    fn value<T>(&self, name: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, HttpError> {
        let invalid = |text: &str| (StatusCode::BAD_REQUEST, format!("{name} cannot be {text:?}"));
        self.all(name).first().map(|text| parse(text).ok_or_else(|| invalid(text))).transpose()
    }
}

fn text(status: StatusCode, text: String) -> Response<Body> {
    response(status, "text/plain; charset=utf-8", text.map_err(BoxError::from).boxed_unsync())
}

fn internal_error(why: impl ToString) -> HttpError {
    (StatusCode::INTERNAL_SERVER_ERROR, why.to_string())
}

impl Server {
    pub(super) fn new(client: Client, host: Arc<Host>, agent: Arc<Mutex<Agent>>) -> Arc<Self> {
        Arc::new(Self {
            authorizer: Authorizer::new(client, host.node.options.node_name.clone()),
            host,
            agent,
        })
    }

    /// Starts to serve in the background.
    pub(super) async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        port: Port,
        access: &Access,
    ) -> Result<(), Error> {
        let Some(mut credentials) = credentials::load(port, &access.config().await?, &self.host.node)? else {
            warn!(
                "logs and exec are not served: the kubeconfig names no authority, so give --client-ca-file"
            );
            // The port stays taken, which keeps a second agent out.
            tokio::spawn(async move {
                loop {
                    accept(&listener).await;
                }
            });
            return Ok(());
        };

        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        tokio::spawn(async move {
            while let Ok(turn) = handshakes.clone().acquire_owned().await {
                let stream = accept(&listener).await;
                let (handshake, server) = (credentials.acceptor().accept(stream), self.clone());
                tokio::spawn(async move {
                    let stream = timeout(HANDSHAKE_TIMEOUT, handshake).await.ok()?.ok()?;
                    drop(turn);
                    let caller = Arc::new(Caller::of(stream.get_ref().1.peer_certificates()?.first()?)?);
                    let service = hyper::service::service_fn(move |request| {
                        let (server, caller) = (server.clone(), caller.clone());
                        async move {
                            let answer = server.answer(&caller, request).await;
                            Ok::<_, Infallible>(answer.unwrap_or_else(|(status, why)| text(status, why)))
                        }
                    });
                    serve_http(stream, service).await;
                    Some(())
                });
            }
        });
        Ok(())
    }
    async fn answer(&self, caller: &Caller, request: Request<Incoming>) -> Answer {
        let (path, query) = (request.uri().path().to_owned(), Query::of(&request));
        let parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
        // A WebSocket begins with a GET, which must not be enough to run a command.
        let (verb, subresource) = match parts[..] {
            ["metrics", ..] => ("get", "metrics"),
            ["containerLogs" | "healthz", ..] => ("get", "proxy"),
            _ => ("create", "proxy"),
        };
        self.authorizer.check(caller, verb, subresource).await?;
        let not_found = |why| (StatusCode::NOT_FOUND, why);
        match parts[..] {
            ["healthz"] => Ok(text(StatusCode::OK, "ok".to_owned())),
            ["metrics", "resource"] => Ok(text(StatusCode::OK, self.metrics().await)),
            ["containerLogs", namespace, pod, container] => {
                self.logs(Key::new(namespace, pod), container, &query).await
            }
            [kind @ ("exec" | "attach"), namespace, pod, container] => {
                let run = self.agent.lock().await.locate(&Key::new(namespace, pod), container, false);
                let id = run.map_err(not_found)?.id;
                self.relay(request, if kind == "exec" { query.exec(id) } else { query.attach(id) }).await
            }
            ["portForward", namespace, pod] => {
                let id = self.agent.lock().await.sandbox(&Key::new(namespace, pod)).map_err(not_found)?;
                self.relay(request, query.port_forward(id)?).await
            }
            _ => Err(not_found("holdfast's node agent does not serve this path".to_owned())),
        }
    }
}
