//! Pod names, and servers that misbehave. `tests/live/prometheus.rs` has a real one.

use std::convert::Infallible;

use holdfast_model::vertical::TargetRef;
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;

use super::*;

/// The history that comes of a server that always says this.
async fn history_from(status: u16, body: String) -> Result<Vec<Sample>, Name> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let prometheus = Prometheus::new(&format!("http://{}/", listener.local_addr().unwrap())).unwrap();
    let response = http::Response::builder().status(status).body(Full::new(Bytes::from(body))).unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let service = service_fn(|_| std::future::ready(Ok::<_, Infallible>(response.clone())));
            http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service)
                .await
                .ok();
        }
    });
    let autoscaler = Key::of("shop".into(), "web".into());
    let query =
        HistoryQuery { autoscaler, target: TargetRef { kind: "Deployment".into(), name: "web".into() } };
    match prometheus.answer(query, Time::default()).await {
        Input::History(_, history) => history,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn readings_that_are_no_amounts_are_left_out() {
    let values = json!([[4, "2"], [1, "NaN"], [2, "+Inf"], [3, "-1"], [0.5, "1"]]);
    let series = json!({"metric": {"pod": "web-1", "container": "app"}, "values": values});
    let samples = history_from(200, json!({"data": {"result": [series]}}).to_string()).await.unwrap();
    let told: Vec<_> = samples.iter().map(|own| (own.at.millis(), own.cpu, own.memory)).collect();
    assert_eq!(told, [(500, 1000, 1), (4000, 2000, 2)]);
}

#[tokio::test]
async fn each_failure_names_its_cause() {
    for (status, body, expected) in [
        (422, json!({"error": "too many samples"}).to_string(), "422 Unprocessable Entity: too many samples"),
        (502, "\u{1b}[2J".repeat(9000), "502 Bad Gateway"),
        (200, "<html>".to_owned(), "not the answer to a query"),
        (200, " ".repeat((MAX_ANSWER_MIB << 20) + 1), "more than 32 MiB"),
    ] {
        let failure = history_from(status, body).await.unwrap_err();
        assert!(
            failure.contains(expected) && !failure.contains('\u{1b}') && failure.len() < 1000,
            "{failure}"
        );
    }
}

#[test]
fn an_address_must_be_a_plain_url() {
    for address in ["", "host:9090", "ftp://host", "http://", "http://host/?a=b", "http://ann:secret@host"] {
        let refusal = Prometheus::new(address).err().unwrap();
        assert!(refusal.starts_with("expected a URL") && !refusal.contains("secret"), "{refusal}");
    }
}

#[test]
fn a_target_takes_its_own_pods_and_not_its_neighbours() {
    let matches = |kind: &str, name: &str, pod: &str| {
        let pattern = query::pod_names(&TargetRef { kind: kind.into(), name: name.into() });
        regex::Regex::new(&format!("^(?:{pattern})$")).unwrap().is_match(pod)
    };
    for (kind, name, own, foreign) in [
        ("Deployment", "web", "web-7d4b9c8f6d-x2k9p", "web-api-7d4b9c8f6d-x2k9p"),
        ("Deployment", "web", "web-5fc6d79b-x2k9p", "web-db-x2k9p"),
        ("Deployment", "a.b", "a.b-7d4b9c8f6d-x2k9p", "a-b-7d4b9c8f6d-x2k9p"),
        ("StatefulSet", "db", "db-12", "db-1-0"),
        ("StatefulSet", ".*|(", ".*|(-0", "db-0"),
        ("DaemonSet", "web", "web-x2k9p", "web-admin"),
        ("Job", "sum", "sum-3-x2k9p", "sum-29455200-x2k9p"),
        ("CronJob", "sum", "sum-29455200-x2k9p", "sum-x2k9p"),
        ("Rollout", "web", "web-7d4b9c8f6d-x2k9p", "web-api-0"),
    ] {
        assert!(matches(kind, name, own) && !matches(kind, name, foreign), "{kind} {name}");
    }
    for length in 40..70 {
        let name = "n".repeat(length);
        let pod = format!("{:.58}x2k9p", format!("{name}-7d4b9c8f6d-"));
        assert!(matches("Deployment", &name, &pod), "{pod}");
    }
}
