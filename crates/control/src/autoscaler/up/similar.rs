//! Which groups `balance-similar-node-groups` takes to be alike.

use holdfast_model::{Name, Resource, Resources, well_known};
use holdfast_placement::capacity::NodeTemplate;
use holdfast_protocol::settings::{AutoscalerSettings, MILLION};

/// Labels that give a node's place or its group, and say nothing of what it can run.
const IGNORED_LABELS: [&str; 15] = [
    well_known::HOSTNAME,
    well_known::ZONE,
    well_known::REGION,
    well_known::BETA_ZONE,
    well_known::BETA_REGION,
    "beta.kubernetes.io/fluentd-ds-ready",
    "kops.k8s.io/instancegroup",
    "alpha.eksctl.io/instance-id",
    "alpha.eksctl.io/nodegroup-name",
    "eks.amazonaws.com/nodegroup",
    "k8s.amazonaws.com/eniConfig",
    "lifecycle",
    well_known::EBS_ZONE,
    "topology.k8s.aws/zone-id",
    "topology.gke.io/zone",
];

pub(super) fn are_similar(one: &NodeTemplate, other: &NodeTemplate, settings: &AutoscalerSettings) -> bool {
    if let keys @ [_, ..] = settings.balancing_labels.as_slice() {
        let (labels, others) = (&one.node.meta.labels, &other.node.meta.labels);
        return keys.iter().all(|key| labels.get(key).is_some() && labels.get(key) == others.get(key));
    }
    let counts = |(key, _): &&(Name, Name)| {
        !IGNORED_LABELS.contains(&&**key) && !settings.balancing_ignored_labels.contains(key)
    };
    let [labels, other_labels] = [one, other].map(|template| template.node.meta.labels.iter().filter(counts));
    // Machines of one type differ a little in memory.
    let of_capacity =
        |resource: &Resource| if *resource == Resource::Memory { settings.memory_difference } else { 0 };
    labels.eq(other_labels)
        && are_close(one.node.size(), other.node.size(), of_capacity)
        && are_close(&one.node.allocatable, &other.node.allocatable, |_| settings.allocatable_difference)
        && are_close(&free(one), &free(other), |_| settings.free_difference)
}

fn free(template: &NodeTemplate) -> Resources {
    let mut free = template.node.allocatable.clone();
    template.daemons.iter().for_each(|pod| free.subtract(&pod.footprint()));
    free
}

fn are_close(a: &Resources, b: &Resources, millionths: impl Fn(&Resource) -> u32) -> bool {
    a.iter().chain(b.iter()).all(|(resource, _)| {
        let (a, b) = (a.amount(resource), b.amount(resource));
        (a - b).abs().saturating_mul(MILLION.into())
            <= a.abs().max(b.abs()).saturating_mul(millionths(resource).into())
    })
}
