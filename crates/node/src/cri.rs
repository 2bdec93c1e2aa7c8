//! The messages of CRI's `runtime.v1`, with only the fields that are used. Messages of one shape share a type.

use std::collections::BTreeMap;

pub type Pairs = BTreeMap<String, String>;

// Values of `Mount::propagation`.
pub const PRIVATE: i32 = 0;
pub const HOST_TO_CONTAINER: i32 = 1;
pub const BIDIRECTIONAL: i32 = 2;

// Values in `Namespaces`.
pub const OF_POD: i32 = 0;
pub const OF_CONTAINER: i32 = 1;
pub const OF_NODE: i32 = 2;
pub const OF_TARGET: i32 = 3;

// Values of `state`.
pub const SANDBOX_READY: i32 = 0;
pub const CONTAINER_CREATED: i32 = 0;
pub const CONTAINER_RUNNING: i32 = 1;
pub const CONTAINER_EXITED: i32 = 2;

/// A value of `LinuxConfiguration::cgroup_driver`.
pub const SYSTEMD_CGROUPS: i32 = 0;

// Labels and annotations that crictl, log shippers and the runtimes themselves read.
pub const POD_UID: &str = "io.kubernetes.pod.uid";
pub const POD_NAME: &str = "io.kubernetes.pod.name";
pub const POD_NAMESPACE: &str = "io.kubernetes.pod.namespace";
pub const CONTAINER_NAME: &str = "io.kubernetes.container.name";
pub const MESSAGE_POLICY: &str = "io.kubernetes.container.terminationMessagePolicy";

/// Each field is its tag, its name, its type, and its form on the wire.
macro_rules! messages {
    ($($name:ident { $($tag:tt $field:ident: $type:ty = [$($form:tt)*],)* })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name { $(#[prost($($form)*, tag = $tag)] pub $field: $type,)* }
    )*};
}

messages! {
    Id { 1 id: String = [string], }
    Url { 1 url: String = [string], }
    Int64 { 1 value: i64 = [int64], }
    Uint64 { 1 value: u64 = [uint64], }

    Version {
        2 runtime_name: String = [string],
        3 runtime_version: String = [string],
    }
    StatusRequest { 1 verbose: bool = [bool], }
    StatusResponse {
        1 status: RuntimeStatus = [message, required],
        2 info: Pairs = [btree_map = "string, string"],
    }
    RuntimeStatus { 1 conditions: Vec<RuntimeCondition> = [message, repeated], }
    RuntimeCondition {
        1 kind: String = [string],
        2 status: bool = [bool],
        3 reason: String = [string],
        4 message: String = [string],
    }
    RuntimeConfigResponse { 1 linux: Option<LinuxConfiguration> = [message, optional], }
    LinuxConfiguration { 1 cgroup_driver: i32 = [int32], }
    UpdateRuntimeConfig { 1 runtime: RuntimeConfig = [message, required], }
    RuntimeConfig { 1 network: NetworkConfig = [message, required], }
    NetworkConfig { 1 pod_cidr: String = [string], }

    ListSandboxes { 1 filter: SandboxFilter = [message, required], }
    SandboxFilter { 3 labels: Pairs = [btree_map = "string, string"], }
    Sandboxes { 1 items: Vec<Sandbox> = [message, repeated], }
    Sandbox {
        1 id: String = [string],
        2 metadata: SandboxMetadata = [message, required],
        3 state: i32 = [int32],
        5 labels: Pairs = [btree_map = "string, string"],
    }
    SandboxMetadata {
        1 name: String = [string],
        2 uid: String = [string],
        3 namespace: String = [string],
        4 attempt: u32 = [uint32],
    }
    SandboxStatusResponse { 1 status: SandboxStatus = [message, required], }
    SandboxStatus {
        5 network: SandboxNetwork = [message, required],
        8 annotations: Pairs = [btree_map = "string, string"],
    }
    SandboxNetwork {
        1 ip: String = [string],
        2 additional_ips: Vec<PodIp> = [message, repeated],
    }
    PodIp { 1 ip: String = [string], }

    RunSandbox {
        1 config: SandboxConfig = [message, required],
        2 runtime_handler: String = [string],
    }
    SandboxConfig {
        1 metadata: SandboxMetadata = [message, required],
        2 hostname: String = [string],
        3 log_directory: String = [string],
        4 dns: Dns = [message, required],
        5 ports: Vec<PortMapping> = [message, repeated],
        6 labels: Pairs = [btree_map = "string, string"],
        7 annotations: Pairs = [btree_map = "string, string"],
        8 linux: LinuxSandbox = [message, required],
    }
    Dns {
        1 servers: Vec<String> = [string, repeated],
        2 searches: Vec<String> = [string, repeated],
        3 options: Vec<String> = [string, repeated],
    }
    PortMapping {
        1 protocol: i32 = [int32],
        2 container_port: i32 = [int32],
        3 host_port: i32 = [int32],
        4 host_ip: String = [string],
    }
    LinuxSandbox {
        1 cgroup_parent: String = [string],
        2 security: SandboxSecurity = [message, required],
        3 sysctls: Pairs = [btree_map = "string, string"],
        5 resources: Resources = [message, required],
    }
    SandboxSecurity {
        1 namespaces: Namespaces = [message, required],
        3 run_as_user: Option<Int64> = [message, optional],
        5 supplemental_groups: Vec<i64> = [int64, repeated],
        6 privileged: bool = [bool],
        8 run_as_group: Option<Int64> = [message, optional],
        9 seccomp: Option<Profile> = [message, optional],
    }
    Namespaces {
        1 network: i32 = [int32],
        2 pid: i32 = [int32],
        3 ipc: i32 = [int32],
        4 target_id: String = [string],
    }
    Profile {
        1 kind: i32 = [int32],
        2 localhost_ref: String = [string],
    }

    ListContainers { 1 filter: ContainerFilter = [message, required], }
    ContainerFilter { 4 labels: Pairs = [btree_map = "string, string"], }
    Containers { 1 items: Vec<Container> = [message, repeated], }
    Container {
        1 id: String = [string],
        2 sandbox_id: String = [string],
        3 metadata: ContainerMetadata = [message, required],
        5 image_ref: String = [string],
        6 state: i32 = [int32],
        10 image_id: String = [string],
    }
    ContainerMetadata {
        1 name: String = [string],
        2 attempt: u32 = [uint32],
    }
    ContainerStatusResponse { 1 status: ContainerStatus = [message, required], }
    ContainerStatus {
        1 id: String = [string],
        2 metadata: ContainerMetadata = [message, required],
        3 state: i32 = [int32],
        5 started_at: i64 = [int64],
        6 finished_at: i64 = [int64],
        7 exit_code: i32 = [int32],
        8 image: ImageSpec = [message, required],
        9 image_ref: String = [string],
        10 reason: String = [string],
        11 message: String = [string],
        13 annotations: Pairs = [btree_map = "string, string"],
        14 mounts: Vec<Mount> = [message, repeated],
        15 log_path: String = [string],
        16 resources: ContainerResources = [message, required],
    }
    ContainerResources { 1 linux: Option<Resources> = [message, optional], }

    CreateContainer {
        1 sandbox_id: String = [string],
        2 config: ContainerConfig = [message, required],
        3 sandbox: SandboxConfig = [message, required],
    }
    ContainerConfig {
        1 metadata: ContainerMetadata = [message, required],
        2 image: ImageSpec = [message, required],
        3 command: Vec<String> = [string, repeated],
        4 args: Vec<String> = [string, repeated],
        5 working_dir: String = [string],
        6 env: Vec<Variable> = [message, repeated],
        7 mounts: Vec<Mount> = [message, repeated],
        9 labels: Pairs = [btree_map = "string, string"],
        10 annotations: Pairs = [btree_map = "string, string"],
        11 log_path: String = [string],
        12 stdin: bool = [bool],
        13 stdin_once: bool = [bool],
        14 tty: bool = [bool],
        15 linux: LinuxContainer = [message, required],
    }
    Variable {
        1 key: String = [string],
        2 value: String = [string],
    }
    Mount {
        1 container_path: String = [string],
        2 host_path: String = [string],
        3 readonly: bool = [bool],
        4 selinux_relabel: bool = [bool],
        5 propagation: i32 = [int32],
    }
    LinuxContainer {
        1 resources: Resources = [message, required],
        2 security: ContainerSecurity = [message, required],
    }
    Resources {
        1 cpu_period: i64 = [int64],
        2 cpu_quota: i64 = [int64],
        3 cpu_shares: i64 = [int64],
        4 memory_limit: i64 = [int64],
        5 oom_score_adj: i64 = [int64],
        9 unified: Pairs = [btree_map = "string, string"],
        10 memory_and_swap_limit: i64 = [int64],
    }
    ContainerSecurity {
        1 capabilities: Capabilities = [message, required],
        2 privileged: bool = [bool],
        3 namespaces: Namespaces = [message, required],
        5 run_as_user: Option<Int64> = [message, optional],
        6 run_as_username: String = [string],
        7 readonly_rootfs: bool = [bool],
        8 supplemental_groups: Vec<i64> = [int64, repeated],
        11 no_new_privileges: bool = [bool],
        12 run_as_group: Option<Int64> = [message, optional],
        13 masked_paths: Vec<String> = [string, repeated],
        14 readonly_paths: Vec<String> = [string, repeated],
        15 seccomp: Option<Profile> = [message, optional],
        16 apparmor: Option<Profile> = [message, optional],
    }
    Capabilities {
        1 add: Vec<String> = [string, repeated],
        2 drop: Vec<String> = [string, repeated],
    }
    StopContainer {
        1 id: String = [string],
        2 seconds: i64 = [int64],
    }
    UpdateContainer {
        1 id: String = [string],
        2 resources: Resources = [message, required],
    }

    ExecSync {
        1 id: String = [string],
        2 command: Vec<String> = [string, repeated],
        3 seconds: i64 = [int64],
    }
    ExecSyncResponse {
        1 stdout: Vec<u8> = [bytes],
        2 stderr: Vec<u8> = [bytes],
        3 exit_code: i32 = [int32],
    }
    Exec {
        1 id: String = [string],
        2 command: Vec<String> = [string, repeated],
        3 tty: bool = [bool],
        4 stdin: bool = [bool],
        5 stdout: bool = [bool],
        6 stderr: bool = [bool],
    }
    Attach {
        1 id: String = [string],
        2 stdin: bool = [bool],
        3 tty: bool = [bool],
        4 stdout: bool = [bool],
        5 stderr: bool = [bool],
    }

    PortForward { 1 id: String = [string], 2 ports: Vec<i32> = [int32, repeated], }
    ListStats { 1 filter: Id = [message, required], }
    AllStats { 1 items: Vec<Stats> = [message, repeated], }
    Stats {
        1 attributes: Id = [message, required],
        2 cpu: Option<Meter> = [message, optional],
        3 memory: Option<Meter> = [message, optional],
        4 writable_layer: FilesystemUsage = [message, required],
    }
    Meter {
        1 timestamp: i64 = [int64],
        2 reading: Uint64 = [message, required],
    }
    FilesystemUsage {
        2 mount_point: Id = [message, required],
        3 used_bytes: Uint64 = [message, required],
    }
    Filesystems { 1 items: Vec<FilesystemUsage> = [message, repeated], }

    ImageSpec {
        1 image: String = [string],
        18 user_specified_image: String = [string],
    }
    AboutImage { 1 image: ImageSpec = [message, required], }
    ImageStatusResponse { 1 image: Option<Image> = [message, optional], }
    Images { 1 items: Vec<Image> = [message, repeated], }
    Image {
        1 id: String = [string],
        2 tags: Vec<String> = [string, repeated],
        3 digests: Vec<String> = [string, repeated],
        4 size: u64 = [uint64],
        5 uid: Option<Int64> = [message, optional],
        6 username: String = [string],
        8 pinned: bool = [bool],
    }
    PullImage {
        1 image: ImageSpec = [message, required],
        2 login: Option<Login> = [message, optional],
        3 sandbox: SandboxConfig = [message, required],
    }
    Login {
        1 username: String = [string],
        2 password: String = [string],
        3 auth: String = [string],
    }
}

impl AboutImage {
    pub fn named(image: &str) -> Self {
        Self { image: ImageSpec { image: image.to_owned(), ..ImageSpec::default() } }
    }
}
