//! A group's description, as the model has it.

use aws_sdk_autoscaling::types::{self, AutoScalingGroup, LaunchTemplateOverrides};
use holdfast_model::autoscaler::ClusterTags;
use holdfast_model::text::printable;
use holdfast_model::{Name, Time};
use holdfast_protocol::cloud::{Instance, InstanceState, NodeGroup, ScaleInProtection};

use super::errors::required;
use super::listing::Selection;
use super::tags;
use super::tags::name_of;
use crate::failure::Failure;

pub(super) const REBALANCING: &str = "AZRebalance";

/// The instance types of its mixed instances policy, if it has one.
pub(super) fn choices_of(group: &AutoScalingGroup) -> &[LaunchTemplateOverrides] {
    let template = group.mixed_instances_policy().and_then(|policy| policy.launch_template());
    template.map_or(&[], |template| template.overrides())
}

/// An instance's state. `None` if it is no member: in the warm pool, on standby, or being detached.
pub(super) fn state_of(lifecycle: &str) -> Option<InstanceState> {
    match lifecycle.split(':').next() {
        _ if lifecycle == "Terminating:Wait" => Some(InstanceState::Hooked),
        _ if lifecycle == "Terminating:Retained" => Some(InstanceState::Retained),
        Some("Terminating" | "Terminated") => Some(InstanceState::Terminating),
        Some("Warmed" | "EnteringStandby" | "Standby" | "Detaching" | "Detached") => None,
        _ => Some(InstanceState::Running),
    }
}

/// Converts the parts of a group that need no further call to AWS.
pub(super) fn convert(
    described: &AutoScalingGroup,
    selection: &Selection,
    caveats: &mut Vec<String>,
) -> Result<NodeGroup, Failure> {
    let (least, most) =
        (size(described.min_size(), "a group's MinSize")?, size(described.max_size(), "a group's MaxSize")?);
    // AWS refuses a target outside the group's own bounds, whatever `--nodes` says.
    let allowed = |size: usize| size.max(least).min(most);
    let bounds = selection.bounds_of(&name_of(described));
    let (min, max) = bounds.map_or((least, most), |bounds| (allowed(bounds.min), allowed(bounds.max)));

    let mut zones: Vec<Name> = described.availability_zones().iter().map(Name::from).collect();
    zones.sort();
    let suspension = |process| {
        described.suspended_processes().iter().find(|suspended| suspended.process_name() == Some(process))
    };
    let launch_suspension = suspension("Launch")
        .map(|process| printable(process.suspension_reason().unwrap_or("AWS gives no reason")).into());
    let reuse_policy = described.warm_pool_configuration().and_then(|pool| pool.instance_reuse_policy());

    let mut group = NodeGroup {
        created: described.created_time().and_then(|time| time.to_millis().ok()).map(Time::from_millis),
        selected_by: selection.selected_by(described),
        cluster_tags: ClusterTags::read(tags::all(described)),
        min,
        max,
        zones,
        // Rebalancing launches first, so it terminates nothing while it cannot launch.
        rebalances: suspension(REBALANCING).is_none() && launch_suspension.is_none(),
        launch_suspension,
        reuses_instances: reuse_policy.and_then(|policy| policy.reuse_on_scale_in()) == Some(true),
        overrides: tags::overrides(described, caveats),
        ..membership(described)?
    };
    if !counts_instances(described) {
        let members = group.staying().count();
        (group.min, group.max, group.target) = (members, members, members);
        caveats.push(format!(
            "the desired capacity of {} is not a number of instances, so it is not scaled; give its instance types no weights",
            group.name
        ));
    }
    Ok(group)
}

/// Converts only the group's name, its target, its instances and their protection.
pub(super) fn membership(described: &AutoScalingGroup) -> Result<NodeGroup, Failure> {
    let instances = described.instances().iter().filter_map(|member| instance(member).transpose());
    let mut instances = instances.collect::<Result<Vec<_>, _>>()?;
    instances.sort_by(|a, b| a.id().cmp(b.id()));
    let protected =
        described.instances().iter().filter(|instance| instance.protected_from_scale_in() == Some(true));
    let scale_in_protection = Some(ScaleInProtection {
        covers_new_instances: described.new_instances_protected_from_scale_in() == Some(true),
        instances: protected.filter_map(|instance| instance.instance_id().map(Name::from)).collect(),
    });
    let target = size(described.desired_capacity(), "a group's DesiredCapacity")?;
    Ok(NodeGroup { name: name_of(described), target, instances, scale_in_protection, ..NodeGroup::default() })
}

pub(super) fn counts_instances(group: &AutoScalingGroup) -> bool {
    let mut weights = choices_of(group).iter().filter_map(|choice| choice.weighted_capacity());
    group.desired_capacity_type().is_none_or(|unit| unit == "units") && weights.all(|weight| weight == "1")
}

fn size(value: Option<i32>, what: &str) -> Result<usize, Failure> {
    required(value.and_then(|size| size.try_into().ok()), what)
}

fn instance(described: &types::Instance) -> Result<Option<Instance>, Failure> {
    let id = required(described.instance_id(), "an instance's InstanceId")?;
    let lifecycle = required(described.lifecycle_state(), "an instance's LifecycleState")?;
    let zone = described.availability_zone();
    let provider_id = format!("aws:///{}/{id}", zone.unwrap_or_default()).into();
    Ok(state_of(lifecycle.as_str()).map(|state| Instance { provider_id, zone: zone.map(Name::from), state }))
}
