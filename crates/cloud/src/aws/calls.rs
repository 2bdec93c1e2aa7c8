//! The calls that change something.

use aws_sdk_autoscaling::Client;
use aws_sdk_autoscaling::types::AutoScalingGroup;
use futures::FutureExt;
use holdfast_protocol::cloud::{CloudAction, CloudCall};

use super::errors::{NO_LIFECYCLE_ACTION, failed};
use super::group::{REBALANCING, counts_instances};
use super::listing::by_names;
use super::termination::{Heartbeats, is_staying, terminate};
use super::{hooks, scale_in};
use crate::failure::Failure;
use crate::provider::Change;

pub(super) async fn prepare<'a>(
    reader: &Client,
    writer: &'a Client,
    call: &'a CloudCall,
    heartbeats: &Heartbeats,
) -> Result<Option<Change<'a>>, Failure> {
    let (group, began) = (call.group.as_str(), tokio::time::Instant::now());
    Ok(match &call.action {
        CloudAction::Grow { to } => scale_in::is_a_raise(reader, &describe(reader, group).await?, *to, began)
            .await?
            .then(|| set_target(writer, group, *to).boxed()),
        CloudAction::DecreaseTarget { to } => {
            let to = scale_in::safe_target(reader, &describe(reader, group).await?, *to).await?;
            to.map(|to| set_target(writer, group, to).boxed())
        }
        CloudAction::SetNewInstanceProtection { is_protected } => {
            Some(scale_in::protect_new_instances(writer, group, *is_protected).boxed())
        }
        CloudAction::SetInstanceProtection { instances, is_protected } => {
            let ids = scale_in::to_change(&describe(reader, group).await?, instances, *is_protected);
            (!ids.is_empty()).then(|| scale_in::protect_instances(writer, group, ids, *is_protected).boxed())
        }
        CloudAction::Shrink { .. } => return Err(Failure::shrinking()),
        CloudAction::Terminate { instance, .. } => is_staying(reader, group, instance.id(), heartbeats)
            .await?
            .then(|| terminate(writer, instance.id()).boxed()),
        CloudAction::SuspendRebalancing => Some(suspend_rebalancing(writer, group).boxed()),
        CloudAction::KeepHookAlive { hook, instance } => {
            Some(hooks::keep_alive(writer, group, hook, instance.id()).boxed())
        }
        CloudAction::CompleteHook { hook, instance } => {
            Some(complete(writer, group, hook, instance.id()).boxed())
        }
    })
}

/// A fresh read of a group that can be scaled.
async fn describe(client: &Client, group: &str) -> Result<AutoScalingGroup, Failure> {
    let problem = match by_names(client, &[group.to_owned()]).await?.pop() {
        Some(found) if counts_instances(&found) => return Ok(found),
        Some(_) => format!("the desired capacity of {group} is not a number of instances"),
        None => format!("there is no Auto Scaling group {group}"),
    };
    Err(Failure::Refused(problem))
}

async fn set_target(client: &Client, group: &str, to: usize) -> Result<(), Failure> {
    let to = to.try_into().map_err(|_| Failure::Refused(format!("no group can have {to} instances")))?;
    let request = client.set_desired_capacity().auto_scaling_group_name(group).desired_capacity(to);
    request.honor_cooldown(false).send().await.map(drop).map_err(failed("SetDesiredCapacity"))
}

async fn suspend_rebalancing(client: &Client, group: &str) -> Result<(), Failure> {
    let request = client.suspend_processes().auto_scaling_group_name(group).scaling_processes(REBALANCING);
    request.send().await.map(drop).map_err(failed("SuspendProcesses"))
}

/// With CONTINUE, because ABANDON would cut the group's other hooks short.
async fn complete(client: &Client, group: &str, hook: &str, id: &str) -> Result<(), Failure> {
    let request = client.complete_lifecycle_action().auto_scaling_group_name(group).lifecycle_hook_name(hook);
    let answer = request.instance_id(id).lifecycle_action_result("CONTINUE").send().await;
    match answer.map_err(failed("CompleteLifecycleAction")) {
        Err(failure) if failure.says(NO_LIFECYCLE_ACTION) => Ok(()),
        answer => answer.map(drop),
    }
}
