//! `kubectl exec`, `attach` and `port-forward`. The runtime speaks their protocols, and the agent relays the bytes.

use holdfast_model::Key;
use holdfast_node::cri;
use http::{Request, Response, StatusCode, Uri};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::upgrade;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tower::BoxError;

use super::{Body, Query, Refusal, Server, broken};
use crate::agent::probes::exchange;
use crate::host::Stream;

fn not_found(why: String) -> Refusal {
    (StatusCode::NOT_FOUND, why)
}

impl Server {
    /// Runs a command in a container, or else attaches to it.
    pub(super) async fn enter(
        &self,
        request: Request<Incoming>,
        pod: &Key,
        container: &str,
        is_exec: bool,
        query: &Query,
    ) -> Result<Response<Body>, Refusal> {
        let id = self.agent.lock().await.locate(pod, container, false).map_err(not_found)?.id;
        let [stdin, stdout, tty] = ["input", "output", "tty"].map(|own| query.is_set(own));
        // A terminal has only one output.
        let stderr = query.is_set("error") && !tty;
        let stream = match is_exec {
            true => Stream::Exec(cri::Exec {
                id,
                command: query.all("command").to_vec(),
                tty,
                stdin,
                stdout,
                stderr,
            }),
            false => Stream::Attach(cri::Attach { id, stdin, tty, stdout, stderr }),
        };
        relay(request, &self.host.open_stream(stream).await.map_err(broken)?).await.map_err(broken)
    }

    pub(super) async fn forward(
        &self,
        request: Request<Incoming>,
        pod: &Key,
        query: &Query,
    ) -> Result<Response<Body>, Refusal> {
        let id = self.agent.lock().await.sandbox(pod).map_err(not_found)?;
        // kubectl names its ports in the stream, but a plain WebSocket cannot.
        let parse = |list: &str| list.split(',').map(|own| own.parse::<u16>().ok().map(i32::from)).collect();
        let stream = Stream::PortForward(cri::PortForward {
            id,
            ports: query.value("port", parse)?.unwrap_or_default(),
        });
        relay(request, &self.host.open_stream(stream).await.map_err(broken)?).await.map_err(broken)
    }
}

async fn relay(mut request: Request<Incoming>, url: &str) -> Result<Response<Body>, BoxError> {
    let url: Uri = url.parse()?;
    let authority = url.authority().filter(|_| url.scheme_str() == Some("http"));
    let authority =
        authority.ok_or("the runtime serves its streams with TLS, which the agent does not implement")?;
    let mut onward = Request::builder().method(request.method()).uri(url.path()).body(String::new())?;
    onward.headers_mut().clone_from(request.headers());
    let stream = TcpStream::connect(authority.as_str()).await?;
    stream.set_nodelay(true)?;
    let mut response = exchange(stream, onward).await?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let (caller, runtime) = (upgrade::on(&mut request), upgrade::on(&mut response));
        tokio::spawn(async {
            let (caller, runtime) = tokio::try_join!(caller, runtime).ok()?;
            tokio::io::copy_bidirectional(&mut TokioIo::new(caller), &mut TokioIo::new(runtime)).await.ok()
        });
    }
    Ok(response.map(|body| body.map_err(BoxError::from).boxed_unsync()))
}
