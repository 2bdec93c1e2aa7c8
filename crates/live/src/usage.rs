//! Reads what containers use from the `metrics.k8s.io` API, which cannot be watched.

use std::time::Duration;

use holdfast_codec::{TrimmedJson, parse_rfc3339};
use holdfast_kube::list::{ListResult, ListWatchError};
use holdfast_model::vertical::Sample;
use holdfast_model::{Key, Name, Quantity};
use holdfast_protocol::Input;
use http::StatusCode;
use kube::Client;
use kube::core::params::ListParams;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{MissedTickBehavior, timeout};

use crate::message::TaskContext;

const PATH: &str = "/apis/metrics.k8s.io/v1beta1/pods";
/// A list may take its whole interval, within these bounds.
const MIN_DEADLINE: Duration = Duration::from_secs(5);
const MAX_DEADLINE: Duration = Duration::from_secs(30);

/// The response of `metrics.k8s.io` to a list of pods.
#[derive(Deserialize)]
struct PodMetricsList {
    items: Vec<TrimmedJson>,
}

/// Delivers one `Input::Usage` now, and one in each interval from then on.
pub(crate) async fn poll(context: TaskContext, interval: Duration) {
    let mut ticks = tokio::time::interval(interval.max(Duration::from_millis(1)));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let samples = list(&context.client, interval.clamp(MIN_DEADLINE, MAX_DEADLINE)).await;
        // In the background, so that a busy driver does not shift the next reading.
        context.spawn(std::future::ready(Input::Usage(samples.map(Into::into).map_err(explain))));
    }
}

async fn list(client: &Client, deadline: Duration) -> ListResult<Vec<Sample>> {
    let request = kube::core::Request::new(PATH).list(&ListParams::default())?;
    Ok(samples_in(&timeout(deadline, client.request_text(request)).await??)?)
}

fn explain(cause: ListWatchError) -> Name {
    if cause.status() == Some(StatusCode::NOT_FOUND) {
        return "the cluster does not serve metrics.k8s.io; is metrics-server installed?".into();
    }
    format!("cannot list pods.metrics.k8s.io: {cause}").into()
}

/// Leaves out each container that cannot be read.
fn samples_in(list: &str) -> serde_json::Result<Vec<Sample>> {
    let mut samples = Vec::new();
    for TrimmedJson(pod) in serde_json::from_str::<PodMetricsList>(list)?.items {
        let containers = pod["containers"].as_array().into_iter().flatten();
        samples.extend(containers.filter_map(|container| sample(&pod, container)));
    }
    Ok(samples)
}

fn sample(pod: &Value, container: &Value) -> Option<Sample> {
    let name = |value: &Value| value.as_str().map(Name::from);
    let used = |resource| match &container["usage"][resource] {
        Value::String(text) => text.parse::<Quantity>().ok(),
        other => other.to_string().parse().ok(),
    };
    Some(Sample {
        pod: Key::of(name(&pod["metadata"]["namespace"])?, name(&pod["metadata"]["name"])?),
        container: name(&container["name"])?,
        at: parse_rfc3339(pod["timestamp"].as_str()?)?,
        cpu: used("cpu")?.millis(),
        memory: used("memory")?.units(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_cannot_be_read_is_left_out() {
        let using = |name, cpu, memory| json!({"name": name, "usage": {"cpu": cpu, "memory": memory}});
        let pod = |timestamp, containers| json!({"metadata": {"namespace": "shop", "name": "web"}, "timestamp": timestamp, "containers": containers});
        let containers = json!([
            using("app", "250000001n", "2048Ki"),
            using("negative", "-1", "1Mi"),
            using("garbled", "1", "much"),
            {"name": "half", "usage": {"cpu": "1"}},
            {"name": "numbers", "usage": {"cpu": 2, "memory": 4096}},
            7,
        ]);
        let items = [pod("soon", containers.clone()), json!({}), pod("1970-01-01T00:01:00Z", containers)];
        let samples = samples_in(&json!({"items": items}).to_string()).unwrap();
        let told = |sample: &Sample| {
            format!(
                "{} {} {} {} {}",
                sample.pod,
                sample.container,
                sample.at.millis(),
                sample.cpu,
                sample.memory
            )
        };
        assert_eq!(
            samples.iter().map(told).collect::<Vec<_>>(),
            ["shop/web app 60000 251 2097152", "shop/web numbers 60000 2000 4096"]
        );
    }

    #[test]
    fn an_answer_that_is_no_list_is_a_failure() {
        for answer in ["", "<html>", r#"{"kind": "Status"}"#] {
            assert!(samples_in(answer).is_err(), "{answer}");
        }
    }
}
