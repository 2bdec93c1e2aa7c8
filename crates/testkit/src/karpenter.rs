//! Karpenter's objects, and a stand-in for its NodeClaim controller. It plans nothing, and drains nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use holdfast_codec::collection_path;
use holdfast_model::Kind;
use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::objects::{Edit, HOSTNAME, ZONE, name_of, node, object};
use crate::{Client, ControlPlane, wait_until};

pub const NODE_POOL: &str = "karpenter.sh/nodepool";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
const POLL_EVERY: Duration = Duration::from_millis(50);

/// A pool of on-demand nodes, which Karpenter consolidates.
pub fn node_pool(name: &str) -> Value {
    let on_demand = json!({"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]});
    let class = json!({"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"});
    object("karpenter.sh/v1", "NodePool", name)
        .with("spec.template.spec", json!({"requirements": [on_demand], "nodeClassRef": class}))
}

/// The pool as holdfast plans it live.
pub fn opted_in(pool: Value) -> Value {
    let annotations = json!({"holdfast.dev/consolidation-policy": "WhenEmptyOrUnderutilized"});
    pool.with("metadata.annotations", annotations).with("spec.disruption.consolidateAfter", "Never")
}

/// It has 4 GiB for each core, and is in the zones `a` and `b`.
pub fn instance_type(name: &str, cores: u32, price: f64) -> Value {
    let allocatable = json!({"cpu": cores.to_string(), "memory": format!("{}Gi", 4 * cores), "pods": "110"});
    json!({"name": name, "allocatable": allocatable, "zones": ["a", "b"], "pricePerHour": price})
}

pub fn catalog(types: impl IntoIterator<Item = Value>) -> Value {
    object("holdfast.dev/v1alpha1", "InstanceCatalog", "default").with("spec.types", Value::from_iter(types))
}

/// A node of the pool `default`, as large as its type.
pub fn pool_node(name: &str, instance_type: &Value, zone: &str) -> Value {
    let node = node(name, "1").with("status.allocatable", instance_type["allocatable"].clone());
    let node = node.with("status.capacity", instance_type["allocatable"].clone()).label(NODE_POOL, "default");
    let node =
        node.label(INSTANCE_TYPE, instance_type["name"].as_str().expect("a name")).label(HOSTNAME, name);
    node.label(ZONE, zone).label("karpenter.sh/capacity-type", "on-demand")
}

/// Launches a node at once for each NodeClaim, and deletes that node with it.
pub struct Karpenter {
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Karpenter {
    /// Defines the two kinds, with no schema.
    pub fn install(plane: &ControlPlane) {
        for kind in [Kind::NodePool, Kind::NodeClaim] {
            let schema =
                json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema});
            let names = json!({"kind": kind.name(), "plural": kind.plural()});
            let spec =
                json!({"group": "karpenter.sh", "scope": "Cluster", "names": names, "versions": [version]});
            let name = format!("{}.karpenter.sh", kind.plural());
            plane.apply(
                &object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name).with("spec", spec),
            );
            wait_until("the definition is served", || plane.api.try_list(kind).is_ok());
        }
    }

    /// Types that are not among these are out of stock.
    pub fn start(api: &Client, types: Vec<Value>) -> Self {
        let (api, is_stopped) = (api.clone(), Arc::new(AtomicBool::new(false)));
        let stop = is_stopped.clone();
        let thread = std::thread::spawn(move || {
            while !stop.load(Ordering::Relaxed) {
                api.try_list(Kind::NodeClaim)
                    .unwrap_or_default()
                    .into_iter()
                    .for_each(|claim| sync(&api, &types, claim));
                std::thread::sleep(POLL_EVERY);
            }
        });
        Self { is_stopped, thread: Some(thread) }
    }
}

fn sync(api: &Client, types: &[Value], claim: Value) {
    let name = name_of(&claim).to_owned();
    let (path, node_name) =
        (format!("{}/{name}", collection_path(Kind::NodeClaim, "")), format!("node-{name}"));
    let mut requirements = claim["spec"]["requirements"].as_array().into_iter().flatten();
    let value_of =
        |key: &str| requirements.clone().find(|own| own["key"] == key).map(|own| own["values"][0].clone());
    let (instance_type, zone) =
        (types.iter().find(|own| Some(&own["name"]) == value_of(INSTANCE_TYPE).as_ref()), value_of(ZONE));
    assert!(requirements.all(|own| own["operator"] != "In" || own["values"][0].is_string()), "{claim}");
    match instance_type {
        _ if claim["metadata"]["deletionTimestamp"].is_string() => {
            api.delete(&node(&node_name, "1"), None).ok();
            api.call(Method::PUT, &path, &claim.with("metadata.finalizers", json!([]))).ok();
        }
        _ if claim["status"].is_object() => {}
        None => drop(api.delete(&claim, None)),
        Some(instance_type) => {
            let (id, now) = (format!("test:///{name}"), format!("{:.0}", Timestamp::now()));
            let node =
                pool_node(&node_name, instance_type, zone.as_ref().and_then(Value::as_str).unwrap_or("a"));
            let node = node.with("spec.providerID", id.as_str()).ready("True");
            api.try_create(&node).ok();
            let (size, conditions) = (
                &instance_type["allocatable"],
                json!([{"type": "Initialized", "status": "True", "lastTransitionTime": now}]),
            );
            let status =
                json!({"providerID": id, "capacity": size, "allocatable": size, "conditions": conditions});
            let launched =
                claim.with("metadata.finalizers", json!(["karpenter.sh/termination"])).with("status", status);
            api.call(Method::PUT, &path, &launched).ok();
        }
    }
}

impl Drop for Karpenter {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}
