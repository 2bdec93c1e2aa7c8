//! The pretend AWS's wire: forms in, XML out, and the faults between.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use http::{Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::account::Account;
use super::actions::{Listing, Request};
use super::{Call, Fault, KEY, REGION};

#[derive(Default)]
pub(super) struct State {
    pub(super) account: Account,
    pub(super) listing: Listing,
    /// Each with its action, and how often it is yet to happen.
    pub(super) faults: Vec<(String, Fault, usize)>,
    pub(super) calls: Vec<Call>,
}

pub(super) fn start(state: Arc<Mutex<State>>) -> (Runtime, SocketAddr) {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .expect("a runtime");
    let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
    listener.set_nonblocking(true).expect("a listener");
    let address = listener.local_addr().expect("an address");
    runtime.spawn(async move {
        let listener = tokio::net::TcpListener::from_std(listener).expect("a listener");
        while let Ok((stream, _)) = listener.accept().await {
            let state = state.clone();
            let service = service_fn(move |request| respond(state.clone(), request));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    (runtime, address)
}

async fn respond(state: Arc<Mutex<State>>, request: http::Request<Incoming>) -> io::Result<Response<String>> {
    let service = signed_for(&request);
    let body = request.into_body().collect().await.map_err(io::Error::other)?.to_bytes();
    let call: Call = form_urlencoded::parse(&body).into_owned().collect();
    let (fault, response) = state.lock().expect("the state").handle(&service, call);
    match fault {
        Some(Fault::DropReply) => Err(io::ErrorKind::ConnectionAborted.into()),
        Some(Fault::Hang) => std::future::pending().await,
        _ => Ok(response),
    }
}

/// The service in the signature's scope, if that has the right key and region. The signature is not checked.
fn signed_for(request: &http::Request<Incoming>) -> String {
    let header = request.headers().get("authorization").and_then(|value| value.to_str().ok());
    let scope = header.and_then(|header| header.strip_prefix("AWS4-HMAC-SHA256 Credential="));
    match scope.unwrap_or_default().split('/').collect::<Vec<_>>()[..] {
        [KEY, _, REGION, service, _] => service.to_owned(),
        _ => "an unsigned request".to_owned(),
    }
}

impl State {
    fn handle(&mut self, service: &str, call: Call) -> (Option<Fault>, Response<String>) {
        let (action, is_ec2) = (call["Action"].clone(), service == "ec2");
        let due = self.faults.iter_mut().find(|(own, _, left)| (own == "*" || *own == action) && *left > 0);
        let fault = due.map(|(_, fault, left)| {
            *left -= 1;
            *fault
        });
        let denial = || format!("User: {KEY} is not authorized to perform: {service}:{action}");
        let answer = match (fault, is_ec2) {
            (Some(Fault::Throttle), false) => Err((400, ("Throttling", "Rate exceeded".to_owned()))),
            (Some(Fault::Throttle), true) => {
                Err((503, ("RequestLimitExceeded", "Request limit exceeded.".to_owned())))
            }
            (Some(Fault::Deny), false) => Err((403, ("AccessDenied", denial()))),
            (Some(Fault::Deny), true) => Err((403, ("UnauthorizedOperation", denial()))),
            (Some(Fault::ServerError | Fault::Hang), _) => {
                Err((500, ("InternalFailure", "Internal error".to_owned())))
            }
            (Some(Fault::Blank), _) => Ok(json!({})),
            (Some(Fault::DropReply) | None, _) => {
                let request = Request { call: &call, listing: &self.listing };
                self.account.change(|account| request.answer(service, account)).map_err(|error| (400, error))
            }
        };
        self.calls.push(call);

        let (status, tree) = match answer {
            Ok(result) if is_ec2 => (200, json!({format!("{action}Response"): result})),
            Ok(result) => (200, json!({format!("{action}Response"): {format!("{action}Result"): result}})),
            Err((status, (code, message))) => {
                let error = json!({"Error": {"Code": code, "Message": message}});
                (
                    status,
                    if is_ec2 {
                        json!({"Response": {"Errors": error}})
                    } else {
                        json!({"ErrorResponse": error})
                    },
                )
            }
        };
        let response = Response::builder().status(StatusCode::from_u16(status).expect("a status"));
        let body = xml(&tree, if is_ec2 { "item" } else { "member" });
        (fault, response.header("content-type", "text/xml").body(body).expect("a response"))
    }
}

/// `entry` is the tag of a list's entries.
fn xml(tree: &Value, entry: &str) -> String {
    let element = |tag: &str, content| format!("<{tag}>{}</{tag}>", xml(content, entry));
    match tree {
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(tag, value)| element(tag, value))
            .collect(),
        Value::Array(entries) => entries.iter().map(|value| element(entry, value)).collect(),
        Value::String(text) => quick_xml::escape::escape(text).into_owned(),
        other => other.to_string(),
    }
}
