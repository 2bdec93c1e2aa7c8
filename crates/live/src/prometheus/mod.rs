//! Fetches a workload's past use from Prometheus.

mod query;
#[cfg(test)]
mod tests;

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::text::{clipped, printable};
use holdfast_model::vertical::{HistoryQuery, Sample};
use holdfast_model::{Amount, Key, Map, Name, Time};
use holdfast_protocol::Input;
use http::{StatusCode, Uri};
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper::body::Bytes;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls_platform_verifier::BuilderVerifierExt;
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use self::query::STEP_SECONDS;

const HISTORY_SECONDS: i64 = 8 * 24 * 60 * 60;
const DEADLINE: Duration = Duration::from_secs(60);
/// Enough for all 8 days of about 400 containers.
const MAX_ANSWER_MIB: usize = 32;
const QUERIES_IN_FLIGHT: usize = 2;
/// How much of the server's response an error quotes.
const MAX_QUOTE: usize = 200;

/// A client for Prometheus's range queries.
#[derive(Clone)]
pub(crate) struct Prometheus {
    client: Client<HttpsConnector<HttpConnector>, Empty<Bytes>>,
    address: Name,
    turns: Arc<Semaphore>,
}

/// Why a query failed.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("cannot be reached: {}", root_cause(.0.as_ref()))]
    Connection(Box<dyn Error + Send + Sync>),
    #[error("did not answer within {} s", DEADLINE.as_secs())]
    Timeout,
    #[error("sent more than {MAX_ANSWER_MIB} MiB for one query")]
    TooLarge,
    #[error("answered {0}: {1}")]
    Refused(StatusCode, String),
    #[error("sent something that is not the answer to a query: {}", clipped(&.0.to_string(), MAX_QUOTE))]
    Unreadable(#[from] serde_json::Error),
}

/// The response to a range query.
#[derive(Deserialize)]
struct Answer {
    data: Matrix,
}

/// The `data` of a range query's response.
#[derive(Deserialize)]
struct Matrix {
    result: Vec<Series>,
}

/// The readings of one container.
#[derive(Deserialize)]
struct Series {
    metric: Container,
    /// Seconds, and a number as text.
    values: Vec<(f64, String)>,
}

/// The labels that identify a series.
#[derive(Deserialize, PartialEq, Eq, Hash)]
struct Container {
    pod: String,
    container: String,
}

/// By container, then by time.
type Readings = Map<Container, Map<Time, f64>>;

impl Prometheus {
    pub(crate) fn new(address: &str) -> Result<Self, String> {
        // The address appears in status conditions, which many can read, so it must hold no credentials.
        if address.contains('@') {
            return Err("expected a URL without a user or a password".to_owned());
        }
        let is_plain =
            |url: &Uri| url.host().is_some_and(|host| !host.is_empty()) && !address.contains(['?', '#']);
        let url = address.parse().ok().filter(is_plain);

        let tls = ClientConfig::builder_with_provider(holdfast_kube::tls::provider());
        let tls = tls.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
        let no_authorities = |error| format!("cannot load this system's certificate authorities: {error}");
        let example = "http://prometheus.monitoring:9090";
        let tls = match url.as_ref().and_then(Uri::scheme_str) {
            Some("http") => tls.with_root_certificates(RootCertStore::empty()),
            Some("https") => tls.with_platform_verifier().map_err(no_authorities)?,
            _ => return Err(format!("expected a URL such as {example}, found {address:?}")),
        };
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls.with_no_client_auth());
        Ok(Self {
            client: Client::builder(TokioExecutor::new())
                .build(connector.https_or_http().enable_http1().build()),
            address: address.trim_end_matches('/').into(),
            turns: Arc::new(Semaphore::new(QUERIES_IN_FLIGHT)),
        })
    }

    /// The samples are oldest first. Each covers the step that ends at its time.
    pub(crate) async fn answer(&self, query: HistoryQuery, now: Time) -> Input {
        let _turn = self.turns.acquire().await;
        let history = timeout(DEADLINE, self.history(&query, now)).await.unwrap_or(Err(Failure::Timeout));
        let explain = |failure| printable(format_args!("Prometheus at {} {failure}", self.address)).into();
        Input::History(query.autoscaler, history.map_err(explain))
    }

    async fn history(&self, asked: &HistoryQuery, now: Time) -> Result<Vec<Sample>, Failure> {
        let cpu = self.readings(&query::cpu(asked), now).await?;
        let memory = self.readings(&query::memory(asked), now).await?;
        Ok(paired(&asked.autoscaler.namespace, &cpu, &memory))
    }

    async fn readings(&self, query: &str, now: Time) -> Result<Readings, Failure> {
        let end = now.millis() / 1000;
        let parameters = form_urlencoded::Serializer::new(String::new())
            .append_pair("query", query)
            .append_pair("start", &(end - HISTORY_SECONDS).to_string())
            .append_pair("end", &end.to_string())
            .append_pair("step", &STEP_SECONDS.to_string())
            .append_pair("timeout", &DEADLINE.as_secs().to_string())
            .finish();
        let body = self.get(&format!("{}/api/v1/query_range?{parameters}", self.address)).await?;
        let reading = |(seconds, text): (f64, String)| {
            let value = text.parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0)?;
            Some((Time::from_millis((seconds * 1000.0).round() as i64), value))
        };
        let by_time =
            |series: Series| (series.metric, series.values.into_iter().filter_map(reading).collect());
        Ok(serde_json::from_slice::<Answer>(&body)?.data.result.into_iter().map(by_time).collect())
    }

    async fn get(&self, url: &str) -> Result<Bytes, Failure> {
        let url = url.parse::<Uri>().map_err(|error| Failure::Connection(error.into()))?;
        let response = self.client.get(url).await.map_err(|error| Failure::Connection(error.into()))?;
        let status = response.status();
        let body = match Limited::new(response.into_body(), MAX_ANSWER_MIB << 20).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => return Err(Failure::TooLarge),
            Err(error) => return Err(Failure::Connection(error)),
        };
        if status.is_success() { Ok(body) } else { Err(Failure::Refused(status, error_text(&body))) }
    }
}

/// A step counts only if it has both readings.
fn paired(namespace: &Name, cpu: &Readings, memory: &Readings) -> Vec<Sample> {
    let mut samples = Vec::new();
    for (of, cores) in cpu {
        let Some(bytes) = memory.get(of) else { continue };
        let pod = Key::of(namespace.clone(), of.pod.as_str().into());
        let container = Name::from(&of.container);
        let whole = |value: f64| Amount::from(value.round() as i64);
        samples.extend(cores.iter().filter_map(|(at, cores)| {
            let (cpu, memory) = (whole(cores * 1000.0), whole(*bytes.get(at)?));
            Some(Sample { pod: pod.clone(), container: container.clone(), at: *at, cpu, memory })
        }));
    }
    samples.sort_by_key(|sample| sample.at);
    samples
}

/// The error text of a response. Prometheus sends JSON, but a proxy in front of it may send anything.
fn error_text(body: &[u8]) -> String {
    #[derive(Deserialize)]
    struct ErrorBody {
        error: String,
    }
    let text = serde_json::from_slice(body)
        .map_or_else(|_| String::from_utf8_lossy(body), |body: ErrorBody| body.error.into());
    clipped(text.trim(), MAX_QUOTE).to_owned()
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}
