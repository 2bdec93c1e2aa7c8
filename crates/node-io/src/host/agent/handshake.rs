//! The checks on the runtime at start-up: what it is, how it makes cgroups, and whose pods it runs.

use std::time::Duration;

use holdfast_model::text::some_of;
use holdfast_node::agent::{AGENT_ANNOTATION, Driver, agent_annotation};
use holdfast_node::cri::{self, Id, SYSTEMD_CGROUPS, Sandboxes, StatusRequest, StatusResponse, Version};
use serde_json::Value;
use tonic::{Code, Status};

use crate::error::Error;
use crate::host::cri::Cri;

const DEADLINE: Duration = Duration::from_secs(30);

/// containerd's configuration. Null for another runtime.
pub(super) async fn configuration(cri: &Cri) -> Result<Value, Status> {
    let StatusResponse { info, .. } = cri.call("Status", StatusRequest { verbose: true }).await?;
    Ok(info.get("config").and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default())
}

/// The runtime's cgroup driver, or `None` if it does not say. containerd has had the call for this since 2.0.
async fn driver_of(cri: &Cri) -> Result<Option<Driver>, Status> {
    let uses_systemd = match cri.call("RuntimeConfig", ()).await {
        Ok(cri::RuntimeConfigResponse { linux }) => linux.map(|linux| linux.cgroup_driver == SYSTEMD_CGROUPS),
        Err(status) if status.code() == Code::Unimplemented => {
            let containerd = configuration(cri).await?["containerd"].take();
            let default = containerd["defaultRuntimeName"].as_str();
            default.map(|name| containerd["runtimes"][name]["options"]["SystemdCgroup"] == true)
        }
        Err(status) => return Err(status),
    };
    Ok(uses_systemd.map(|does| if does { Driver::Systemd } else { Driver::Delegated }))
}

/// The pods that run, and that this agent would not have made as they are.
async fn foreign_pods(cri: &Cri, driver: Driver) -> Result<Vec<String>, Status> {
    let (Sandboxes { items }, mut foreign_pods) = (cri.call("ListPodSandbox", ()).await?, Vec::new());
    let pods = items.into_iter().filter(|sandbox| sandbox.labels.contains_key(cri::POD_UID));
    for cri::Sandbox { id, metadata, .. } in pods.filter(|sandbox| sandbox.state == cri::SANDBOX_READY) {
        let cri::SandboxStatusResponse { status } = cri.call("PodSandboxStatus", Id { id }).await?;
        if status.annotations.get(AGENT_ANNOTATION) != Some(&agent_annotation(driver)) {
            foreign_pods.push(format!("{}/{}", metadata.namespace, metadata.name));
        }
    }
    Ok(foreign_pods)
}

pub(super) async fn check_runtime(cri: &Cri, wanted: Option<Driver>) -> Result<(Version, Driver), Error> {
    let cri = cri.within(DEADLINE);
    let unusable = |status| Error::Runtime(cri.explain(&status));
    let version = cri.call("Version", ()).await.map_err(unusable)?;
    let driver = match (wanted, driver_of(&cri).await.map_err(unusable)?) {
        (Some(wanted), Some(needed)) if wanted != needed => {
            return Err(Error::Unfit(format!(
                "the {} cgroup driver does not go with this runtime's; in containerd's configuration, set \
                 SystemdCgroup = {}",
                wanted.name(),
                wanted == Driver::Systemd
            )));
        }
        (wanted, needed) => wanted.or(needed).unwrap_or(Driver::Delegated),
    };
    let foreign_pods = foreign_pods(&cri, driver).await.map_err(unusable)?;
    if !foreign_pods.is_empty() {
        return Err(Error::Unfit(format!(
            "the runtime runs pods that a kubelet has started, or an agent with another cgroup driver: {}. Drain the \
             node, stop that program, and reboot",
            some_of(foreign_pods)
        )));
    }
    Ok((version, driver))
}
