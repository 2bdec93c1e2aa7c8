//! What to tell the runtime and the host, given a pod. Nothing here has state.

mod env;
mod fields;
mod images;
mod names;
mod security;
mod volumes;

use std::path::{Path, PathBuf};

use holdfast_model::{Amount, Key, Name, PodSpec, QosClass, Resource, ResourceRequirements, Uid, well_known};

pub(super) use self::images::{full_name, logins};
use super::limits::{Cgroup, Driver, Limits};
use super::protocol::{Furnishing, HostInventory, Sandbox};
use super::site::Site;
use super::sources::Gathered;
use super::spec::{Assigned, ContainerSpec};
use crate::cri::{self, Pairs};

/// The annotation of each sandbox that the agent has made. See `maker`.
pub const MAKER: &str = "holdfast.dev/agent";
/// On a container: the image as its spec had it.
pub(super) const IMAGE: &str = "holdfast.dev/image";
/// On a container: how many restarts in a row came before it.
pub(super) const STREAK: &str = "holdfast.dev/streak";

/// The version of the annotations and of the files on disk, and the cgroup driver.
pub fn maker(driver: Driver) -> String {
    format!("v1:{}", driver.name())
}

#[derive(Clone, Copy)]
pub(super) struct Recipe<'a> {
    pub(super) pod: &'a Assigned,
    /// The pod with the sizes that the node has granted.
    pub(super) granted: &'a PodSpec,
    pub(super) addresses: &'a [String],
    pub(super) site: &'a Site,
    pub(super) snapshot: &'a HostInventory,
}

/// One run of a container, about to be made.
pub(super) struct Order<'a> {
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

impl<'a> Recipe<'a> {
    pub(super) fn key(self) -> &'a Key {
        &self.pod.model.meta.key
    }

    pub(super) fn uid(self) -> &'a Uid {
        self.pod.uid()
    }

    pub(super) fn size_of(self, container: &str) -> ResourceRequirements {
        let own = self.granted.containers.iter().find(|own| own.name == container);
        own.map(|own| own.resources.clone()).unwrap_or_default()
    }

    pub(super) fn logs(self) -> PathBuf {
        self.site.options.layout.logs_of(self.key(), self.uid())
    }

    pub(super) fn log(self, container: &str, attempt: u32) -> PathBuf {
        self.logs().join(log_name(container, attempt))
    }

    /// As the kubelet names a pod in messages.
    pub(super) fn title(self) -> String {
        format!("{}_{}({})", self.key().name, self.key().namespace, self.uid())
    }

    fn identity(self) -> Pairs {
        let Key { namespace, name } = self.key();
        let labels = [(cri::POD_NAME, name), (cri::POD_NAMESPACE, namespace), (cri::POD_UID, self.uid())];
        labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_string())).collect()
    }

    pub(super) fn sandbox(self, attempt: u32) -> cri::SandboxConfig {
        let (Key { namespace, name }, spec) = (self.key(), &self.pod.spec);
        let own_labels =
            self.pod.model.meta.labels.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        let mut annotations = self.pod.annotations.clone();
        annotations.insert(MAKER.to_owned(), maker(self.site.driver));
        let ports = spec.all_containers().flat_map(|(_, own)| &own.ports).map(|port| cri::PortMapping {
            protocol: ["TCP", "UDP", "SCTP"].iter().position(|own| port.protocol == *own).unwrap_or(0) as i32,
            container_port: port.container_port.into(),
            host_port: port.host_port.into(),
            host_ip: port.host_ip.clone(),
        });
        let sysctls = spec.security_context.sysctls.iter();
        cri::SandboxConfig {
            metadata: cri::SandboxMetadata {
                name: name.to_string(),
                uid: self.uid().to_string(),
                namespace: namespace.to_string(),
                attempt,
            },
            hostname: if spec.host_network { String::new() } else { self.kernel_host_name() },
            log_directory: text(&self.logs()),
            dns: self.dns(),
            ports: ports.collect(),
            labels: own_labels.chain(self.identity()).collect(),
            annotations,
            linux: cri::LinuxSandbox {
                cgroup_parent: format!(
                    "/{}",
                    self.site.driver.path(&Cgroup::of_pod(self.granted, self.uid()))
                ),
                security: self.sandbox_security(),
                sysctls: sysctls
                    .map(|own| (own.name.replace('/', "."), own.value.clone().unwrap_or_default()))
                    .collect(),
                resources: Limits::of_pod(self.granted).into(),
            },
        }
    }

    /// The error is the message of a `CreateContainerConfigError`.
    pub(super) fn container(
        self,
        order: &Order<'_>,
        gathered: &Gathered,
    ) -> Result<(Furnishing, cri::CreateContainer), String> {
        let Order { container, image, sandbox, attempt, streak, .. } = *order;
        let mut environment = self.environment(container, gathered)?;
        let (furnishing, mounts) = self.mounts(container, attempt, &mut environment)?;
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
                security: self.container_security(order)?,
            },
        };
        let (sandbox_id, sandbox) = (sandbox.id.clone(), self.sandbox(sandbox.attempt));
        Ok((furnishing, cri::CreateContainer { sandbox_id, config, sandbox }))
    }

    pub(super) fn limits(self, container: &str) -> Limits {
        Limits::of_container(&self.size_of(container), self.granted)
    }

    pub(super) fn resources(self, container: &str) -> cri::Resources {
        cri::Resources {
            oom_score_adj: self.oom_score(container),
            // Its processes die together, so that none limps on.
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
            spec.init_containers.iter().any(|own| own.name == container && own.restart_policy.is_some());
        let served = spec.containers.iter().filter(|_| is_sidecar).map(|own| request(&own.name)).min();
        let capacity: Amount = self.site.facts.capacity.amount(&Resource::Memory).max(1);
        match self.granted.qos_class() {
            _ if is_critical => -997,
            QosClass::Guaranteed => -997,
            QosClass::BestEffort => 1000,
            QosClass::Burstable => {
                (1000 - 1000 * request(container).max(served.unwrap_or(0)) / capacity).clamp(3, 999) as i64
            }
        }
    }
}
