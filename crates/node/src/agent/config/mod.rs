//! What to tell the runtime and the host, given a pod. Nothing here has state.

mod dns;
mod downward_api;
mod env;
mod images;
mod security;
mod volumes;

use std::path::{Path, PathBuf};

use holdfast_model::{
    Amount, Key, Name, NamespacedName, PodSpec, QosClass, Resource, ResourceRequirements, well_known,
};

pub(super) use self::images::full_name;
use super::limits::{Cgroup, Driver, Limits};
use super::node::{Layout, LocalNode};
use super::protocol::{ContainerFiles, HostInventory, Sandbox};
use super::sources::Fetched;
use super::spec::{BoundPod, ContainerSpec, Role, Setting};
use crate::PodUid;
use crate::cri::{self, Pairs};

/// The annotation of each sandbox that the agent has made. See `agent_annotation`.
pub const AGENT_ANNOTATION: &str = "holdfast.dev/agent";
/// On a container: the image as its spec had it.
pub(super) const IMAGE: &str = "holdfast.dev/image";
/// On a container: how many restarts in a row came before it.
pub(super) const STREAK: &str = "holdfast.dev/streak";

/// The version of the annotations and of the files on disk, and the cgroup driver.
pub fn agent_annotation(driver: Driver) -> String {
    format!("v1:{}", driver.name())
}

/// Builds the configuration of a pod's sandbox, containers and volumes.
#[derive(Clone, Copy)]
pub(super) struct PodConfig<'a> {
    pub(super) pod: &'a BoundPod,
    /// The pod with the sizes that the node has granted.
    pub(super) granted: &'a PodSpec,
    pub(super) addresses: &'a [String],
    pub(super) node: &'a LocalNode,
    pub(super) inventory: &'a HostInventory,
}

/// One run of a container that is about to be created.
pub(super) struct RunSpec<'a> {
    pub(super) container: &'a ContainerSpec,
    pub(super) image: &'a cri::Image,
    pub(super) sandbox: &'a Sandbox,
    pub(super) attempt: u32,
    pub(super) streak: u32,
    /// The id of the container whose processes it is to see.
    pub(super) target: Option<&'a str>,
}

fn text(path: &Path) -> String {
    path.display().to_string()
}

pub(super) fn log_name(container: &str, attempt: u32) -> String {
    format!("{container}/{attempt}.log")
}

impl<'a> PodConfig<'a> {
    pub(super) fn key(self) -> &'a Key {
        &self.pod.model.meta.key
    }

    pub(super) fn uid(self) -> &'a PodUid {
        self.pod.uid()
    }

    pub(super) fn size_of(self, container: &str) -> ResourceRequirements {
        let spec = self.granted.containers.iter().find(|spec| spec.name == container);
        spec.map(|spec| spec.resources.clone()).unwrap_or_default()
    }

    pub(super) fn layout(self) -> &'a Layout {
        &self.node.options.layout
    }

    pub(super) fn logs(self) -> PathBuf {
        self.layout().logs_of(self.key(), self.uid())
    }

    pub(super) fn log(self, container: &str, attempt: u32) -> PathBuf {
        self.logs().join(log_name(container, attempt))
    }

    /// As the kubelet names a pod in messages.
    pub(super) fn title(self) -> String {
        format!("{}_{}({})", self.key().name, self.key().namespace, self.uid())
    }

    fn identity(self) -> Pairs {
        let NamespacedName { namespace, name } = &**self.key();
        let labels = [(cri::POD_NAME, name), (cri::POD_NAMESPACE, namespace), (cri::POD_UID, self.uid())];
        labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_string())).collect()
    }

    pub(super) fn sandbox(self, attempt: u32) -> cri::SandboxConfig {
        let (NamespacedName { namespace, name }, spec) = (&**self.key(), &self.pod.spec);
        let labels =
            self.pod.model.meta.labels.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        let mut annotations = self.pod.annotations.clone();
        annotations.insert(AGENT_ANNOTATION.to_owned(), agent_annotation(self.node.driver));
        let ports = spec.all_containers().flat_map(|(_, spec)| &spec.ports).map(|port| cri::PortMapping {
            protocol: ["TCP", "UDP", "SCTP"].iter().position(|name| port.protocol == *name).unwrap_or(0)
                as i32,
            container_port: port.container_port.into(),
            host_port: port.host_port.into(),
            host_ip: port.host_ip.clone(),
        });
        let sysctls = spec.security_context.sysctls.iter().map(Setting::pair);
        let (name, namespace, uid) = (name.to_string(), namespace.to_string(), self.uid().to_string());
        let cgroup = Cgroup::Pod(self.granted.qos_class(), self.uid().clone());
        cri::SandboxConfig {
            metadata: cri::SandboxMetadata { name, uid, namespace, attempt },
            hostname: if spec.host_network { String::new() } else { self.kernel_host_name() },
            log_directory: text(&self.logs()),
            dns: self.dns(),
            ports: ports.collect(),
            labels: labels.chain(self.identity()).collect(),
            annotations,
            linux: cri::LinuxSandbox {
                cgroup_parent: format!("/{}", self.node.driver.path(&cgroup)),
                security: self.sandbox_security(),
                sysctls: sysctls.map(|(name, value)| (name.replace('/', "."), value)).collect(),
                resources: Limits::of_pod(self.granted).into(),
            },
        }
    }

    /// The error is the message of a `CreateContainerConfigError`.
    pub(super) fn container(
        self,
        run: &RunSpec<'_>,
        fetched: &Fetched,
    ) -> Result<(ContainerFiles, cri::CreateContainer), String> {
        let RunSpec { container, image, sandbox, attempt, streak, .. } = *run;
        let mut environment = self.env(container, fetched)?;
        let (files, mounts) = self.mounts(container, attempt, &mut environment)?;
        let mut labels = self.identity();
        labels.insert(cri::CONTAINER_NAME.to_owned(), container.name.to_string());
        let annotations = [
            (IMAGE, container.image.clone()),
            (STREAK, streak.to_string()),
            (cri::MESSAGE_POLICY, container.termination_message_policy.clone()),
        ];
        let config = cri::ContainerConfig {
            metadata: cri::ContainerMetadata { name: container.name.to_string(), attempt },
            image: cri::ImageSpec { image: image.id.clone(), user_specified_image: container.image.clone() },
            command: environment.expand_all(&container.command)?,
            args: environment.expand_all(&container.args)?,
            working_dir: container.working_dir.clone(),
            env: environment.variables.into_iter().map(|(key, value)| cri::Variable { key, value }).collect(),
            mounts,
            labels,
            annotations: annotations.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
            log_path: log_name(&container.name, attempt),
            stdin: container.stdin,
            stdin_once: container.stdin_once,
            tty: container.tty,
            linux: cri::LinuxContainer {
                resources: self.resources(&container.name),
                security: self.container_security(run)?,
            },
        };
        let (sandbox_id, sandbox) = (sandbox.id.clone(), self.sandbox(sandbox.attempt));
        Ok((files, cri::CreateContainer { sandbox_id, config, sandbox }))
    }

    pub(super) fn limits(self, container: &str) -> Limits {
        Limits::of_container(&self.size_of(container), self.granted)
    }

    pub(super) fn resources(self, container: &str) -> cri::Resources {
        cri::Resources {
            oom_score_adj: self.oom_score(container),
            // Its processes die together, so that none is left running alone.
            unified: [("memory.oom.group".to_owned(), "1".to_owned())].into(),
            ..self.limits(container).into()
        }
    }

    /// The more of the node's memory a container has asked for, the later the kernel picks it.
    fn oom_score(self, container: &str) -> i64 {
        let is_critical = self.granted.priority_class == Some(Name::new_static("system-node-critical"))
            && self.pod.model.priority() >= well_known::SYSTEM_CRITICAL_PRIORITY;
        let request = |name: &str| self.size_of(name).requests.amount(&Resource::Memory);
        let spec = &self.pod.spec;
        // A sidecar must not go before the containers that it serves.
        let is_sidecar =
            spec.all_containers().any(|(role, spec)| role == Role::Sidecar && spec.name == container);
        let served =
            if is_sidecar { spec.containers.iter().map(|main| request(&main.name)).min() } else { None };
        let request = request(container).max(served.unwrap_or(0));
        let capacity: Amount = self.node.machine.capacity.amount(&Resource::Memory).max(1);
        match self.granted.qos_class() {
            _ if is_critical => -997,
            QosClass::Guaranteed => -997,
            QosClass::BestEffort => 1000,
            QosClass::Burstable => (1000 - 1000 * request / capacity).clamp(3, 999) as i64,
        }
    }
}
