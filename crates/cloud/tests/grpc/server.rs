//! A provider on loopback that gives set answers. Messages are spelled by field number, as in the `.proto`.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use prost::bytes::Bytes;
use prost::encoding;
use tonic::body::Body;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Server, ServerTlsConfig};
use tonic::{Code, Status};

const SERVICE: &str = "/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/";

pub(crate) type Fields = Vec<u8>;

pub(crate) fn text(number: u32, text: &str) -> Fields {
    message(number, &[text.into()])
}

pub(crate) fn message(number: u32, fields: &[Fields]) -> Fields {
    let mut bytes = Vec::new();
    encoding::bytes::encode(number, &fields.concat(), &mut bytes);
    bytes
}

pub(crate) fn int(number: u32, value: i64) -> Fields {
    let mut bytes = Vec::new();
    encoding::int64::encode(number, &value, &mut bytes);
    bytes
}

pub(crate) fn double(number: u32, value: f64) -> Fields {
    let mut bytes = Vec::new();
    encoding::double::encode(number, &value, &mut bytes);
    bytes
}

#[derive(Clone)]
pub(crate) enum Answer {
    With(Fields),
    Error(Code, &'static str),
    Never,
}

#[derive(Default)]
struct State {
    answers: BTreeMap<String, Answer>,
    requests: Vec<(String, Fields)>,
}

/// A method without an answer is unimplemented.
#[derive(Clone)]
pub(crate) struct Provider {
    pub(crate) address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Provider {
    pub(crate) fn start(tls: Option<ServerTlsConfig>) -> Self {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let provider = Self { address: incoming.local_addr().unwrap(), state: Arc::default() };
        let server = tls.map_or_else(Server::builder, |tls| Server::builder().tls_config(tls).unwrap());
        let own = provider.clone();
        let service = tower::service_fn(move |request| own.clone().respond(request));
        tokio::spawn(async move { server.serve_with_incoming(service, incoming).await });
        provider
    }

    pub(crate) fn set(&self, method: &str, answer: Answer) {
        self.state.lock().unwrap().answers.insert(method.to_owned(), answer);
    }

    pub(crate) fn answer(&self, method: &str, fields: &[Fields]) {
        self.set(method, Answer::With(fields.concat()));
    }

    pub(crate) fn requests(&self, method: &str) -> Vec<Fields> {
        let state = self.state.lock().unwrap();
        state.requests.iter().filter(|(own, _)| own == method).map(|(_, fields)| fields.clone()).collect()
    }

    async fn respond(self, request: Request<Body>) -> Result<Response<Body>, Infallible> {
        let method = request.uri().path().strip_prefix(SERVICE).unwrap().to_owned();
        // A flag and the length come before each message.
        let fields = request.into_body().collect().await.unwrap().to_bytes()[5..].to_vec();
        let answer = self.state.lock().unwrap().answers.get(&method).cloned();
        self.state.lock().unwrap().requests.push((method, fields));
        Ok(match answer.unwrap_or(Answer::Error(Code::Unimplemented, "")) {
            Answer::With(fields) => {
                let frame = Bytes::from([&[0][..], &(fields.len() as u32).to_be_bytes(), &fields].concat());
                let mut trailers = HeaderMap::new();
                Status::ok("").add_header(&mut trailers).unwrap();
                let body = Full::new(frame).with_trailers(async { Some(Ok(trailers)) });
                Response::builder().header("content-type", "application/grpc").body(Body::new(body)).unwrap()
            }
            Answer::Error(code, words) => Status::new(code, words).into_http(),
            Answer::Never => std::future::pending().await,
        })
    }
}
