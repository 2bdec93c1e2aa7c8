//! What a pod may ask for. A pod that asks for anything else is never run without it.

use holdfast_model::{Name, Resource};

use super::spec::{
    Action, BoundPod, ContainerSpec, Content, Rest, RestartPolicy, Role, Security, VolumeSpec,
};

/// Fields that are the business of the scheduler or the API server, or that the model's pod has.
const POD_FIELDS: &str = "affinity automountServiceAccountToken nodeName nodeSelector overhead preemptionPolicy \
    priority priorityClassName resources runtimeClassName schedulerName schedulingGates serviceAccount \
    terminationGracePeriodSeconds tolerations topologySpreadConstraints";
const CONTAINER_FIELDS: &str = "resizePolicy resources";
/// These bear only on Windows, or on persistent volumes.
const SECURITY_FIELDS: &str = "fsGroupChangePolicy seLinuxChangePolicy windowsOptions";
/// The sysctls that the kubelet calls safe, because they affect only the pod.
const SYSCTLS: &str = "kernel.shm_rmid_forced net.ipv4.ip_local_port_range net.ipv4.ip_local_reserved_ports \
    net.ipv4.ip_unprivileged_port_start net.ipv4.ping_group_range net.ipv4.tcp_fin_timeout \
    net.ipv4.tcp_keepalive_intvl net.ipv4.tcp_keepalive_probes net.ipv4.tcp_keepalive_time net.ipv4.tcp_rmem \
    net.ipv4.tcp_syncookies net.ipv4.tcp_wmem";

/// The unimplemented things that a pod asks for, each by its path in the spec.
#[derive(Default)]
struct Unsupported(Vec<String>);

pub(super) fn check_pod(BoundPod { model, spec, problem, .. }: &BoundPod) -> Result<(), String> {
    let mut unsupported = Unsupported::default();
    unsupported.0.extend(problem.iter().map(|problem| format!("a spec that it cannot read ({problem})")));
    unsupported.0.extend(model.mirror.then(|| "static pods".to_owned()));
    unsupported.others("", &spec.rest, POD_FIELDS);
    unsupported.0.extend((spec.host_users == Some(false)).then(|| "hostUsers: false".to_owned()));
    unsupported.only("os.name", Some(&spec.os.name), &["", "linux"]);
    unsupported.security("", &spec.security_context);
    for (resource, amount) in model.spec.requests().iter() {
        if matches!(resource, Resource::Other(_)) && amount > 0 {
            let kind = if resource.is_huge_pages() { "huge pages" } else { "device plugins" };
            unsupported.0.push(format!("the resource {resource} ({kind})"));
        }
    }
    // What an ephemeral container asks for stops only itself.
    let lasting = || spec.all_containers().filter(|(role, _)| *role != Role::Ephemeral);
    for volume in spec.volumes.iter().filter(|volume| lasting().any(|(_, spec)| spec.mounts(volume))) {
        unsupported.volume(volume);
    }
    lasting().for_each(|(role, container)| unsupported.container(role, container));
    unsupported.into_result()
}

/// Checks one container, which may have been added to a pod that already runs.
pub(super) fn check_container(role: Role, container: &ContainerSpec) -> Result<(), String> {
    let mut unsupported = Unsupported::default();
    unsupported.container(role, container);
    unsupported.into_result()
}

fn is_among(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|known| known == word)
}

impl Unsupported {
    fn into_result(self) -> Result<(), String> {
        let message = || format!("holdfast's node agent does not implement {}", self.0.join(", "));
        if self.0.is_empty() { Ok(()) } else { Err(message()) }
    }

    fn others(&mut self, place: &str, rest: &Rest, harmless: &str) {
        self.0.extend(rest.keys().filter(|key| !is_among(harmless, key)).map(|key| format!("{place}{key}")));
    }

    fn unknown<'a>(&mut self, place: &str, part: &str, all: impl IntoIterator<Item = &'a Rest>) {
        all.into_iter().for_each(|rest| self.others(&format!("{place}{part}."), rest, ""));
    }

    fn only(&mut self, field: &str, value: Option<&Name>, known: &[&str]) {
        let unknown = value.filter(|value| !known.contains(&value.as_str()));
        self.0.extend(unknown.map(|value| format!("{field}: {value}")));
    }

    fn security(&mut self, place: &str, security: &Security) {
        let place = format!("{place}securityContext.");
        self.others(&place, &security.rest, SECURITY_FIELDS);
        self.unknown(&place, "seLinuxOptions", [&security.se_linux_options]);
        self.unknown(&place, "capabilities", [&security.capabilities.rest]);
        self.unknown(&place, "seccompProfile", security.seccomp_profile.iter().map(|profile| &profile.rest));
        let app_armor = security.app_armor_profile.iter().map(|profile| &profile.rest);
        self.unknown(&place, "appArmorProfile", app_armor);
        self.only(&format!("{place}procMount"), security.proc_mount.as_ref(), &["Default"]);
        let policy = security.supplemental_groups_policy.as_ref();
        self.only(&format!("{place}supplementalGroupsPolicy"), policy, &["Merge"]);
        let sysctls = security.sysctls.iter().map(|sysctl| &sysctl.name);
        let unsafe_ones = sysctls.filter(|name| !is_among(SYSCTLS, &name.replace('/', ".")));
        self.0.extend(unsafe_ones.map(|name| format!("the unsafe sysctl {name}")));
    }

    fn volume(&mut self, volume: &VolumeSpec) {
        let place = format!("volumes[{}].", volume.name);
        self.content(&place, &volume.content);
        self.unknown(&place, "emptyDir", volume.empty_dir.iter().map(|directory| &directory.rest));
        self.unknown(&place, "hostPath", volume.host_path.iter().map(|path| &path.rest));
        if let Some(projected) = &volume.projected {
            self.unknown(&place, "projected", [&projected.rest]);
            volume.contents().iter().for_each(|source| self.content(&format!("{place}projected."), source));
        }
        let medium = volume.empty_dir.as_ref().map(|directory| &directory.medium);
        self.only(&format!("{place}emptyDir.medium"), medium, &["", "Memory"]);
    }

    fn content(&mut self, place: &str, content: &Content) {
        let Content { config_map, secret, downward_api, service_account_token, rest } = content;
        self.others(place, rest, "");
        self.unknown(place, "serviceAccountToken", service_account_token.iter().map(|token| &token.rest));
        let selections = [("configMap", config_map), ("secret", secret), ("downwardAPI", downward_api)];
        for (part, selection) in selections {
            let items = selection.iter().flat_map(|all| &all.items).map(|item| &item.rest);
            self.unknown(place, part, selection.iter().map(|all| &all.rest).chain(items));
        }
    }

    fn action(&mut self, place: &str, part: &str, action: Option<&Action>) {
        let Some(Action { http_get, tcp_socket, grpc, rest, .. }) = action else { return };
        let addresses = [http_get, tcp_socket, grpc].into_iter().flatten().map(|address| &address.rest);
        self.unknown(place, part, std::iter::once(rest).chain(addresses));
    }

    fn container(&mut self, role: Role, container: &ContainerSpec) {
        let place = format!("containers[{}].", container.name);
        self.others(&place, &container.rest, CONTAINER_FIELDS);
        let is_supported = |policy| (role, policy) == (Role::Sidecar, RestartPolicy::Always);
        if !container.restart_policy.is_none_or(is_supported) {
            self.0.push(format!("{place}restartPolicy"));
        }
        self.security(&place, &container.security_context);
        let ContainerSpec { lifecycle, ports, env, env_from, .. } = container;
        self.unknown(&place, "lifecycle", [&lifecycle.rest]);
        self.action(&place, "lifecycle.postStart", lifecycle.post_start.as_ref());
        self.action(&place, "lifecycle.preStop", lifecycle.pre_stop.as_ref());
        for (part, probe) in [
            ("startupProbe", &container.startup_probe),
            ("livenessProbe", &container.liveness_probe),
            ("readinessProbe", &container.readiness_probe),
        ] {
            self.action(&place, part, probe.as_ref().map(|probe| &probe.action));
        }
        self.unknown(&place, "ports", ports.iter().map(|port| &port.rest));
        self.unknown(&place, "env", env.iter().map(|variable| &variable.rest));
        let sources = env.iter().flat_map(|variable| &variable.value_from);
        self.unknown(&place, "env.valueFrom", sources.map(|source| &source.rest));
        self.unknown(&place, "envFrom", env_from.iter().map(|from| &from.rest));
        for mount in &container.volume_mounts {
            let place = format!("{place}volumeMounts[{}].", mount.name);
            self.others(&place, &mount.rest, "");
            let recursion = mount.recursive_read_only.as_ref();
            self.only(&format!("{place}recursiveReadOnly"), recursion, &["Disabled", "IfPossible"]);
        }
    }
}
