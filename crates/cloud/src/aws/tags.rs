//! What a group's tags say of its nodes, and of how to scale it down.

use aws_sdk_autoscaling::types::AutoScalingGroup;
use holdfast_model::text::suggestion;
use holdfast_model::{Effect, Name, Node, Resource, Taint};

pub(super) const PREFIX: &str = "k8s.io/cluster-autoscaler/node-template/";

/// A tag has the flag's name without the hyphens.
const OPTIONS: [&str; 5] = [
    "scale-down-utilization-threshold",
    "scale-down-gpu-utilization-threshold",
    "scale-down-unneeded-time",
    "scale-down-unready-time",
    "ignore-daemonsets-utilization",
];

pub(super) fn all(group: &AutoScalingGroup) -> impl Iterator<Item = (&str, &str)> {
    group.tags().iter().filter_map(|tag| Some((tag.key()?, tag.value().unwrap_or_default())))
}

/// Gives `take` the rest of the key and the value of each tag of one kind, in the order of their keys.
fn each(
    group: &AutoScalingGroup,
    kind: &str,
    caveats: &mut Vec<String>,
    mut take: impl FnMut(&str, &str) -> Result<(), String>,
) {
    let prefix = format!("{PREFIX}{kind}/");
    let mut tags: Vec<_> =
        all(group).filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?, value))).collect();
    tags.sort();
    for (key, value) in tags {
        if let Err(problem) = take(key, value) {
            caveats
                .push(format!("the tag {prefix}{key}={value} of {} is ignored: {problem}", name_of(group)));
        }
    }
}

pub(super) fn overrides(group: &AutoScalingGroup, caveats: &mut Vec<String>) -> Vec<(Name, Name)> {
    let keys = OPTIONS.map(|flag| flag.replace('-', ""));
    let mut overrides = Vec::new();
    each(group, "autoscaling-options", caveats, |key, value| {
        let found = keys.iter().zip(OPTIONS).find(|(known, _)| *known == key);
        let (_, flag) = found.ok_or_else(|| {
            format!("there is no such option{}", suggestion(key, keys.iter().map(String::as_str)))
        })?;
        overrides.push((flag.into(), value.into()));
        Ok(())
    });
    overrides
}

/// Adds the labels, the taints and the capacity that the tags give. They win over what the node has.
pub(super) fn apply_to(node: &mut Node, group: &AutoScalingGroup, caveats: &mut Vec<String>) {
    each(group, "label", caveats, |key, value| {
        node.meta.labels = node.meta.labels.with(key, value);
        Ok(())
    });
    each(group, "taint", caveats, |key, text| {
        let parts = text.split_once(':').and_then(|(value, effect)| Some((value, Effect::named(effect)?)));
        let (value, effect) = parts.ok_or("expected VALUE:EFFECT, such as true:NoSchedule")?;
        node.taints.push(Taint { key: key.into(), value: value.into(), effect, added: None });
        Ok(())
    });
    each(group, "resources", caveats, |name, text| {
        let resource = Resource::named(name);
        let quantity = text.parse().map_err(|error| format!("{error}"))?;
        node.capacity.set(&resource, resource.amount_of(quantity));
        Ok(())
    });
}

pub(super) fn name_of(group: &AutoScalingGroup) -> Name {
    group.auto_scaling_group_name().unwrap_or_default().into()
}
