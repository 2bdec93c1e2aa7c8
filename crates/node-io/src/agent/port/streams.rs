//! `kubectl exec`, `attach` and `port-forward`. The runtime speaks their protocols, and the agent relays the bytes.

use holdfast_node::cri;
use http::{Request, Response, StatusCode, Uri};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::upgrade;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tower::BoxError;

use super::{Answer, Body, HttpError, Query, Server, internal_error};
use crate::agent::probes::exchange;
use crate::host::Stream;

impl Query {
    /// Whether stdin, stdout, stderr and a terminal are wanted. A terminal has only one output.
    fn streams(&self) -> [bool; 4] {
        let tty = self.is_set("tty");
        [self.is_set("input"), self.is_set("output"), self.is_set("error") && !tty, tty]
    }

    pub(super) fn exec(&self, id: String) -> Stream {
        let [stdin, stdout, stderr, tty] = self.streams();
        Stream::Exec(cri::Exec { id, command: self.all("command").to_vec(), tty, stdin, stdout, stderr })
    }

    pub(super) fn attach(&self, id: String) -> Stream {
        let [stdin, stdout, stderr, tty] = self.streams();
        Stream::Attach(cri::Attach { id, stdin, tty, stdout, stderr })
    }

    pub(super) fn port_forward(&self, id: String) -> Result<Stream, HttpError> {
        // kubectl names its ports in the stream, but a plain WebSocket cannot.
        let parse = |all: &str| all.split(',').map(|port| port.parse::<u16>().ok().map(i32::from)).collect();
        let ports = self.value("port", parse)?.unwrap_or_default();
        Ok(Stream::PortForward(cri::PortForward { id, ports }))
    }
}

impl Server {
    pub(super) async fn relay(&self, request: Request<Incoming>, stream: Stream) -> Answer {
        let url = self.host.open_stream(stream).await.map_err(internal_error)?;
        proxy(request, &url).await.map_err(internal_error)
    }
}

async fn proxy(mut request: Request<Incoming>, url: &str) -> Result<Response<Body>, BoxError> {
    let url: Uri = url.parse()?;
    let (Some(authority), Some("http")) = (url.authority(), url.scheme_str()) else {
        return Err("the runtime serves its streams with TLS, which the agent does not implement".into());
    };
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
