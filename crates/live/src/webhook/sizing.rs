//! Asks the loops to size a new pod, and turns their answer into a JSON patch.

use std::sync::Arc;

use holdfast_codec::from_api;
use holdfast_model::text::printable;
use holdfast_model::vertical::Sizing;
use holdfast_model::{Container, Kind, Object, Pod, well_known};
use holdfast_protocol::ANSWER_TIMEOUT;
use serde_json::{Value, json};
use tracing::warn;

use crate::message::{Mailbox, Message, ask};

/// Stock's annotation, which dashboards read.
const UPDATES: &str = "vpaUpdates";
/// The value of the annotation `well_known::PROBE` on a probe that the loops have answered.
const ANSWERED: &str = "answered";

pub(crate) fn has_probe_mark(pod: &Value) -> bool {
    pod["metadata"]["annotations"][well_known::PROBE] == ANSWERED
}

/// The operations of the patch. There are none if anything goes wrong.
pub(super) async fn patch_for(id: u64, namespace: &str, mut object: Value, driver: &Mailbox) -> Vec<Value> {
    let Some(pod) = understood(namespace, &mut object) else { return Vec::new() };
    match ask(driver, ANSWER_TIMEOUT, |reply| Message::NewPod(id, pod.clone(), reply)).await {
        Some(_) if object["metadata"]["labels"].get(well_known::PROBE).is_some() => {
            vec![annotate(&object, well_known::PROBE, ANSWERED)]
        }
        Some(Some(sizing)) => resize(&object, &pod, &sizing),
        _ => Vec::new(),
    }
}

fn understood(namespace: &str, object: &mut Value) -> Option<Arc<Pod>> {
    object.get_mut("metadata")?.as_object_mut()?.insert("namespace".to_owned(), namespace.into());
    match from_api(Kind::Pod, object) {
        (Object::Pod(pod), None) => Some(pod),
        (pod, problem) => {
            warn!("{}", printable(format_args!("the new pod {} is not sized: {}", pod.key(), problem?)));
            None
        }
    }
}

fn resize(object: &Value, pod: &Pod, sizing: &Sizing) -> Vec<Value> {
    let (mut operations, mut notes) = (Vec::new(), Vec::new());
    for (index, container) in object["spec"]["containers"].as_array().into_iter().flatten().enumerate() {
        let old = pod.spec.containers.iter().find(|old| container["name"] == old.name.as_str());
        let new = sizing.containers.iter().find(|(name, _)| container["name"] == name.as_str());
        let (Some(Container { resources: old, .. }), Some((_, new))) = (old, new) else { continue };
        let mut resources = container["resources"].as_object().cloned().unwrap_or_default();
        let mut changed = Vec::new();
        for (side, old, new) in
            [("request", &old.requests, &new.requests), ("limit", &old.limits, &new.limits)]
        {
            for (resource, amount) in new.iter().filter(|(name, amount)| old.get(name) != Some(*amount)) {
                changed.push(format!("{resource} {side}"));
                let key = format!("{side}s");
                let mut amounts = resources.get(&key).and_then(Value::as_object).cloned().unwrap_or_default();
                amounts.insert(resource.to_string(), resource.format(amount).into());
                resources.insert(key, amounts.into());
            }
        }
        if !changed.is_empty() {
            operations.push(add(&format!("/spec/containers/{index}/resources"), resources.into()));
            notes.push(format!("container {index}: {}", changed.join(", ")));
        }
    }
    if !notes.is_empty() {
        let note = format!("Pod resources updated by {}: {}", sizing.autoscaler, notes.join("; "));
        operations.push(annotate(object, UPDATES, &note));
    }
    operations
}

fn annotate(object: &Value, key: &str, value: &str) -> Value {
    if object["metadata"]["annotations"].is_object() {
        add(&format!("/metadata/annotations/{}", key.replace('/', "~1")), value.into())
    } else {
        add("/metadata/annotations", json!({key: value}))
    }
}

/// `add` also replaces a member that is there.
fn add(path: &str, value: Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

#[cfg(test)]
mod tests {
    use holdfast_model::{Resource, ResourceRequirements};
    use tokio::sync::mpsc;

    use super::*;

    /// With `None`, the loops never answer.
    async fn patch(object: Value, answer: Option<Option<Sizing>>) -> Vec<Value> {
        let (messages, mut inbox) = mpsc::channel(1);
        tokio::spawn(async move {
            if let (Some(Message::NewPod(_, pod, reply)), Some(answer)) = (inbox.recv().await, answer) {
                assert_eq!(pod.meta.namespace(), "shop");
                reply.send(answer).unwrap();
            }
        });
        patch_for(0, "shop", object, &messages).await
    }

    fn pod(metadata: Value) -> Value {
        let resources = json!({"requests": {"cpu": "0.1", "memory": "1G", "ephemeral-storage": "1G"}, "limits": {"cpu": "0.2"}});
        let containers =
            json!([{"name": "log", "image": "log"}, {"name": "app", "image": "app", "resources": resources}]);
        json!({"metadata": metadata, "spec": {"containers": containers}})
    }

    fn sizing() -> Option<Sizing> {
        let requests = [(Resource::Cpu, 587), (Resource::Memory, 1_000_000_000)].into_iter().collect();
        let limits = [(Resource::Cpu, 1174)].into_iter().collect();
        Some(Sizing {
            autoscaler: "web".into(),
            containers: vec![("app".into(), ResourceRequirements { requests, limits })],
        })
    }

    #[tokio::test]
    async fn a_pod_without_name_or_namespace_has_only_what_differs_changed() {
        let resources = json!({"requests": {"cpu": "587m", "memory": "1G", "ephemeral-storage": "1G"}, "limits": {"cpu": "1174m"}});
        let note = "Pod resources updated by web: container 1: cpu request, cpu limit";
        assert_eq!(
            patch(pod(json!({"generateName": "web-"})), Some(sizing())).await,
            [
                add("/spec/containers/1/resources", resources),
                add("/metadata/annotations", json!({UPDATES: note}))
            ]
        );
    }

    #[tokio::test]
    async fn a_probe_is_marked_only_if_the_loops_answer() {
        let probe =
            pod(json!({"name": "probe", "labels": {well_known::PROBE: ""}, "annotations": {"a": "b"}}));
        let mark = add("/metadata/annotations/holdfast.dev~1probe", ANSWERED.into());
        assert_eq!(patch(probe.clone(), Some(None)).await, [mark]);
        assert!(patch(probe, None).await.is_empty());
    }

    #[tokio::test]
    async fn what_is_not_understood_is_not_changed() {
        let mut garbled = pod(json!({"name": "web"}));
        garbled["spec"]["containers"][1]["resources"]["requests"]["cpu"] = "lots".into();
        for object in [garbled, Value::Null, json!([]), json!({"metadata": 7})] {
            assert!(patch(object, Some(sizing())).await.is_empty());
        }
    }
}
