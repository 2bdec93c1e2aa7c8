//! What passes between the agent and its driver.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Amount, Key, Map, Name, Node, Reference, Set, Time, digest};
use holdfast_protocol::REQUEST_TIMEOUT;

use super::limits::{Cgroup, Limits};
use super::spec::BoundPod;
use super::status::{NodeStatus, PodStatus};
use crate::PodUid;
use crate::cri;

/// What the driver tells the agent.
#[derive(Clone, Debug)]
pub enum Input {
    /// All pods of the node; any others are gone.
    Pods(Vec<BoundPod>),
    Pod(Box<BoundPod>),
    PodGone(PodUid),
    /// `None` if the API has no such node.
    Node(Option<Box<ObservedNode>>),
    /// May come late, or never.
    Reply(CallId, Outcome),
}

/// The Node object as the watch last showed it.
#[derive(Clone, Debug)]
pub struct ObservedNode {
    pub node: Arc<Node>,
    pub status: NodeStatus,
    pub pod_networks: Vec<String>,
}

/// What the agent asks of the driver.
#[derive(Debug, Default)]
pub struct Output {
    pub calls: Vec<(CallId, Call)>,
    /// Nobody waits for these any more. They may still take effect.
    pub abandoned: Vec<CallId>,
    pub events: Vec<Event>,
    pub wake_at: Option<Time>,
}

/// Ties a reply to its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub u64);

/// A call that has failed may have taken effect.
pub type Outcome = Result<Reply, Name>;

/// A request that the driver carries out.
#[derive(Clone, Debug)]
pub enum Call {
    Api(ApiCall),
    Runtime(RuntimeCall),
    Host(HostCall),
    /// Gives `Checked`.
    Network(Box<NetworkCheck>),
}

/// A request to the API server.
#[derive(Clone, Debug)]
pub enum ApiCall {
    /// Gives `Data`.
    Fetch(Source),
    /// Applies only to this very version of the pod. It is no failure if that has passed.
    SetPodStatus(Reference, Box<PodStatus>),
    /// Deletes the pod with no grace period, if it has this UID.
    DeletePod(Reference),
    /// Creates the node. It is no failure if it is there already.
    Register(Box<NodeStatus>),
    /// Leaves the conditions of other programs as they are.
    SetNodeStatus(Box<NodeStatus>),
}

/// A request to the container runtime. Stopping or removing what is already gone succeeds.
#[derive(Clone, Debug)]
pub enum RuntimeCall {
    /// Fails if the runtime or its network is not ready.
    Health,
    SetPodNetworks(Vec<String>),
    /// Gives `Listing`.
    List,
    /// Gives `RuntimeState`.
    Inspect(PodUid),
    RunSandbox(Box<cri::RunSandbox>),
    StopSandbox(String),
    /// Also removes its containers.
    RemoveSandbox(String),
    /// Gives `Image`.
    FindImage(String),
    /// Gives `Image`.
    Pull(Box<cri::PullImage>),
    Create(Box<cri::CreateContainer>),
    /// Also links its log.
    Start {
        id: String,
        log: PathBuf,
        link: PathBuf,
    },
    /// Gives `Checked`, and fails only if the command could not be tried.
    Exec(cri::ExecSync),
    Update(Box<cri::UpdateContainer>),
    Stop(cri::StopContainer),
    /// Also removes these files, and the rotated parts of each.
    Remove(String, Vec<PathBuf>),
    /// Gives `Usage`, of one container or of all.
    Usage(Option<String>),
    /// Rotates the logs of these containers, if they have grown too long.
    RotateLogs(Vec<(String, PathBuf)>),
    /// Gives `Images`.
    Images,
    RemoveImage(String),
}

/// A request for the node's cgroups, files or kernel. Each is safe to repeat.
#[derive(Clone, Debug)]
pub enum HostCall {
    /// Gives `NodeStats`.
    NodeStats,
    /// Gives `HostInventory`.
    HostInventory,
    /// Makes the cgroup if need be.
    EnsureCgroup(Cgroup, Limits),
    /// Gives `Bytes`: the working set of each.
    MemoryUsage(Vec<Cgroup>),
    /// Gives `Bytes`: what each directory takes on its disk.
    DiskUsage(Vec<PathBuf>),
    /// Kills what is left in the pod's cgroup.
    RemoveCgroup(PodUid),
    /// Makes the volumes, or brings their files up to date.
    SetUpVolumes(PodUid, Arc<[Volume]>),
    PrepareFiles(PodUid, Box<ContainerFiles>),
    RemoveVolumes(PodUid),
    /// Removes all that the pod has on disk, with its logs.
    RemovePodFiles(PodUid),
}

/// The result of a call that has succeeded.
#[derive(Clone, Debug)]
pub enum Reply {
    Done,
    /// `None` if there is no such object.
    Data(Option<Data>),
    /// The `fingerprint` of each pod that the runtime knows.
    Listing(Map<PodUid, u64>),
    RuntimeState(RuntimeState),
    Image(Option<cri::Image>),
    Images(Images),
    /// The result of a probe or a hook, with the reason if it failed.
    Checked(Result<(), Name>),
    Usage(Vec<cri::Stats>),
    NodeStats(NodeStats),
    HostInventory(HostInventory),
    /// One amount for each item of the call, in order.
    Bytes(Vec<Amount>),
}

impl Call {
    /// How long the agent waits for the answer.
    pub(super) fn timeout(&self) -> Duration {
        /// The kubelet's timeout for a request to the runtime.
        const RUNTIME_TIMEOUT: Duration = Duration::from_secs(2 * 60);
        const MARGIN: Duration = Duration::from_secs(5);
        let extended = |seconds: i64| RUNTIME_TIMEOUT + Duration::from_secs(seconds.unsigned_abs());
        match self {
            Self::Api(_) => REQUEST_TIMEOUT + MARGIN,
            Self::Network(check) => check.timeout.saturating_add(MARGIN),
            Self::Runtime(RuntimeCall::Pull(_)) => 30 * RUNTIME_TIMEOUT,
            Self::Runtime(RuntimeCall::RunSandbox(_)) => 2 * RUNTIME_TIMEOUT,
            Self::Runtime(RuntimeCall::Exec(exec)) => extended(exec.seconds),
            Self::Runtime(RuntimeCall::Stop(stop)) => extended(stop.seconds),
            Self::Runtime(_) | Self::Host(_) => RUNTIME_TIMEOUT,
        }
    }
}

/// Something in the API that pods are made from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    ConfigMap(Key),
    Secret(Key),
    /// The Services of a namespace.
    Services(Name),
    /// The Service `kubernetes` in the default namespace.
    ApiServerService,
    RuntimeClass(Name),
    /// A service account token that is bound to the pod.
    Token {
        pod: Key,
        uid: PodUid,
        account: Name,
        audience: Name,
        seconds: u64,
    },
}

/// The content of a `Source`. `binary` is a ConfigMap's `binaryData`, which no variable can read.
#[derive(Clone, Debug)]
pub enum Data {
    Entries { plain: BTreeMap<String, Vec<u8>>, binary: BTreeMap<String, Vec<u8>> },
    Services(Vec<Service>),
    Handler(String),
    Token { token: String, lifetime: Duration },
}

/// A Service that has a cluster IP.
#[derive(Clone, Debug)]
pub struct Service {
    pub name: String,
    pub address: String,
    pub ports: Vec<ServicePort>,
}

/// One port of a Service.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default)]
pub struct ServicePort {
    pub name: String,
    pub protocol: String,
    pub port: u16,
}

/// What the runtime has of one pod.
#[derive(Clone, Debug, Default)]
pub struct RuntimeState {
    pub sandboxes: Vec<Sandbox>,
    pub containers: Vec<RuntimeContainer>,
}

/// A pod sandbox in the runtime.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sandbox {
    pub id: String,
    pub attempt: u32,
    pub is_ready: bool,
    pub addresses: Vec<String>,
}

/// A container in the runtime.
#[derive(Clone, Debug)]
pub struct RuntimeContainer {
    pub sandbox: String,
    pub status: cri::ContainerStatus,
    /// Its termination message, once it has exited.
    pub termination_log: String,
}

/// A digest of the state of one sandbox or container. A pod's is the wrapping sum of its parts'.
pub fn fingerprint(id: &str, state: i32) -> u64 {
    digest(format!("{state}{id}").as_bytes())
}

impl RuntimeState {
    pub fn fingerprint(&self) -> u64 {
        let sandboxes =
            self.sandboxes.iter().map(|sandbox| fingerprint(&sandbox.id, (!sandbox.is_ready).into()));
        let containers =
            self.containers.iter().map(|found| fingerprint(&found.status.id, found.status.state));
        sandboxes.chain(containers).fold(0, u64::wrapping_add)
    }
}

/// The runtime's images, and the state of their disk.
#[derive(Clone, Debug, Default)]
pub struct Images {
    pub all: Vec<cri::Image>,
    /// The ids and digests of the images that a container or the sandboxes need.
    pub in_use: Set<String>,
    pub disk: ResourceStats,
}

/// How much of a resource the node has, and how much of it is free.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ResourceStats {
    pub capacity: Amount,
    pub available: Amount,
}

/// The signals for eviction and for the node's pressure conditions.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeStats {
    /// Includes what the kernel could reclaim from its caches.
    pub available_memory: Amount,
    /// Excludes reclaimable caches.
    pub memory_of_pods: Amount,
    pub disk: ResourceStats,
    pub processes: ResourceStats,
}

/// The pods that have left traces on the node, and the node's files for name resolution.
#[derive(Clone, Debug, Default)]
pub struct HostInventory {
    /// The pods that have a cgroup or a directory.
    pub pods: Set<PodUid>,
    /// The node's `resolv.conf`.
    pub resolver: String,
    pub hosts: String,
}

/// A volume as it is to be on disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    pub name: Name,
    pub path: PathBuf,
    pub kind: VolumeKind,
    /// The pod's `fsGroup`.
    pub group: Option<u32>,
    /// It has the sticky bit, as do those that the kubelet gives a tmpfs.
    pub is_sticky: bool,
}

/// What backs a volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VolumeKind {
    Directory,
    /// A tmpfs of this many bytes.
    Memory(Amount),
    /// Files by their paths within the volume. They are updated atomically.
    Files(BTreeMap<String, File>),
    /// A path of the host, with the `type` that it must have.
    HostPath(Name),
}

/// One file of a ConfigMap, Secret, downward API or projected volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub content: Vec<u8>,
    pub mode: u32,
    pub owner: Option<u32>,
}

/// What must be on disk before a container is created.
#[derive(Clone, Debug, Default)]
pub struct ContainerFiles {
    pub log_directory: PathBuf,
    pub termination_log: Option<PathBuf>,
    pub hosts: Option<(PathBuf, String)>,
    pub sub_paths: Vec<SubPath>,
}

/// Binds `within` of the volume to `target`, without following a link out of the volume.
#[derive(Clone, Debug)]
pub struct SubPath {
    pub volume: PathBuf,
    pub within: PathBuf,
    pub target: PathBuf,
    /// What is mounted below the target reaches the volume too.
    pub is_shared: bool,
}

/// A probe or a hook that goes over the network.
#[derive(Clone, Debug)]
pub struct NetworkCheck {
    pub host: String,
    pub port: u16,
    pub timeout: Duration,
    pub protocol: Protocol,
}

/// How a `NetworkCheck` talks to the container. For a hook, any HTTP status passes.
#[derive(Clone, Debug)]
pub enum Protocol {
    Tcp,
    Grpc { service: String },
    Http { is_secure: bool, path: String, headers: Vec<(String, String)>, is_hook: bool },
}

/// The reason of an Event, spelled as the kubelet spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventReason {
    Pulling,
    Pulled,
    Created,
    Started,
    Killing,
    SandboxChanged,
    ResizeCompleted,
    BackOff,
    Failed,
    FailedMount,
    FailedCreatePodContainer,
    FailedCreatePodSandBox,
    FailedKillPod,
    FailedPostStartHook,
    FailedPreStopHook,
    FailedToRetrieveImagePullSecret,
    FailedCleanUp,
    MissingClusterDNS,
    Unhealthy,
    Evicted,
    DeadlineExceeded,
    Rejected,
    ResizeDeferred,
    ResizeInfeasible,
    ResizeError,
    EvictionThresholdMet,
}

impl EventReason {
    pub fn is_warning(self) -> bool {
        let is_start = matches!(self, Self::Pulling | Self::Pulled | Self::Created | Self::Started);
        !is_start && !matches!(self, Self::Killing | Self::SandboxChanged | Self::ResizeCompleted)
    }
}

/// An Event. Losing one changes no decision.
#[derive(Clone, Debug)]
pub struct Event {
    pub about: Reference,
    pub reason: EventReason,
    pub message: String,
    /// An id that all repeats of the Event share.
    pub series: u64,
    pub count: u32,
    pub first: Time,
}

macro_rules! calls {
    ($($type:ty => $variant:ident),*) => {$(
        impl From<$type> for Call {
            fn from(call: $type) -> Self {
                Self::$variant(call)
            }
        }
    )*};
}

calls!(ApiCall => Api, RuntimeCall => Runtime, HostCall => Host);
