//! What it takes to run a pod, as the API spells it. The model's pod has only what it takes to place one.
//!
//! Each `rest` collects the fields that are not named here, so that what a later Kubernetes adds is refused,
//! and not overlooked.

use std::collections::BTreeMap;
use std::sync::Arc;

use holdfast_model::{Name, Pod};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::status::PodStatus;
use crate::PodUid;
use crate::cri::Pairs;

pub(super) type Rest = BTreeMap<String, IgnoredAny>;

/// A pod that is bound to this node.
#[derive(Clone, Debug, Default)]
pub struct BoundPod {
    pub(super) model: Arc<Pod>,
    pub(super) generation: i64,
    pub(super) annotations: Pairs,
    uid: PodUid,
    pub(super) spec: Spec,
    pub(super) status: PodStatus,
    /// Why its spec could not be parsed.
    pub(super) problem: Option<String>,
}

impl BoundPod {
    /// `model` is the same object, converted.
    pub fn new(model: Arc<Pod>, object: &Value) -> Self {
        let (metadata, spec) = (&object["metadata"], Spec::deserialize(&object["spec"]));
        Self {
            uid: model.uid().into(),
            model,
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            annotations: Pairs::deserialize(&metadata["annotations"]).unwrap_or_default(),
            status: PodStatus::deserialize(&object["status"]).unwrap_or_default(),
            problem: spec.as_ref().err().map(ToString::to_string),
            spec: spec.unwrap_or_default(),
        }
    }

    pub fn uid(&self) -> &PodUid {
        &self.uid
    }
}

macro_rules! objects {
    ($($name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub(super) struct $name { $($(#[$attribute])* pub(super) $field: $type,)* }
    )*};
}

objects! {
    Spec {
        init_containers: Vec<ContainerSpec>,
        containers: Vec<ContainerSpec>,
        ephemeral_containers: Vec<ContainerSpec>,
        volumes: Vec<VolumeSpec>,
        restart_policy: RestartPolicy,
        active_deadline_seconds: Option<u64>,
        readiness_gates: Vec<ReadinessGate>,
        service_account_name: Name,
        image_pull_secrets: Vec<Selection>,
        enable_service_links: Option<bool>,
        security_context: Security,
        host_network: bool,
        #[serde(rename = "hostPID")] host_pid: bool,
        #[serde(rename = "hostIPC")] host_ipc: bool,
        host_users: Option<bool>,
        share_process_namespace: bool,
        hostname: String,
        subdomain: String,
        #[serde(rename = "setHostnameAsFQDN")] set_hostname_as_fqdn: bool,
        host_aliases: Vec<HostAlias>,
        dns_policy: Name,
        dns_config: DnsConfig,
        os: Selection,
        #[serde(flatten)] rest: Rest,
    }
    ReadinessGate { condition_type: Name, }
    HostAlias { ip: String, hostnames: Vec<String>, }
    DnsConfig { nameservers: Vec<String>, searches: Vec<String>, options: Vec<Setting>, }
    Setting { name: String, value: Option<String>, }

    ContainerSpec {
        name: Name,
        image: String,
        image_pull_policy: Name,
        command: Vec<String>,
        args: Vec<String>,
        working_dir: String,
        ports: Vec<PortSpec>,
        env: Vec<Variable>,
        env_from: Vec<Variables>,
        volume_mounts: Vec<VolumeMount>,
        restart_policy: Option<RestartPolicy>,
        startup_probe: Option<Probe>,
        liveness_probe: Option<Probe>,
        readiness_probe: Option<Probe>,
        lifecycle: Lifecycle,
        termination_message_path: String,
        termination_message_policy: String,
        security_context: Security,
        stdin: bool,
        stdin_once: bool,
        tty: bool,
        target_container_name: Name,
        #[serde(flatten)] rest: Rest,
    }
    PortSpec {
        name: Name,
        container_port: u16,
        host_port: u16,
        protocol: Name,
        #[serde(rename = "hostIP")] host_ip: String,
        #[serde(flatten)] rest: Rest,
    }
    VolumeMount {
        name: Name,
        mount_path: String,
        read_only: bool,
        sub_path: String,
        sub_path_expr: String,
        mount_propagation: Name,
        recursive_read_only: Option<Name>,
        #[serde(flatten)] rest: Rest,
    }

    Variable { name: String, value: String, value_from: Option<ValueSource>, #[serde(flatten)] rest: Rest, }
    ValueSource {
        field_ref: Option<FieldRef>,
        resource_field_ref: Option<ResourceRef>,
        config_map_key_ref: Option<Selection>,
        secret_key_ref: Option<Selection>,
        #[serde(flatten)] rest: Rest,
    }
    Variables {
        prefix: String,
        config_map_ref: Option<Selection>,
        secret_ref: Option<Selection>,
        #[serde(flatten)] rest: Rest,
    }
    FieldRef { field_path: String, }
    ResourceRef { container_name: Name, resource: String, divisor: String, }
    Selection {
        #[serde(alias = "secretName")] name: Name,
        key: String,
        optional: bool,
        items: Vec<Item>,
        default_mode: Option<u32>,
        #[serde(flatten)] rest: Rest,
    }
    Item {
        key: String,
        path: String,
        mode: Option<u32>,
        field_ref: Option<FieldRef>,
        resource_field_ref: Option<ResourceRef>,
        #[serde(flatten)] rest: Rest,
    }

    Probe {
        initial_delay_seconds: u64,
        timeout_seconds: u64,
        period_seconds: u64,
        success_threshold: u32,
        failure_threshold: u32,
        termination_grace_period_seconds: Option<u64>,
        #[serde(flatten)] action: Action,
    }
    Lifecycle { post_start: Option<Action>, pre_stop: Option<Action>, #[serde(flatten)] rest: Rest, }
    Action {
        exec: Option<Command>,
        http_get: Option<Address>,
        tcp_socket: Option<Address>,
        grpc: Option<Address>,
        sleep: Option<Sleep>,
        #[serde(flatten)] rest: Rest,
    }
    Command { command: Vec<String>, }
    Sleep { seconds: u64, }
    Address {
        host: String,
        port: Port,
        scheme: Name,
        path: String,
        http_headers: Vec<Setting>,
        service: Option<String>,
        #[serde(flatten)] rest: Rest,
    }

    Security {
        run_as_user: Option<i64>,
        run_as_group: Option<i64>,
        run_as_non_root: Option<bool>,
        fs_group: Option<u32>,
        supplemental_groups: Vec<i64>,
        supplemental_groups_policy: Option<Name>,
        sysctls: Vec<Setting>,
        privileged: bool,
        allow_privilege_escalation: Option<bool>,
        read_only_root_filesystem: bool,
        capabilities: Capabilities,
        proc_mount: Option<Name>,
        seccomp_profile: Option<Profile>,
        app_armor_profile: Option<Profile>,
        se_linux_options: Rest,
        #[serde(flatten)] rest: Rest,
    }
    Capabilities { add: Vec<String>, drop: Vec<String>, #[serde(flatten)] rest: Rest, }
    Profile { r#type: Name, localhost_profile: String, #[serde(flatten)] rest: Rest, }

    VolumeSpec {
        name: Name,
        empty_dir: Option<EmptyDir>,
        host_path: Option<HostPath>,
        projected: Option<Projected>,
        #[serde(flatten)] content: Content,
    }
    EmptyDir { medium: Name, size_limit: Option<String>, #[serde(flatten)] rest: Rest, }
    HostPath { path: String, r#type: Name, #[serde(flatten)] rest: Rest, }
    Projected { sources: Option<Vec<Content>>, default_mode: Option<u32>, #[serde(flatten)] rest: Rest, }
    Content {
        config_map: Option<Selection>,
        secret: Option<Selection>,
        #[serde(rename = "downwardAPI")] downward_api: Option<Selection>,
        service_account_token: Option<Token>,
        #[serde(flatten)] rest: Rest,
    }
    Token { audience: Name, expiration_seconds: Option<u64>, path: String, #[serde(flatten)] rest: Rest, }
}

/// When a container that has ended is started again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(super) enum RestartPolicy {
    #[default]
    Always,
    OnFailure,
    Never,
}

impl RestartPolicy {
    /// Whether a container that has ended stays ended.
    pub(super) fn is_final(self, exit_code: i32) -> bool {
        self == Self::Never || (self == Self::OnFailure && exit_code == 0)
    }
}

/// A container port, by number or by name.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
pub(super) enum Port {
    Number(u16),
    Name(Name),
}

impl Default for Port {
    fn default() -> Self {
        Self::Number(0)
    }
}

/// The part that a container plays in its pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Init,
    Sidecar,
    Main,
    Ephemeral,
}

impl Role {
    pub(super) fn comes_first(self) -> bool {
        matches!(self, Self::Init | Self::Sidecar)
    }
}

impl Spec {
    /// In the order in which they start. A pod's list only ever grows, at its end.
    pub(super) fn all_containers(&self) -> impl Iterator<Item = (Role, &ContainerSpec)> {
        let role =
            |spec: &ContainerSpec| if spec.restart_policy.is_some() { Role::Sidecar } else { Role::Init };
        (self.init_containers.iter().map(move |spec| (role(spec), spec)))
            .chain(self.containers.iter().map(|spec| (Role::Main, spec)))
            .chain(self.ephemeral_containers.iter().map(|spec| (Role::Ephemeral, spec)))
    }

    /// The volumes that some container mounts.
    pub(super) fn volumes_in_use(&self) -> impl Iterator<Item = &VolumeSpec> {
        self.volumes.iter().filter(|volume| self.all_containers().any(|(_, spec)| spec.mounts(volume)))
    }
}

impl Setting {
    pub(super) fn pair(&self) -> (String, String) {
        (self.name.clone(), self.value.clone().unwrap_or_default())
    }
}

impl ContainerSpec {
    pub(super) fn mounts(&self, volume: &VolumeSpec) -> bool {
        self.volume_mounts.iter().any(|mount| mount.name == volume.name)
    }
}

impl VolumeSpec {
    /// What its files are made from.
    pub(super) fn contents(&self) -> &[Content] {
        let Some(projected) = &self.projected else { return std::slice::from_ref(&self.content) };
        projected.sources.as_deref().unwrap_or_default()
    }
}
