//! API objects to model types. Each object is converted once, here, for live and simulated clusters.

mod catalog;
mod checkpoint;
pub mod config_map;
mod constraints;
pub mod custom;
pub mod descheduler;
mod hints;
mod horizontal;
mod karpenter;
mod limit;
pub mod node;
mod pod;
mod pod_spec;
mod policy;
mod storage;

mod vertical;
mod workload;

use std::sync::Arc;

use holdfast_model::{
    ConditionDetail, Deletion, Key, Kind, Meta, Name, Namespace, Object, Owner, Selector, Service, Time,
    well_known,
};
use serde_json::Value;

pub use self::checkpoint::CHECKPOINT_VERSION;
use crate::field::{Field, Log, Problem};

const METADATA_FIELDS: &str = "name namespace labels annotations uid resourceVersion creationTimestamp \
    generateName ownerReferences managedFields generation finalizers deletionTimestamp \
    deletionGracePeriodSeconds selfLink clusterName";

/// Converts an object from an API server, whatever is wrong with it.
///
/// A pod that was not wholly understood is never bound, though it still takes up room; such a node
/// takes no new pods, such an autoscaler or NodePool changes none, and such a catalog offers nothing.
pub fn from_api(kind: Kind, value: &Value) -> (Object, Option<Problem>) {
    let log = Log::default();
    let mut object = object(kind, Field::root(value, &log));
    let problem = log.problem.into_inner();
    match (&mut object, &problem) {
        (Object::Pod(pod), Some(problem)) => {
            let spec = Arc::make_mut(&mut Arc::make_mut(pod).spec);
            spec.unsupported = Some(format!("it does not understand {problem}").into());
        }
        (Object::Node(node), Some(_)) => Arc::make_mut(node).is_malformed = true,
        (Object::VerticalAutoscaler(autoscaler), Some(problem)) => {
            Arc::make_mut(autoscaler).problem = Some(problem.to_string().into());
        }
        (Object::NodePool(pool), Some(problem)) => {
            Arc::make_mut(pool).unsupported = Some(format!("holdfast does not understand {problem}").into());
        }
        (Object::InstanceCatalog(catalog), Some(_)) => Arc::make_mut(catalog).types.clear(),
        _ => {}
    }
    (object, problem)
}

pub fn object(kind: Kind, root: Field<'_>) -> Object {
    // Most ConfigMaps belong to other programs, so problems in one are ignored.
    let ignored = Log::default();
    let root = if kind == Kind::ConfigMap { Field::root(root.value, &ignored) } else { root };
    let meta = meta(kind, root.get("metadata"));
    match kind {
        Kind::Pod => pod::pod(meta, root).into(),
        Kind::Node => node::node(meta, root).into(),
        Kind::InstanceCatalog => catalog::catalog(meta, root).into(),
        Kind::NodePool => karpenter::node_pool(meta, root).into(),
        Kind::NodeClaim => karpenter::node_claim(meta, root).into(),
        Kind::Lease => node::lease(meta, root).into(),
        Kind::Namespace => Namespace { meta }.into(),
        Kind::ConfigMap => config_map::config_map(meta, root).into(),
        Kind::Service => service(meta, root).into(),
        Kind::PriorityClass => policy::priority_class(meta, root).into(),
        Kind::RuntimeClass => policy::runtime_class(meta, root).into(),
        Kind::DisruptionLimit => limit::disruption_limit(meta, root).into(),
        Kind::LimitRange => policy::limit_range(meta, root).into(),
        Kind::ResourceQuota => policy::quota(meta, root).into(),
        Kind::PodDisruptionBudget => policy::budget(meta, root).into(),
        Kind::VerticalPodAutoscaler => vertical::vertical(meta, root).into(),
        Kind::VerticalPodAutoscalerCheckpoint => checkpoint::checkpoint(meta, root).into(),
        Kind::HorizontalPodAutoscaler => horizontal::horizontal(meta, root).into(),
        Kind::PersistentVolumeClaim => storage::claim(meta, root).into(),
        Kind::PersistentVolume => storage::volume(meta, root).into(),
        Kind::StorageClass => storage::class(meta, root).into(),
        Kind::CSINode => storage::csi_node(meta, root).into(),
        Kind::CSIDriver => storage::csi_driver(meta, root).into(),
        Kind::CSIStorageCapacity => storage::capacity(meta, root).into(),
        Kind::VolumeAttachment => storage::attachment(meta, root).into(),
        Kind::CronJob => workload::cron_job(meta, root).into(),
        Kind::Deployment
        | Kind::ReplicaSet
        | Kind::ReplicationController
        | Kind::StatefulSet
        | Kind::DaemonSet
        | Kind::Job => workload::workload(kind, meta, root).into(),
    }
}

/// A Service with no selector selects no pods.
fn service(meta: Meta, root: Field<'_>) -> Service {
    let labels = root.get("spec").get("selector").labels();
    let selector = if labels.is_empty() { Selector::nothing() } else { Selector::of_labels(&labels) };
    Service { meta, selector }
}

fn meta(kind: Kind, metadata: Field<'_>) -> Meta {
    metadata.with_known_keys(METADATA_FIELDS);
    let namespace =
        if kind.is_namespaced() { metadata.get("namespace").word() } else { Some(Name::default()) };
    metadata.log.lacks_namespace.set(namespace.is_none());
    let namespace = namespace.unwrap_or(Name::new_static(well_known::DEFAULT_NAMESPACE));
    let (prefix, name) = (metadata.get("generateName").word(), metadata.get("name"));
    let prefix = if name.is_set() { None } else { prefix };
    metadata.log.needs_name.set(prefix.is_some());
    let name = prefix.unwrap_or_else(|| name.required_word());
    let deletion = metadata.get("deletionTimestamp").deadline().map(|due| {
        let grace = metadata.get("deletionGracePeriodSeconds").seconds();
        grace.inspect(|grace| metadata.witness(due - *grace));
        Deletion { due, grace: grace.unwrap_or_default() }
    });
    let is_controller = |reference: &Field<'_>| reference.get("controller").flag();
    let owner = metadata.get("ownerReferences").items().find(is_controller).map(owner);
    Meta {
        key: Key::of(namespace, name),
        uid: metadata.get("uid").word().unwrap_or_default().into(),
        version: metadata.get("resourceVersion").word().unwrap_or_default(),
        created: metadata.get("creationTimestamp").time(),
        deletion,
        labels: metadata.get("labels").labels(),
        owner,
    }
}

fn owner(reference: Field<'_>) -> Owner {
    let kind = reference.get("kind").required_word();
    let name = reference.get("name").short_text().unwrap_or_default();
    Owner { kind, name, uid: reference.get("uid").word().unwrap_or_default().into() }
}

pub fn annotation<'a>(object: Field<'a>, key: &'a str) -> Field<'a> {
    object.get("metadata").get("annotations").get(key)
}

/// Anyone can write an annotation, so one that is not text is ignored, as Kubernetes ignores it.
fn annotation_text<'a>(object: Field<'a>, key: &'a str) -> Option<&'a str> {
    annotation(object, key).value.as_str()
}

/// The condition of this type, if its status is `wanted`.
fn condition<'a>(status: Field<'a>, kind: &str, wanted: bool) -> Option<Field<'a>> {
    let wanted = if wanted { "True" } else { "False" };
    status.get("conditions").items().find(|condition| {
        condition.get("type").value == kind
            && condition.get("status").text().is_some_and(|status| status.eq_ignore_ascii_case(wanted))
    })
}

fn reason_and_message(field: Field<'_>) -> ConditionDetail {
    let [reason, message] = ["reason", "message"].map(|key| field.get(key).text().unwrap_or_default());
    ConditionDetail { reason, message }
}

fn last_transition(condition: Field<'_>) -> Option<Time> {
    condition.get("lastTransitionTime").time()
}

fn observe_condition_times(status: Field<'_>) {
    for condition in status.get("conditions").items() {
        for key in ["lastTransitionTime", "lastHeartbeatTime", "lastProbeTime", "lastUpdateTime"] {
            condition.get(key).time();
        }
    }
}

/// The kind of a pod's volume, with its settings. The API makes one that has none an `emptyDir`.
fn volume_source(volume: Field<'_>) -> Option<(&str, Field<'_>)> {
    volume.entries().find(|(key, source)| *key != "name" && source.is_set())
}

fn api_version<'a>(root: Field<'a>) -> &'a str {
    root.get("apiVersion").value.as_str().unwrap_or_default()
}
