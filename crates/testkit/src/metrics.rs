//! A pretend metrics server on loopback, behind the API server's aggregation layer as the real one is.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use holdfast_model::Kind;
use http::{Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

use crate::objects::{Edit, object};
use crate::{Client, ControlPlane, wait_until};

const VERSION: &str = "metrics.k8s.io/v1beta1";

pub struct Metrics {
    _runtime: Runtime,
    source: Arc<Source>,
}

struct Source {
    api: Client,
    /// By the label `app`.
    usage: Mutex<BTreeMap<String, Value>>,
}

impl Metrics {
    pub fn start(plane: &ControlPlane) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .expect("a runtime");
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).expect("a free port");
        let port = listener.local_addr().expect("an address").port();
        let source = Arc::new(Source { api: plane.api.clone(), usage: Mutex::default() });
        runtime.spawn(serve(listener, source.clone()));

        let service = object("v1", "Service", "metrics").with("metadata.namespace", "kube-system");
        plane.api.create(&service.with("spec", json!({"type": "ExternalName", "externalName": "127.0.0.1"})));
        let spec = json!({
            "group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
            "service": {"namespace": "kube-system", "name": "metrics", "port": port}, "insecureSkipTLSVerify": true,
        });
        plane.apply(
            &object("apiregistration.k8s.io/v1", "APIService", "v1beta1.metrics.k8s.io").with("spec", spec),
        );
        wait_until("metrics are served", || plane.api.read(&format!("/apis/{VERSION}/pods")).is_ok());
        Self { _runtime: runtime, source }
    }

    /// From now on, each container of the app's running pods uses this much.
    pub fn set(&self, app: &str, cpu: &str, memory: &str) {
        self.source
            .usage
            .lock()
            .expect("the usage")
            .insert(app.to_owned(), json!({"cpu": cpu, "memory": memory}));
    }
}

fn acceptor() -> TlsAcceptor {
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("a certificate");
    let key = PrivateKeyDer::Pkcs8(pair.signing_key.serialize_der().into());
    #[expect(deprecated, reason = "kube's client is built on it too")]
    let builder = ServerConfig::builder_with_provider(ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().expect("versions").with_no_client_auth();
    Arc::new(builder.with_single_cert(vec![pair.cert.into()], key).expect("a configuration")).into()
}

async fn serve(listener: TcpListener, source: Arc<Source>) {
    let acceptor = acceptor();
    while let Ok((stream, _)) = listener.accept().await {
        let (handshake, source) = (acceptor.accept(stream), source.clone());
        tokio::spawn(async move {
            let service = service_fn(|request: Request<_>| {
                let response = tokio::task::block_in_place(|| source.respond(request.uri().path()));
                std::future::ready(Ok::<_, Infallible>(response))
            });
            http1::Builder::new().serve_connection(TokioIo::new(handshake.await.ok()?), service).await.ok()
        });
    }
}

impl Source {
    fn respond(&self, path: &str) -> Response<String> {
        let body = match path.strip_prefix("/apis/").and_then(|path| path.strip_prefix(VERSION)) {
            Some("") => {
                let pods =
                    json!({"name": "pods", "kind": "PodMetrics", "namespaced": true, "verbs": ["list"]});
                Some(
                    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": VERSION, "resources": [pods]}),
                )
            }
            Some("/pods") => {
                let pods = self.api.try_list(Kind::Pod).unwrap_or_default();
                let items: Value = pods.iter().filter_map(|pod| self.measure(pod)).collect();
                Some(json!({"apiVersion": VERSION, "kind": "PodMetricsList", "metadata": {}, "items": items}))
            }
            _ => None,
        };
        let status = if body.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
        let response = Response::builder().status(status).header("content-type", "application/json");
        response.body(body.unwrap_or_default().to_string()).expect("a response")
    }

    fn measure(&self, pod: &Value) -> Option<Value> {
        let Value::Object(metadata) = &pod["metadata"] else { return None };
        let usage =
            self.usage.lock().expect("the usage").get(metadata.get("labels")?["app"].as_str()?)?.clone();
        let containers = pod["status"]["containerStatuses"].as_array()?.iter();
        Some(json!({
            "metadata": {"name": metadata["name"], "namespace": metadata["namespace"], "labels": metadata["labels"]},
            "timestamp": format!("{:.0}", Timestamp::now()),
            "window": "15s",
            "containers": containers.map(|container| json!({"name": container["name"], "usage": usage})).collect::<Value>(),
        }))
    }
}
