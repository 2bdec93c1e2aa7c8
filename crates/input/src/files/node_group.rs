//! The `NodeGroup` kind: a group of the simulated cloud.

use std::ops::RangeInclusive;
use std::time::Duration;

use holdfast_codec::convert::node::taints;
use holdfast_codec::field::Field;
use holdfast_model::{Labels, Name, Resource, Resources, Taint, format_duration};
use holdfast_protocol::cloud::{CloudSnapshot, Hook};

use super::validation::{MAX_NAME, check_length};

pub(crate) const MAX_GROUP: i64 = 20_000;
const POD_SLOTS: i128 = 110;
const DEFAULT_BOOT_TIME: Duration = Duration::from_secs(60);
// AWS's default and limits for lifecycle hooks.
const DEFAULT_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_HOOK: Duration = Duration::from_secs(48 * 3600);
const MAX_HEARTBEATS: u32 = 100;

const SPEC_FIELDS: &str = "minSize maxSize size zones zoneRebalance bootTime template capacity neverRegister \
    staleFor lingersFor terminationHook deregistrationDelay launchSuspended otherCluster clusterTag";

/// The spec of a node group in the simulated cloud.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupSpec {
    pub name: Name,
    /// `None` for a group that keeps its size.
    pub bounds: Option<RangeInclusive<usize>>,
    pub size: Option<usize>,
    /// Nodes of the input that are in it. They count towards `size`.
    pub members: Vec<Name>,
    pub zones: Vec<Name>,
    pub rebalances: bool,
    pub boot_time: Duration,
    pub labels: Labels,
    /// The keys of more labels whose value is the node's zone.
    pub zone_labels: Vec<Name>,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    /// The most machines that the cloud can give it.
    pub capacity: usize,
    pub never_register: NeverRegister,
    /// How far its listing lags.
    pub stale_for: Duration,
    /// How long a terminated instance stays listed as running.
    pub lingers_for: Duration,
    pub hook: Option<Hook>,
    /// How long a load balancer holds a terminating instance back before the hook begins.
    pub deregistration_delay: Duration,
    pub is_launch_suspended: bool,
    /// Its machines are nodes of another cluster, and never register in this one.
    pub is_of_other_cluster: bool,
    /// Its tags name the cluster that it belongs to.
    pub has_cluster_tag: bool,
}

/// The instances that run, but never become a Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NeverRegister {
    Named(Vec<Name>),
    /// All but those of time 0.
    Launched,
}

impl Default for NeverRegister {
    fn default() -> Self {
        Self::Named(Vec::new())
    }
}

impl GroupSpec {
    /// An empty group that keeps its size, in a cloud that has no faults.
    pub(crate) fn named(name: Name) -> Self {
        let (boot_time, capacity) = (DEFAULT_BOOT_TIME, MAX_GROUP as usize);
        Self { name, boot_time, capacity, has_cluster_tag: true, ..Self::default() }
    }

    pub fn starting_size(&self) -> usize {
        let wanted = self.size.or(self.bounds.as_ref().map(|bounds| *bounds.start()));
        wanted.unwrap_or(0).max(self.members.len())
    }

    /// How many instances of time 0 are not among the `members`, and so are named by number.
    pub fn numbered_at_start(&self) -> usize {
        self.starting_size() - self.members.len()
    }

    pub fn instance_name(&self, number: usize) -> Name {
        format!("{}-{number}", self.name).into()
    }

    /// The number of the instance that would have this name.
    pub fn number_of(&self, instance: &str) -> Option<usize> {
        let number = instance.rsplit_once('-')?.1.parse().ok()?;
        (number > 0 && self.instance_name(number) == instance).then_some(number)
    }
}

pub(crate) fn node_group(root: Field<'_>) -> GroupSpec {
    let spec = root.get("spec").required("a spec").only(SPEC_FIELDS);
    let template = spec.get("template").required("a template").only("allocatable labels taints");
    let (min, max) = (spec.get("minSize"), spec.get("maxSize"));
    let least: i64 = min.integer_in(0, MAX_GROUP).unwrap_or(0);
    let most: i64 = max.integer_in(least, i32::MAX.into()).unwrap_or(MAX_GROUP);
    let mut allocatable = template.get("allocatable").required("the resources of a node").resources();
    allocatable.fill_from(&[(Resource::Pods, POD_SLOTS)].into_iter().collect());
    let name = check_length(root.get("metadata").get("name"), MAX_NAME).required_word();
    let mut group = GroupSpec {
        bounds: (min.is_set() || max.is_set()).then_some(least as usize..=most as usize),
        size: spec.get("size").integer_in(least, most.min(MAX_GROUP)),
        zones: spec.get("zones").words(),
        rebalances: spec.get("zoneRebalance").flag(),
        boot_time: spec.get("bootTime").duration().unwrap_or(DEFAULT_BOOT_TIME),
        labels: template.get("labels").labels(),
        taints: taints(template.get("taints")),
        allocatable,
        capacity: spec.get("capacity").integer_in(0, MAX_GROUP).unwrap_or(MAX_GROUP as usize),
        stale_for: spec.get("staleFor").duration().unwrap_or_default(),
        lingers_for: spec.get("lingersFor").duration().unwrap_or_default(),
        hook: spec.get("terminationHook").present().map(hook),
        deregistration_delay: spec.get("deregistrationDelay").duration().unwrap_or_default(),
        is_launch_suspended: spec.get("launchSuspended").flag(),
        is_of_other_cluster: spec.get("otherCluster").flag(),
        has_cluster_tag: spec.get("clusterTag").present().is_none_or(Field::flag),
        ..GroupSpec::named(name)
    };
    group.never_register = never_register(spec.get("neverRegister"), &group);
    if group.stale_for + group.lingers_for >= CloudSnapshot::MAX_LAG {
        let longest = format_duration(CloudSnapshot::MAX_LAG);
        root.note(format!("its listing lags by {longest} or more, which the autoscaler does not allow for"));
    }
    group
}

fn never_register(field: Field<'_>, group: &GroupSpec) -> NeverRegister {
    let instance = |item: Field<'_>| {
        let name = item.word().filter(|name| group.number_of(name).is_some());
        name.or_else(|| item.reject(format!("expected an instance such as {}", group.instance_name(1))))
    };
    match field.value.as_array() {
        Some(_) => NeverRegister::Named(field.items().filter_map(instance).collect()),
        None if field.flag() => NeverRegister::Launched,
        None => NeverRegister::default(),
    }
}

fn hook(field: Field<'_>) -> Hook {
    field.only("name heartbeatTimeout totalTimeout");
    let timeout = |key| {
        let time = field.get(key).duration()?;
        if time.is_zero() { field.get(key).reject("expected more than 0s") } else { Some(time) }
    };
    let heartbeat = timeout("heartbeatTimeout").unwrap_or(DEFAULT_HEARTBEAT_TIMEOUT);
    let name = field.get("name").word().unwrap_or(Name::new_static("drain"));
    Hook::new(name, heartbeat, timeout("totalTimeout").unwrap_or(MAX_HOOK.min(heartbeat * MAX_HEARTBEATS)))
}
