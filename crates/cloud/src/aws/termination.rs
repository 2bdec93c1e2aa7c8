//! Terminates an instance that still counts towards its group's desired capacity.
//!
//! AWS lowers the capacity also for an instance that it is replacing already, and then ends another. Its lists lag,
//! so the last word goes to a write that it refuses for an instance that is terminating.

use aws_sdk_autoscaling::Client;
use aws_sdk_autoscaling::types::AutoScalingInstanceDetails;
use holdfast_model::Map;
use holdfast_protocol::cloud::{InstanceState, NodeGroup};
use tokio::sync::Mutex;

use super::errors::{NO_LIFECYCLE_ACTION, failed, required};
use super::group::state_of;
use super::hooks;
use super::listing::by_names;
use super::scale_in::protect_instances;
use crate::failure::Failure;

/// The messages for an instance that has left service, and for one that has left its group.
const HAS_LEFT: [&str; 2] = ["is not in InService", "is not part of Auto Scaling group"];

/// A heartbeat puts off the hook's timeout, so an instance whose termination keeps failing gets no more than these.
const MAX_HEARTBEATS: u32 = 3;

/// How many heartbeats have gone to each instance that a launch hook holds.
#[derive(Default)]
pub(super) struct Heartbeats(Mutex<Map<String, u32>>);

impl Heartbeats {
    pub(super) async fn forget_all_but(&self, groups: &[NodeGroup]) {
        let instances = || groups.iter().flat_map(|group| &group.instances);
        self.0.lock().await.retain(|id, _| instances().any(|instance| instance.id() == id));
    }
}

/// `false` if it is leaving or gone. An error unless it is otherwise in service or waits for a launch hook, in this
/// group.
pub(super) async fn is_staying(
    client: &Client,
    group: &str,
    id: &str,
    heartbeats: &Heartbeats,
) -> Result<bool, Failure> {
    let Some(instance) = describe(client, id).await? else {
        return confirm_gone(client, group, id).await.map(|()| false);
    };
    let owner = required(instance.auto_scaling_group_name(), "an instance's AutoScalingGroupName")?;
    let lifecycle = required(instance.lifecycle_state(), "an instance's LifecycleState")?;
    let is_protected = instance.protected_from_scale_in().unwrap_or(false);
    match (lifecycle, state_of(lifecycle)) {
        _ if owner != group => Err(Failure::Refused(format!("{id} belongs to {owner}, not to {group}"))),
        (_, Some(InstanceState::Hooked | InstanceState::Terminating | InstanceState::Retained)) => Ok(false),
        ("InService", _) => is_in_service(client, group, id, is_protected).await,
        ("Pending:Wait", _) => confirm_launch_hook(client, group, id, heartbeats).await.map(|()| true),
        ("Pending" | "Pending:Proceed", _) => Err(Failure::Busy(format!("{id} is about to enter service"))),
        _ => Err(Failure::Refused(format!("{id} is neither in service nor pending, but {lifecycle}"))),
    }
}

pub(super) async fn terminate(client: &Client, id: &str) -> Result<(), Failure> {
    let request = client.terminate_instance_in_auto_scaling_group().instance_id(id);
    let answer = request.should_decrement_desired_capacity(true).send().await;
    answer.map(drop).map_err(failed("TerminateInstanceInAutoScalingGroup"))
}

async fn describe(client: &Client, id: &str) -> Result<Option<AutoScalingInstanceDetails>, Failure> {
    let request = client.describe_auto_scaling_instances().instance_ids(id);
    let found = request.into_paginator().items().send().try_collect().await;
    let found = found.map_err(failed("DescribeAutoScalingInstances"))?;
    Ok(found.into_iter().find(|instance| instance.instance_id() == Some(id)))
}

/// An instance that one list leaves out would otherwise be taken for terminated, and run on.
async fn confirm_gone(client: &Client, group: &str, id: &str) -> Result<(), Failure> {
    let groups = by_names(client, &[group.to_owned()]).await?;
    let listed =
        groups.iter().flat_map(|group| group.instances()).find(|instance| instance.instance_id() == Some(id));
    match listed.and_then(|instance| state_of(instance.lifecycle_state()?.as_str())) {
        Some(InstanceState::Running) => {
            Err(Failure::Busy(format!("AWS lists {id} in {group}, but does not describe it")))
        }
        _ => Ok(()),
    }
}

/// Sets the instance's scale-in protection to what it is.
async fn is_in_service(client: &Client, group: &str, id: &str, is_protected: bool) -> Result<bool, Failure> {
    match protect_instances(client, group, vec![id.to_owned()], is_protected).await {
        Err(failure) if HAS_LEFT.iter().any(|words| failure.says(words)) => Ok(false),
        answer => answer.map(|()| true),
    }
}

/// Sends a heartbeat, which also keeps the hook from abandoning the instance before the termination arrives.
async fn confirm_launch_hook(
    client: &Client,
    group: &str,
    id: &str,
    heartbeats: &Heartbeats,
) -> Result<(), Failure> {
    if heartbeats.0.lock().await.get(id).is_some_and(|sent| *sent >= MAX_HEARTBEATS) {
        return Err(Failure::Busy(format!(
            "{id} is left to its launch hook, after {MAX_HEARTBEATS} failed tries"
        )));
    }
    let (mut is_held, mut failure) = (false, None);
    for hook in hooks::launch_hooks(client, group).await? {
        match hooks::keep_alive(client, group, &hook, id).await {
            Ok(()) => is_held = true,
            Err(ended) if ended.says(NO_LIFECYCLE_ACTION) => {}
            Err(other) => failure = Some(other),
        }
    }
    if is_held || matches!(failure, Some(Failure::Unknown(_))) {
        *heartbeats.0.lock().await.entry(id.to_owned()).or_default() += 1;
    }
    let ended = || Failure::Busy(format!("the launch hooks of {id} have just ended"));
    is_held.then_some(()).ok_or_else(|| failure.unwrap_or_else(ended))
}
