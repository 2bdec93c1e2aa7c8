//! The messages of CRI's `runtime.v1`, with only the fields that are used.

use prost::Message;

pub(super) const RUNTIME_SERVICE: &str = "runtime.v1.RuntimeService";

/// A value of `Mount::propagation`.
pub(super) const BIDIRECTIONAL: i32 = 2;

#[derive(Message)]
pub(super) struct Sandboxes {
    #[prost(message, repeated, tag = "1")]
    pub(super) items: Vec<Sandbox>,
}

#[derive(Message)]
pub(super) struct Sandbox {
    #[prost(string, tag = "1")]
    pub(super) id: String,
    #[prost(message, required, tag = "2")]
    pub(super) metadata: SandboxMetadata,
}

#[derive(Message)]
pub(super) struct SandboxMetadata {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(string, tag = "2")]
    pub(super) uid: String,
    #[prost(string, tag = "3")]
    pub(super) namespace: String,
}

#[derive(Message)]
pub(super) struct Containers {
    #[prost(message, repeated, tag = "1")]
    pub(super) items: Vec<Container>,
}

#[derive(Message)]
pub(super) struct Container {
    #[prost(string, tag = "1")]
    pub(super) id: String,
    #[prost(string, tag = "2")]
    pub(super) sandbox_id: String,
    #[prost(message, required, tag = "3")]
    pub(super) metadata: ContainerMetadata,
}

#[derive(Message)]
pub(super) struct ContainerMetadata {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(uint32, tag = "2")]
    pub(super) attempt: u32,
}

#[derive(Message)]
pub(super) struct ContainerId {
    #[prost(string, tag = "1")]
    pub(super) id: String,
}

#[derive(Message)]
pub(super) struct ContainerStatusResponse {
    #[prost(message, required, tag = "1")]
    pub(super) status: ContainerStatus,
}

#[derive(Message)]
pub(super) struct ContainerStatus {
    #[prost(message, repeated, tag = "14")]
    pub(super) mounts: Vec<Mount>,
}

#[derive(Message)]
pub(super) struct Mount {
    #[prost(string, tag = "2")]
    pub(super) host_path: String,
    #[prost(int32, tag = "5")]
    pub(super) propagation: i32,
}
