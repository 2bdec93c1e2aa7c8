//! Node groups over the input's own nodes, with the bounds that its cluster autoscaler has for them.

use std::ops::RangeInclusive;

use holdfast_model::Kind;
use holdfast_model::text::{counted, many_of};
use holdfast_protocol::settings::NamedGroup;
use holdfast_protocol::{Settings, Topic};

use super::pools::{Pool, pools};
use crate::components::autoscaler_status::{Bounds, ListedGroup};
use crate::files::node_group::MAX_GROUP;
use crate::{GroupSpec, Input, Program};

/// What is known of the cluster autoscaler's groups.
struct AutoscalerGroups {
    groups: Vec<ListedGroup>,
    /// Whether the autoscaler is known to have no other groups.
    is_complete: bool,
}

/// Whether a pool is autoscaled, and within which bounds. `Fixed` has the reason why it is not.
enum Scaling {
    Fixed(&'static str),
    Within(RangeInclusive<usize>),
    UnknownBounds,
}

pub(super) fn infer(status: Option<Vec<ListedGroup>>, input: &mut Input) {
    let mut pools = pools(input);
    pools.retain(|pool| !(pool.is_karpenters() && input.has_node_pool(&pool.name)));
    let autoscaler = autoscaler(status, input);
    // If there is one autoscaler group and one pool, they are taken to be the same, whatever their names.
    let is_paired = pools.len() == 1
        && input.node_groups.is_empty()
        && autoscaler.as_ref().is_some_and(|autoscaler| autoscaler.groups.len() == 1);
    if let Some(autoscaler) = &autoscaler {
        note_what_is_missing(autoscaler, &pools, is_paired, input);
    }
    pools.retain(|pool| !join_written_group(pool, input));
    let would_show_status = input.has_snapshot && !input.forbidden.contains(&Kind::ConfigMap);
    input.may_hide_autoscaler =
        autoscaler.is_none() && !would_show_status && pools.iter().any(Pool::has_managed_autoscaler);
    for pool in pools {
        let (mut group, size) = (pool.as_group(), pool.nodes.len());
        let scaled = match scaling(&pool, autoscaler.as_ref(), is_paired) {
            Scaling::Fixed(why) => format!("it keeps its size, since {why}"),
            Scaling::Within(bounds) => {
                // The autoscaler leaves a group that is outside its bounds as it is.
                group.bounds = Some(size.min(*bounds.start())..=size.max(*bounds.end()));
                format!("it is autoscaled from {} to {}", bounds.start(), bounds.end())
            }
            Scaling::UnknownBounds => {
                input.unbounded_groups.push(pool.name.clone());
                group.bounds = Some(size..=size.max(MAX_GROUP as usize));
                "it is taken to be autoscaled, with no maximum and its present size as its minimum; the ConfigMap \
                 cluster-autoscaler-status or a NodeGroup of this name would give its bounds"
                    .to_owned()
            }
        };
        let (subject, nodes) = (format!("NodeGroup/{}", pool.name), counted(size, "node"));
        let message = format!("inferred from the label {} of {nodes}; {scaled}", pool.label);
        input.assume_of(Topic::NodeGroup, &subject, &message);
        group.rebalances = group.bounds.is_some() && group.zones.len() > 1 && pool.is_on_aws();
        if group.rebalances {
            let message = "it spans zones, and is taken to have AZRebalance on, as is AWS's default";
            input.assume_of(Topic::NodeGroup, &subject, message);
            input.presumed_rebalancing.push(pool.name.clone());
        }
        input.node_groups.push(group);
    }
}

/// `None` if the input shows no cluster autoscaler.
fn autoscaler(status: Option<Vec<ListedGroup>>, input: &Input) -> Option<AutoscalerGroups> {
    if status.is_none() && !input.runs(Program::ClusterAutoscaler) {
        return None;
    }
    let mut settings = Settings::default();
    input.settings.iter().for_each(|found| drop(settings.set(&found.value.name, &found.value.value)));
    let flags = settings.autoscaler;
    let mut groups = status.unwrap_or_default();
    let is_complete =
        !groups.is_empty() || (!flags.named_groups.is_empty() && flags.discovered_groups.is_empty());
    for NamedGroup { name, size } in flags.named_groups {
        groups.retain(|listed| listed.name != name);
        groups.push(ListedGroup { name, bounds: Bounds { min_size: size.min, max_size: size.max } });
    }
    Some(AutoscalerGroups { groups, is_complete })
}

fn scaling(pool: &Pool, autoscaler: Option<&AutoscalerGroups>, is_paired: bool) -> Scaling {
    if pool.is_karpenters() {
        return Scaling::Fixed("its NodePool is not in the input");
    }
    let Some(autoscaler) = autoscaler else { return Scaling::Fixed("the input shows no cluster autoscaler") };
    let is_it = |listed: &&ListedGroup| pool.is_called(&listed.name) || is_paired;
    let parts =
        autoscaler.groups.iter().filter(is_it).map(|part| (part.bounds.min_size, part.bounds.max_size));
    match parts.reduce(|a, b| (a.0.saturating_add(b.0), a.1.saturating_add(b.1))) {
        Some((min, max)) => Scaling::Within(min..=max),
        None if autoscaler.is_complete => Scaling::Fixed("none of the autoscaler's groups is known to be it"),
        None if pool.is_control_plane() => Scaling::Fixed("it runs the control plane"),
        None => Scaling::UnknownBounds,
    }
}

fn note_what_is_missing(autoscaler: &AutoscalerGroups, pools: &[Pool], is_paired: bool, input: &mut Input) {
    let is_written = |name: &str| input.node_groups.iter().any(|group| group.name == name);
    let is_known =
        |name: &str| is_paired || pools.iter().any(|pool| pool.is_called(name)) || is_written(name);
    let unmatched = many_of(autoscaler.groups.iter().map(|group| &group.name).filter(|name| !is_known(name)));
    if !unmatched.is_empty() {
        let message = "No node is known to be in these groups of the autoscaler, so they never grow";
        input.assume(Topic::NodeGroup, format!("{message}; a NodeGroup would add one: {unmatched}"));
    } else if pools.is_empty() && input.node_groups.is_empty() {
        input.assume(Topic::NodeGroup, "No node has a label that names its group, so the cluster autoscaler has nothing to scale; add a NodeGroup");
    }
    if !input.runs(Program::ClusterAutoscaler) {
        input.assume(Topic::Setting, "The cluster autoscaler's command line is not in the input, so it is taken to have its default settings");
    }
}

/// Gives the pool's nodes to a `NodeGroup` that is written for them. Returns whether there is one.
fn join_written_group(pool: &Pool, input: &mut Input) -> bool {
    let names_a_node =
        |group: &GroupSpec| pool.nodes.iter().any(|node| group.number_of(node.meta.name()).is_some());
    if input.node_groups.iter().any(names_a_node) {
        return true;
    }
    let mut written: Vec<_> = input.node_groups.iter_mut().filter(|group| group.name == pool.name).collect();
    written.iter_mut().for_each(|group| group.members = pool.members());
    if !written.is_empty() {
        let (subject, nodes) = (format!("NodeGroup/{}", pool.name), counted(pool.nodes.len(), "node"));
        let message = format!("{subject}: by the label {}, it has {nodes} of the input", pool.label);
        input.assumptions.push(Topic::NodeGroup.assume(message).about([subject]));
    }
    !written.is_empty()
}
