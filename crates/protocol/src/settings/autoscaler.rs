//! The cluster autoscaler's settings.

use std::time::Duration;

use holdfast_model::text::suggestion;
use holdfast_model::{Name, named, well_known};

use super::table::settings;
use super::values::{boolean, duration, millionths, period, whole, word};
use super::{Component, HOLDFAST, NO_RATE_LIMIT, Setting, no_effect};

settings! {
    /// The values of the cluster autoscaler's flags.
    AutoscalerSettings at |all| &mut all.autoscaler => {
        /// Where its ConfigMaps are.
        namespace: Name = Name::new_static(well_known::SYSTEM_NAMESPACE),
        /// Only the stock policy reads it.
        unremovable_recheck_timeout: Duration = Duration::from_secs(5 * 60),
    }
    repeatable {
        named_groups: NamedGroup = named_group(), "nodes", "A node group, as MIN:MAX:NAME";
        discovered_groups: TagFilter = tag_filter(), "node-group-auto-discovery", "The groups that have all these tags, as asg:tag=KEY,KEY=VALUE";
        balancing_ignored_labels: Name = words(), "balancing-ignore-label", "A label in which groups that are alike may differ";
        balancing_labels: Name = words(), "balancing-label", "Groups are alike if they agree in these labels, whatever else differs";
        startup_taints: Name = words(), "startup-taint", "The key of a taint that a new node has until it is set up";
        ignored_taints: Name = words(), "ignore-taint", "The older name of startup-taint";
        status_taints: Name = words(), "status-taint", "The key of a taint that tells of one node, and that new nodes do not have";
    }
    of HOLDFAST {
        cloud_provider: Option<Provider> = provider(), "cloud-provider", "Where the autoscaler's node groups are: aws or externalgrpc";
        cloud_config: Option<Name> = word(), "cloud-config", "The provider's configuration file, which externalgrpc needs";
        cluster_name: Option<Name> = word(), "cluster-name", "This cluster's name in its groups' tags; by default the one that the groups of its nodes have";
        scan_interval: Duration = period("10s"), "scan-interval", "How often the cloud is read, and a changed cluster is judged";
        status_config_map: Name = word("cluster-autoscaler-status"), "status-config-map-name", "Where the autoscaler keeps its status and its journal";
        suspends_rebalancing: bool = boolean("false"), "suspend-zone-rebalancing", "Suspend AZRebalance in each group that spans zones";
        lifecycle_hook: Option<Name> = word(), "lifecycle-hook", "The termination hook to keep alive and to complete after a drain; no other is touched";
        cloud_drain_timeout: Duration = period("1h"), "cloud-drain-timeout", "How long a hook is kept alive for pods that may not be evicted";

        expanders: Vec<Expander> = expanders("least-waste"), "expander", "How to choose among groups, in turn: least-waste, priority, most-pods, least-nodes, random";
        balances_similar_groups: bool = boolean("false"), "balance-similar-node-groups", "Share new nodes among groups that are alike";
        /// In millionths, as are the next two.
        memory_difference: u32 = millionths("0.015"), "memory-difference-ratio", "By how much such groups may differ in memory";
        allocatable_difference: u32 = millionths("0.05"), "max-allocatable-difference-ratio", "The same for what is allocatable";
        free_difference: u32 = millionths("0.05"), "max-free-difference-ratio", "The same for what the daemons leave free";
        new_pod_scale_up_delay: Duration = duration("0s"), "new-pod-scale-up-delay", "A younger pod causes no scale-up";
        expendable_below: i32 = integer("-10"), "expendable-pods-priority-cutoff", "A pod of a lower priority causes no scale-up, and needs no room elsewhere when its node goes";
        max_provision_time: Duration = period("15m"), "max-node-provision-time", "How long a new node is waited for";
        max_nodes_per_scale_up: usize = count("1000"), "max-nodes-per-scaleup", "The most nodes that one scan adds";
        max_nodes_total: usize = count("0"), "max-nodes-total", "The most nodes in the cluster; 0 for no limit";
        cores_total: Bounds = bounds("0:320000"), "cores-total", "The least and the most cores in the cluster";
        memory_total: Bounds = bounds("0:6400000"), "memory-total", "The same for memory, in GiB";
        enforces_min_size: bool = boolean("false"), "enforce-node-group-min-size", "Grow a group that is below its minimum";
        forces_unregistered_out: bool = boolean("false"), "force-delete-unregistered-nodes", "Terminate an instance that never registers, even at its group's minimum";
        first_backoff: Duration = period("5m"), "initial-node-group-backoff-duration", "How long a group is passed over after a failed scale-up";
        longest_backoff: Duration = period("30m"), "max-node-group-backoff-duration", "That time doubles with each failure, up to this";
        backoff_reset: Duration = period("3h"), "node-group-backoff-reset-timeout", "Failures are forgotten after this long";
        ok_unready_count: usize = count("3"), "ok-total-unready-count", "This many unready nodes never stop the autoscaler";
        /// In millionths of a percent.
        max_unready_percentage: u32 = millionths("45"), "max-total-unready-percentage", "More than that stop it if they are more than this share";

        scales_down: bool = boolean("true"), "scale-down-enabled", "Remove unneeded nodes";
        scales_down_unready: bool = boolean("true"), "scale-down-unready-enabled", "Remove them also if they are not Ready";
        /// In millionths, as is the next.
        utilization_threshold: u32 = millionths("0.5"), "scale-down-utilization-threshold", "A node is needed while its pods request more than this share of its CPU or memory";
        gpu_utilization_threshold: u32 = millionths("0.5"), "scale-down-gpu-utilization-threshold", "The same for a node with GPUs, of which only they count";
        ignores_daemons: bool = boolean("false"), "ignore-daemonsets-utilization", "Leave DaemonSets' pods out of that share";
        ignores_mirror_pods: bool = boolean("false"), "ignore-mirror-pods-utilization", "Leave static pods out of that share";
        unneeded_time: Duration = duration("10m"), "scale-down-unneeded-time", "How long a node must be unneeded before it goes";
        unready_time: Duration = duration("20m"), "scale-down-unready-time", "The same for a node that is not Ready";
        delay_after_add: Duration = duration("10m"), "scale-down-delay-after-add", "No node goes for this long after a scale-up";
        delay_after_delete: Duration = duration("0s"), "scale-down-delay-after-delete", "The same after a removal";
        delay_after_failure: Duration = duration("3m"), "scale-down-delay-after-failure", "The same after a removal that failed";
        has_local_delays: Option<bool> = boolean(), "scale-down-delay-type-local", "Those delays hold only for the group concerned [default: true; stock's is false]";
        skips_local_storage: bool = boolean("true"), "skip-nodes-with-local-storage", "A pod with a hostPath or an emptyDir on disk keeps its node";
        skips_system_pods: bool = boolean("true"), "skip-nodes-with-system-pods", "A young pod in kube-system without a PodDisruptionBudget keeps its node";
        system_pod_timeout: Duration = duration("1h"), "blocking-system-pod-distruption-timeout", "For how long such a pod is young";
        skips_custom_controllers: bool = boolean("true"), "skip-nodes-with-custom-controller-pods", "A pod of a custom controller keeps its node";
        min_replica_count: usize = count("0"), "min-replica-count", "A pod of a smaller ReplicaSet or ReplicationController keeps its node";
        max_removals: usize = count("10"), "max-scale-down-parallelism", "The most nodes that are being removed at once";
        max_drains: usize = count("1"), "max-drain-parallelism", "The most of those that have pods to evict";
        max_soft_taints: usize = count("10"), "max-bulk-soft-taint-count", "0 keeps the PreferNoSchedule taint off unneeded nodes";
        cordons: bool = boolean("true"), "cordon-node-before-terminating", "Cordon a node as well as taint it";
        delay_after_taint: Duration = duration("5s"), "node-delete-delay-after-taint", "The time for bindings in flight to land";
        max_eviction_time: Duration = duration("2m"), "max-pod-eviction-time", "A drain is given up after this long without an eviction";
        max_grace_seconds: Option<usize> = count(), "max-graceful-termination-sec", "The longest grace period of a pod in a scale-down [default: none, or 600 under the stock policy]";
        evicts_daemons_of_empty: bool = boolean("false"), "daemonset-eviction-for-empty-nodes", "Evict DaemonSets' pods from an empty node before it goes";
        evicts_daemons_of_drained: Option<bool> = boolean(), "daemonset-eviction-for-occupied-nodes", "The same for a node that was drained [default: true, unless its group has another program's termination hook]";
    }
}

const CANDIDATES: &str = "max-drain-parallelism sets how many occupied nodes can be unneeded at once";
const NO_KLOG: &str = "holdfast's log has one level, and goes to standard error";

pub(super) const IGNORED: &[Setting] = &[
    no_effect("max-empty-bulk-delete", "the cluster autoscaler dropped it; max-scale-down-parallelism rules"),
    Setting {
        name: "unremovable-node-recheck-timeout",
        help: "a node is judged again whenever the cluster has changed",
        home: Component::Stock(|all, text| {
            duration(text).map(|timeout| all.autoscaler.unremovable_recheck_timeout = timeout)
        }),
    },
    no_effect("node-deletion-candidate-ttl", "timers always survive a restart"),
    no_effect(
        "write-status-configmap",
        "that ConfigMap holds the autoscaler's journal, so it is always written",
    ),
    no_effect("aws-use-static-instance-list", "instance types are always read from EC2"),
    no_effect("scale-down-non-empty-candidates-count", CANDIDATES),
    no_effect("scale-down-candidates-pool-ratio", CANDIDATES),
    no_effect("scale-down-candidates-pool-min-count", CANDIDATES),
    no_effect("max-node-startup-time", "max-node-provision-time rules"),
    no_effect("scale-up-from-zero", "a group with a template always grows from zero"),
    no_effect("estimator", "pods are always bin-packed"),
    no_effect("kube-client-qps", NO_RATE_LIMIT),
    no_effect("kube-client-burst", NO_RATE_LIMIT),
    no_effect("v", NO_KLOG),
    no_effect("stderrthreshold", NO_KLOG),
    no_effect("logtostderr", NO_KLOG),
    no_effect("alsologtostderr", NO_KLOG),
];

named! {
    /// A cloud provider that the autoscaler supports.
    Provider {
        Aws = "aws",
        ExternalGrpc = "externalgrpc",
    }
}

named! {
    /// A strategy for choosing the node group to scale up.
    Expander {
        LeastWaste = "least-waste",
        Priority = "priority",
        MostPods = "most-pods",
        LeastNodes = "least-nodes",
        Price = "price",
        Random = "random",
    }
}

/// An inclusive range, written as `MIN:MAX`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    pub min: usize,
    pub max: usize,
}

/// A node group that is named in `--nodes`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedGroup {
    pub name: Name,
    pub size: Bounds,
}

/// Keys, each with the value that it must have, if any.
pub type TagFilter = Vec<(Name, Option<Name>)>;

fn count(text: &str) -> Result<usize, String> {
    whole(text).map(|count| count as usize)
}

fn integer(text: &str) -> Result<i32, String> {
    text.parse().or(Err("expected a whole number".to_owned()))
}

fn words(text: &str) -> Result<Vec<Name>, String> {
    text.split(',').map(str::trim).map(word).collect()
}

fn one_of<T: Copy>(text: &str, choices: &[T], name: fn(T) -> &'static str) -> Result<T, String> {
    let names: Vec<&str> = choices.iter().copied().map(name).collect();
    let found = choices.iter().copied().find(|choice| name(*choice) == text);
    found.ok_or_else(|| format!("expected one of {}{}", names.join(", "), suggestion(text, names.clone())))
}

fn provider(text: &str) -> Result<Provider, String> {
    one_of(text, Provider::ALL, Provider::name)
}

fn expanders(text: &str) -> Result<Vec<Expander>, String> {
    words(text)?.iter().map(|word| one_of(word, Expander::ALL, Expander::name)).collect()
}

fn bounds(text: &str) -> Result<Bounds, String> {
    let range = |(min, max)| Some(Bounds { min: count(min).ok()?, max: count(max).ok()? });
    let bounds = text.split_once(':').and_then(range);
    bounds.filter(|bounds| bounds.min <= bounds.max).ok_or("expected MIN:MAX, such as 0:100".to_owned())
}

fn named_group(text: &str) -> Result<[NamedGroup; 1], String> {
    let (size, name) =
        text.match_indices(':').nth(1).map_or((text, ""), |(at, _)| (&text[..at], &text[at + 1..]));
    let group = bounds(size).and_then(|size| Ok([NamedGroup { name: word(name)?, size }]));
    group.or(Err("expected MIN:MAX:NAME, such as 1:10:workers".to_owned()))
}

fn tag_filter(text: &str) -> Result<[TagFilter; 1], String> {
    let tag = |tag: Name| match tag.split_once('=') {
        Some((key, value)) => (key.into(), word(value).ok()),
        None => (tag, None),
    };
    let tags = text.strip_prefix("asg:tag=").and_then(|tags| words(tags).ok());
    tags.map(|tags| [tags.into_iter().map(tag).collect()]).ok_or("expected asg:tag=KEY,KEY=VALUE".to_owned())
}
