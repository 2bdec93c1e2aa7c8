//! The status of a pod and of the node, as the API spells it.
//!
//! Empty fields are written too, so that a merge patch clears what they held.

use std::collections::BTreeMap;

use holdfast_model::{Name, Quantity, Resource, ResourceRequirements, Resources, Time};
use serde::{Deserialize, Serialize};

macro_rules! objects {
    ($($visibility:vis $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $visibility struct $name { $($(#[$attribute])* pub(super) $field: $type,)* }
    )*};
}

objects! {
    pub PodStatus {
        observed_generation: i64,
        phase: Name,
        reason: Name,
        message: Name,
        conditions: Vec<PodCondition>,
        #[serde(rename = "hostIP")] host_ip: String,
        #[serde(rename = "hostIPs")] host_ips: Vec<Ip>,
        #[serde(rename = "podIP")] pod_ip: String,
        #[serde(rename = "podIPs")] pod_ips: Vec<Ip>,
        start_time: Option<Time>,
        init_container_statuses: Vec<ContainerStatus>,
        container_statuses: Vec<ContainerStatus>,
        ephemeral_container_statuses: Vec<ContainerStatus>,
    }
    pub(super) Ip { ip: String, }
    pub(super) PodCondition {
        r#type: Name,
        status: Name,
        reason: Name,
        message: Name,
        observed_generation: i64,
        last_probe_time: Option<Time>,
        last_transition_time: Option<Time>,
    }
    pub(super) ContainerStatus {
        name: Name,
        state: State,
        last_state: State,
        ready: bool,
        started: Option<bool>,
        restart_count: u32,
        image: String,
        #[serde(rename = "imageID")] image_id: String,
        #[serde(rename = "containerID")] container_id: String,
        allocated_resources: Amounts,
        resources: Option<Size>,
        volume_mounts: Vec<MountStatus>,
    }
    pub(super) State { waiting: Option<Waiting>, running: Option<Running>, terminated: Option<Terminated>, }
    pub(super) Waiting { reason: Name, message: Name, }
    pub(super) Running { started_at: Option<Time>, }
    pub(super) Terminated {
        exit_code: i32,
        reason: Name,
        message: Name,
        started_at: Option<Time>,
        finished_at: Option<Time>,
        #[serde(rename = "containerID")] container_id: String,
    }
    pub(super) Size { requests: Amounts, limits: Amounts, }
    pub(super) MountStatus { name: Name, mount_path: String, read_only: bool, recursive_read_only: Option<Name>, }

    pub NodeStatus {
        capacity: Amounts,
        allocatable: Amounts,
        conditions: Vec<NodeCondition>,
        addresses: Vec<NodeAddress>,
        daemon_endpoints: Endpoints,
        node_info: NodeInfo,
        images: Vec<NodeImage>,
    }
    pub(super) NodeCondition {
        r#type: Name,
        status: Name,
        reason: Name,
        message: Name,
        last_heartbeat_time: Option<Time>,
        last_transition_time: Option<Time>,
    }
    pub(super) NodeAddress { r#type: Name, address: String, }
    pub(super) Endpoints { kubelet_endpoint: Endpoint, }
    pub(super) Endpoint { #[serde(rename = "Port")] port: u16, }
    pub(super) NodeImage { names: Vec<String>, size_bytes: u64, }
}

/// The `nodeInfo` of a Node's status.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeInfo {
    #[serde(rename = "machineID")]
    pub machine_id: Name,
    #[serde(rename = "systemUUID")]
    pub system_uuid: Name,
    #[serde(rename = "bootID")]
    pub boot_id: Name,
    pub kernel_version: Name,
    pub os_image: Name,
    pub container_runtime_version: Name,
    pub kubelet_version: Name,
    pub operating_system: Name,
    pub architecture: Name,
}

/// A list of resources. It is compared by value, since the API server respells quantities.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, String>", into = "BTreeMap<String, String>")]
pub(super) struct Amounts(pub(super) Resources);

impl From<BTreeMap<String, String>> for Amounts {
    fn from(texts: BTreeMap<String, String>) -> Self {
        let amount = |(name, text): (String, String)| {
            let resource = Resource::named(&name);
            let amount = resource.amount_of(text.parse::<Quantity>().ok()?);
            Some((resource, amount))
        };
        Self(texts.into_iter().filter_map(amount).collect())
    }
}

impl From<Amounts> for BTreeMap<String, String> {
    fn from(Amounts(amounts): Amounts) -> Self {
        amounts.iter().map(|(resource, amount)| (resource.to_string(), resource.format(amount))).collect()
    }
}

impl From<ResourceRequirements> for Size {
    fn from(ResourceRequirements { requests, limits }: ResourceRequirements) -> Self {
        Self { requests: Amounts(requests), limits: Amounts(limits) }
    }
}

impl Terminated {
    /// The kubelet's status for a container that the runtime no longer has.
    pub(super) fn unknown() -> Self {
        let message = "The container could not be located when the pod was terminated".into();
        Self { exit_code: 137, reason: "ContainerStatusUnknown".into(), message, ..Self::default() }
    }
}

impl From<Size> for ResourceRequirements {
    fn from(Size { requests, limits }: Size) -> Self {
        Self { requests: requests.0, limits: limits.0 }
    }
}

pub(super) fn condition_status(holds: bool) -> Name {
    Name::new_static(if holds { "True" } else { "False" })
}

impl PodStatus {
    pub(super) fn of_container(&self, name: &str) -> Option<&ContainerStatus> {
        let lasting = self.init_container_statuses.iter().chain(&self.container_statuses);
        lasting.chain(&self.ephemeral_container_statuses).find(|status| status.name == name)
    }

    pub(super) fn condition(&self, kind: &str) -> Option<&PodCondition> {
        self.conditions.iter().find(|condition| condition.r#type == kind)
    }
}
