//! Scale-in protection, under which lowering a desired capacity terminates no instance.

use std::time::Duration;

use aws_sdk_autoscaling::Client;
use aws_sdk_autoscaling::types::{AutoScalingGroup, Instance, LifecycleState};
use holdfast_model::{Name, Set};

use tokio::time::{Instant, timeout_at};

use super::errors::failed;
use super::group::membership;
use super::history;
use crate::MAX_PREPARATION;
use crate::failure::Failure;

/// The most that AWS allows in one request.
const MAX_INSTANCE_IDS: usize = 50;
const ACTIVITIES_WITHIN: Duration = MAX_PREPARATION.saturating_sub(Duration::from_secs(1));

/// Protection can be set only on such an instance, and holds only for one.
fn is_in_service(instance: &Instance) -> bool {
    instance.lifecycle_state() == Some(&LifecycleState::InService)
}

/// `to`, or the number of instances if that is more. `None` if the desired capacity is no higher than that.
pub(super) async fn safe_target(
    client: &Client,
    described: &AutoScalingGroup,
    to: usize,
) -> Result<Option<usize>, Failure> {
    let group = membership(described)?;
    let staying = group.staying().count();
    let in_service = described.instances().iter().filter(|instance| is_in_service(instance)).count();
    if group.target <= to.max(staying) {
        Ok(None)
    } else if in_service < staying
        || (!group.is_protected_from_scale_in()
            && history::launches(client, &group).await?.is_any_under_way())
    {
        Err(Failure::Busy(format!("{} is launching an instance", group.name)))
    } else {
        Ok(Some(to.max(staying)))
    }
}

/// Whether `to` is above the desired capacity. Another program may have raised that further than the description
/// shows yet, and a write below the instances that it launched would end one. The activities are a second witness.
pub(super) async fn is_a_raise(
    client: &Client,
    described: &AutoScalingGroup,
    to: usize,
    began: Instant,
) -> Result<bool, Failure> {
    let group = membership(described)?;
    if to <= group.target {
        return Ok(false);
    }
    // Pending pods need their nodes also where the activities cannot be read.
    let launches = timeout_at(began + ACTIVITIES_WITHIN, history::launches(client, &group)).await;
    let unlisted = if let Ok(Ok(launches)) = launches { launches.unlisted } else { 0 };
    if unlisted > 0 && group.staying().count() + unlisted > to {
        return Err(Failure::Busy(format!("{} has launched more instances than it lists", group.name)));
    }
    Ok(true)
}

/// Those of `ids` whose protection is not as wanted, and can be changed.
pub(super) fn to_change(described: &AutoScalingGroup, ids: &[Name], is_protected: bool) -> Vec<String> {
    let wanted: Set<&str> = ids.iter().map(Name::as_str).collect();
    let differs = |instance: &&Instance| {
        is_in_service(instance) && instance.protected_from_scale_in().unwrap_or(false) != is_protected
    };
    let ids = described.instances().iter().filter(differs).filter_map(Instance::instance_id);
    ids.filter(|id| wanted.contains(id)).map(str::to_owned).collect()
}

pub(super) async fn protect_new_instances(
    client: &Client,
    group: &str,
    is_protected: bool,
) -> Result<(), Failure> {
    let request = client.update_auto_scaling_group().auto_scaling_group_name(group);
    let answer = request.new_instances_protected_from_scale_in(is_protected).send().await;
    answer.map(drop).map_err(failed("UpdateAutoScalingGroup"))
}

/// After a failure some may have been changed. The next snapshot shows which.
pub(super) async fn protect_instances(
    client: &Client,
    group: &str,
    ids: Vec<String>,
    is_protected: bool,
) -> Result<(), Failure> {
    for ids in ids.chunks(MAX_INSTANCE_IDS) {
        let request = client.set_instance_protection().auto_scaling_group_name(group);
        let answer =
            request.set_instance_ids(Some(ids.to_vec())).protected_from_scale_in(is_protected).send().await;
        answer.map_err(failed("SetInstanceProtection"))?;
    }
    Ok(())
}
