//! The Node object: its registration, and its status. The Lease needs no decision, so the driver renews it.

use std::time::Duration;

use holdfast_model::{ConditionDetail, Name, NodeConditionType, Time, Version};

use super::context::{CallSlot, Context};
use super::eviction::available_memory;
use super::node::{DISK_FLOOR_PERCENT, LocalNode};
use super::protocol::{ApiCall, NodeStats, ObservedNode, ResourceStats, RuntimeCall};
use super::status::{Amounts, NodeAddress, NodeCondition, NodeImage, NodeStatus, condition_status};

/// The kubelet whose behaviour the agent follows. Tools compare this with the API server's version.
const VERSION: &str = concat!("v1.34.0+holdfast-", env!("CARGO_PKG_VERSION"));
const HEALTH_INTERVAL: Duration = Duration::from_secs(5);
/// As with the kubelet, the runtime may be down for this long, so that restarting it costs no pod.
const RUNTIME_TIMEOUT: Duration = Duration::from_secs(30);
const RELIST_THRESHOLD: Duration = Duration::from_secs(3 * 60);
/// An unchanged status is posted this often.
const REPORT_INTERVAL: Duration = Duration::from_secs(5 * 60);
/// A pressure lasts this long after it was last seen, so that its condition does not flap.
const PRESSURE_TRANSITION_PERIOD: Duration = Duration::from_secs(5 * 60);
const NOT_LISTING: &str = "the container runtime does not list its pods";
const PROCESS_FLOOR_PERCENT: i128 = 5;

/// Each pressure condition, with its reason when true and its reason when false.
const PRESSURES: [(NodeConditionType, &str, &str); 3] = [
    (NodeConditionType::MemoryPressure, "KubeletHasInsufficientMemory", "KubeletHasSufficientMemory"),
    (NodeConditionType::DiskPressure, "KubeletHasDiskPressure", "KubeletHasNoDiskPressure"),
    (NodeConditionType::PidPressure, "KubeletHasInsufficientPID", "KubeletHasSufficientPID"),
];

/// Registers the Node, and keeps its status and conditions up to date.
#[derive(Default)]
pub(super) struct NodeStatusManager {
    /// `None` until the API has answered.
    view: Option<Option<ObservedNode>>,
    /// A node that is deleted under the agent is meant to be gone.
    was_registered: bool,
    write: CallSlot,
    written: Option<(Version, Time)>,
    health: CallSlot,
    /// `None` until the runtime has answered, or has had its time.
    runtime_error: Option<Option<Name>>,
    healthy_at: Time,
    pub(super) listed_at: Time,
    networks: CallSlot<Vec<String>>,
    sent_networks: Vec<String>,
    /// In the order of `PRESSURES`.
    pressure_until: [Time; 3],
}

impl NodeStatusManager {
    pub(super) fn new(now: Time) -> Self {
        Self { healthy_at: now, listed_at: now, ..Self::default() }
    }

    pub(super) fn set_node(&mut self, view: Option<ObservedNode>) {
        self.was_registered |= view.is_some();
        self.view = Some(view);
    }

    pub(super) fn observed_node(&self) -> Option<&ObservedNode> {
        self.view.as_ref()?.as_ref()
    }

    pub(super) fn has_memory_pressure(&self, now: Time) -> bool {
        now < self.pressure_until[0]
    }

    pub(super) fn step(
        &mut self,
        context: &mut Context<'_>,
        stats: Option<&NodeStats>,
        images: &[NodeImage],
    ) {
        match self.health.repeat(context, HEALTH_INTERVAL, RuntimeCall::Health) {
            Some(Ok(_)) => (self.runtime_error, self.healthy_at) = (Some(None), context.now),
            Some(Err(why)) => self.runtime_error = Some(Some(why)),
            None => {}
        }
        if let Some(stats) = stats {
            let is_under =
                |ResourceStats { capacity, available }, percent| available * 100 < capacity * percent;
            let is_short = available_memory(context, stats) < context.node.options.memory_threshold;
            let lacks_disk = is_under(stats.disk, DISK_FLOOR_PERCENT);
            let pressed = [is_short, lacks_disk, is_under(stats.processes, PROCESS_FLOOR_PERCENT)];
            for index in (0..PRESSURES.len()).filter(|index| pressed[*index]) {
                self.pressure_until[index] = context.now + PRESSURE_TRANSITION_PERIOD;
            }
        }
        self.update_pod_cidrs(context);
        self.report(context, images);
    }

    /// A runtime may make its CNI configuration from them.
    fn update_pod_cidrs(&mut self, context: &mut Context<'_>) {
        if let Some((networks, Ok(_))) = self.networks.receive(context) {
            self.sent_networks = networks;
        }
        let networks = self.observed_node().map(|seen| &seen.pod_networks);
        if let Some(networks) = networks.filter(|new| **new != self.sent_networks).cloned() {
            self.networks.offer(context, networks.clone(), RuntimeCall::SetPodNetworks(networks));
        }
    }

    /// Why the node is not ready. The outer `None` is for a runtime that has yet to answer for the first time.
    fn not_ready_reason(&self, context: &mut Context<'_>) -> Option<Option<Name>> {
        let was_ready = self.observed_node().is_some_and(|seen| seen.node.is_ready());
        let is_overdue = context.is_due(self.healthy_at + RUNTIME_TIMEOUT);
        match self.runtime_error.clone() {
            Some(Some(why)) if is_overdue || !was_ready => Some(Some(why)),
            _ if is_overdue => Some(Some("the container runtime does not answer".into())),
            None => None,
            _ => Some(context.is_due(self.listed_at + RELIST_THRESHOLD).then(|| NOT_LISTING.into())),
        }
    }

    fn report(&mut self, context: &mut Context<'_>, images: &[NodeImage]) {
        if let Some(((), Err(_))) = self.write.receive(context) {
            self.written = None;
        }
        let (Some(not_ready_reason), Some(view)) = (self.not_ready_reason(context), &self.view) else {
            return;
        };
        let ready = match &not_ready_reason {
            None => ConditionDetail::new("KubeletReady", "holdfast's node agent is posting ready status"),
            Some(why) => ConditionDetail::new("KubeletNotReady", why.clone()),
        };
        let old = view.as_ref().map(|seen| &seen.status);
        let (mut has_changed, mut conditions, now) = (false, Vec::new(), Some(context.now.whole_seconds()));
        let mut add = |kind: NodeConditionType, holds: bool, ConditionDetail { reason, message }| {
            let (r#type, status) = (Name::from(kind.name()), condition_status(holds));
            let mut before = old.iter().flat_map(|status| &status.conditions);
            let old = before.find(|old| old.r#type == r#type && old.status == status);
            has_changed |= old.is_none_or(|old| (&old.reason, &old.message) != (&reason, &message));
            let (last_heartbeat_time, last_transition_time) =
                (now, old.and_then(|old| old.last_transition_time).or(now));
            conditions.push(NodeCondition {
                r#type,
                status,
                reason,
                message,
                last_heartbeat_time,
                last_transition_time,
            });
        };
        for ((kind, if_so, if_not), until) in PRESSURES.into_iter().zip(self.pressure_until) {
            let holds = context.now < until;
            add(kind, holds, ConditionDetail::new(if holds { if_so } else { if_not }, ""));
        }
        add(NodeConditionType::Ready, not_ready_reason.is_none(), ready);
        let status = NodeStatus { images: images.to_vec(), ..description(context.node) };
        has_changed |= old.is_none_or(|old| NodeStatus { conditions: Vec::new(), ..old.clone() } != status);
        let version = view.as_ref().map(|seen| seen.node.meta.version.clone()).unwrap_or_default();
        let is_due = self.written.as_ref().is_none_or(|(seen, at)| {
            // The watch has yet to bring the last write, or else the API server does not store all of it.
            let retry = if *seen == version { HEALTH_INTERVAL } else { Duration::from_secs(1) };
            context.is_due(*at + if has_changed { retry } else { REPORT_INTERVAL })
        });
        if is_due && (view.is_some() || !self.was_registered) && self.write.is_free(context) {
            let call = if view.is_some() { ApiCall::SetNodeStatus } else { ApiCall::Register };
            self.written = Some((version, context.now));
            self.write.send(context, (), call(NodeStatus { conditions, ..status }.into()));
        }
    }
}

/// What stays the same while the agent runs.
fn description(node: &LocalNode) -> NodeStatus {
    let address = |kind: &str, address: String| NodeAddress { r#type: kind.into(), address };
    let internal = node.ips().into_iter().map(|ip| address("InternalIP", ip));
    let external = node.options.external_address.map(|ip| address("ExternalIP", ip.to_string()));
    let host_name = address("Hostname", node.options.node_name.to_string());
    let mut status = NodeStatus {
        capacity: Amounts(node.capacity()),
        allocatable: Amounts(node.allocatable()),
        addresses: internal.chain(external).chain([host_name]).collect(),
        node_info: node.machine.info.clone(),
        ..NodeStatus::default()
    };
    status.daemon_endpoints.kubelet_endpoint.port = node.options.port;
    (status.node_info.kubelet_version, status.node_info.operating_system) = (VERSION.into(), "linux".into());
    status
}
