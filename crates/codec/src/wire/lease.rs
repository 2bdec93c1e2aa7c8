//! The Leases of leader election, in the form that client-go gives them.

use std::time::Duration;

use holdfast_model::{Kind, Time, Version};
use holdfast_protocol::election::{LeaseAction, LeaseCall, LeaseSpec};
use serde_json::{Value, json};

use super::parts::of_kind;
use super::{Call, Method, collection_path};
use crate::parse_rfc3339;

pub fn lease_call(LeaseCall { lease, action, .. }: &LeaseCall) -> Call {
    let collection = collection_path(Kind::Lease, &lease.namespace);
    let path = format!("{collection}/{}", lease.name);
    match action {
        LeaseAction::Read => Call { method: Method::Get, path, body: None },
        LeaseAction::Create(lease_spec) => {
            let body = json!({"metadata": {"name": lease.name.as_str()}, "spec": spec(lease_spec)});
            Call::post(collection, of_kind(Kind::Lease, body))
        }
        // A PUT would create a Lease that is gone, whatever version it names.
        LeaseAction::Replace(version, lease_spec) => {
            let body = json!({"metadata": {"resourceVersion": version.as_str()}, "spec": spec(lease_spec)});
            Call { method: Method::MergePatch, path, body: Some(body) }
        }
    }
}

fn spec(LeaseSpec { holder, duration, acquired, renewed, transitions }: &LeaseSpec) -> Value {
    let micro_time = |time: &Option<Time>| time.map(|time| format!("{:.6}", time.timestamp()));
    json!({
        "holderIdentity": holder.as_str(),
        "leaseDurationSeconds": duration.as_secs().clamp(1, i32::MAX.unsigned_abs().into()),
        "acquireTime": micro_time(acquired),
        "renewTime": micro_time(renewed),
        "leaseTransitions": transitions.min(&i32::MAX.unsigned_abs()),
    })
}

pub fn read_lease(lease: &Value) -> Option<(Version, LeaseSpec)> {
    let spec = &lease["spec"];
    let time = |key: &str| spec[key].as_str().and_then(parse_rfc3339);
    let number = |key: &str| spec[key].as_u64().unwrap_or_default();
    let lease_spec = LeaseSpec {
        holder: spec["holderIdentity"].as_str().unwrap_or_default().into(),
        duration: Duration::from_secs(number("leaseDurationSeconds")),
        acquired: time("acquireTime"),
        renewed: time("renewTime"),
        transitions: number("leaseTransitions").try_into().unwrap_or_default(),
    };
    Some((lease["metadata"]["resourceVersion"].as_str()?.into(), lease_spec))
}
