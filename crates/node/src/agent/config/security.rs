//! Security contexts. A container's setting goes before its pod's.

use super::{PodConfig, RunSpec, text};
use crate::agent::spec::Profile;
use crate::cri::{self, Int64};

/// The runtime hides only what it is told to.
const MASKED: &str = "/proc/asound /proc/acpi /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats \
    /proc/timer_list /proc/timer_stats /proc/sched_debug /proc/scsi /sys/firmware /sys/devices/virtual/powercap";
const READ_ONLY: &str = "/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger";

// Values of `cri::Profile::kind`.
const RUNTIME_DEFAULT: i32 = 0;
const UNCONFINED: i32 = 1;
const LOCALHOST: i32 = 2;

fn profile(wanted: &Profile, locate: impl Fn(&str) -> String) -> cri::Profile {
    match wanted.r#type.as_str() {
        "Unconfined" => cri::Profile { kind: UNCONFINED, localhost_ref: String::new() },
        "Localhost" => cri::Profile { kind: LOCALHOST, localhost_ref: locate(&wanted.localhost_profile) },
        _ => cri::Profile { kind: RUNTIME_DEFAULT, localhost_ref: String::new() },
    }
}

fn number(value: Option<i64>) -> Option<Int64> {
    value.map(|value| Int64 { value })
}

impl PodConfig<'_> {
    fn namespaces(self, target: Option<&str>) -> cri::Namespaces {
        let spec = &self.pod.spec;
        let shared = |with_node| if with_node { cri::OF_NODE } else { cri::OF_POD };
        let pid = match target {
            _ if spec.host_pid || spec.share_process_namespace => shared(spec.host_pid),
            Some(_) => cri::OF_TARGET,
            None => cri::OF_CONTAINER,
        };
        let target_id = if pid == cri::OF_TARGET { target } else { None }.unwrap_or_default().to_owned();
        cri::Namespaces { network: shared(spec.host_network), pid, ipc: shared(spec.host_ipc), target_id }
    }

    fn groups(self) -> Vec<i64> {
        let of_pod = &self.pod.spec.security_context;
        of_pod.fs_group.map(i64::from).into_iter().chain(of_pod.supplemental_groups.iter().copied()).collect()
    }

    pub(super) fn sandbox_security(self) -> cri::SandboxSecurity {
        let (spec, of_pod) = (&self.pod.spec, &self.pod.spec.security_context);
        cri::SandboxSecurity {
            namespaces: self.namespaces(None),
            run_as_user: number(of_pod.run_as_user),
            run_as_group: number(of_pod.run_as_user.and(of_pod.run_as_group)),
            supplemental_groups: self.groups(),
            privileged: spec.all_containers().any(|(_, spec)| spec.security_context.privileged),
            seccomp: Some(cri::Profile { kind: RUNTIME_DEFAULT, localhost_ref: String::new() }),
        }
    }

    pub(super) fn container_security(self, run: &RunSpec<'_>) -> Result<cri::ContainerSecurity, String> {
        let (given, of_pod) = (&run.container.security_context, &self.pod.spec.security_context);
        let target = &run.container.target_container_name;
        if !target.is_empty() && run.target.is_none() {
            return Err(format!("unable to find target container {target}"));
        }
        let asked = given.run_as_user.or(of_pod.run_as_user);
        let of_image = run.image.uid.as_ref().map(|uid| uid.value);
        // An image that names no user runs as root.
        let user = asked.or(of_image).or(run.image.username.is_empty().then_some(0));
        if given.run_as_non_root.or(of_pod.run_as_non_root) == Some(true) && user.unwrap_or(0) == 0 {
            let why = match (asked, user) {
                (Some(_), _) => "container's runAsUser breaks non-root policy",
                (_, Some(_)) => "container has runAsNonRoot and image will run as root",
                (_, None) => &format!(
                    "container has runAsNonRoot and image has non-numeric user ({}), cannot verify user is non-root",
                    run.image.username
                ),
            };
            return Err(format!("{why} (pod: {:?}, container: {})", self.title(), run.container.name));
        }
        let seccomp = given.seccomp_profile.as_ref().or(of_pod.seccomp_profile.as_ref());
        let seccomp =
            seccomp.map(|wanted| profile(wanted, |name| text(&self.layout().seccomp_profile(name))));
        let apparmor = given.app_armor_profile.as_ref().or(of_pod.app_armor_profile.as_ref());
        let paths = |list: &'static str| list.split_whitespace().map(str::to_owned);
        let (add, drop) = (given.capabilities.add.clone(), given.capabilities.drop.clone());
        let counters = self.node.machine.thermal_counters.iter().map(|path| text(path));
        Ok(cri::ContainerSecurity {
            capabilities: cri::Capabilities { add, drop },
            privileged: given.privileged,
            namespaces: self.namespaces(run.target),
            run_as_user: number(user),
            run_as_username: if user.is_none() { run.image.username.clone() } else { String::new() },
            run_as_group: number(given.run_as_group.or(of_pod.run_as_group)),
            readonly_rootfs: given.read_only_root_filesystem,
            supplemental_groups: self.groups(),
            no_new_privileges: given.allow_privilege_escalation == Some(false),
            masked_paths: paths(MASKED).chain(counters).collect(),
            readonly_paths: paths(READ_ONLY).collect(),
            seccomp: seccomp.or(Some(cri::Profile { kind: UNCONFINED, localhost_ref: String::new() })),
            apparmor: apparmor.map(|wanted| profile(wanted, str::to_owned)),
        })
    }
}
