//! What a pod may ask for. A pod that asks for anything else is never run without it.

use holdfast_model::{Name, Resource};

use super::spec::{
    Action, Assigned, ContainerSpec, Content, Rest, RestartPolicy, Role, Security, VolumeSpec,
};

/// Fields that are the business of the scheduler or the API server, or that the model's pod has.
const POD_FIELDS: &str = "affinity automountServiceAccountToken nodeName nodeSelector overhead preemptionPolicy \
    priority priorityClassName resources runtimeClassName schedulerName schedulingGates serviceAccount \
    terminationGracePeriodSeconds tolerations topologySpreadConstraints";
const CONTAINER_FIELDS: &str = "resizePolicy resources";
/// These bear only on Windows, or on persistent volumes.
const SECURITY_FIELDS: &str = "fsGroupChangePolicy seLinuxChangePolicy windowsOptions";
/// Those that the kubelet calls safe: they reach no further than the pod.
const SYSCTLS: &str = "kernel.shm_rmid_forced net.ipv4.ip_local_port_range net.ipv4.ip_local_reserved_ports \
    net.ipv4.ip_unprivileged_port_start net.ipv4.ping_group_range net.ipv4.tcp_fin_timeout \
    net.ipv4.tcp_keepalive_intvl net.ipv4.tcp_keepalive_probes net.ipv4.tcp_keepalive_time net.ipv4.tcp_rmem \
    net.ipv4.tcp_syncookies net.ipv4.tcp_wmem";

/// Each thing that is asked for in vain, by its path in the pod's spec.
#[derive(Default)]
struct Lacks(Vec<String>);

pub(super) fn check_pod(Assigned { model, spec, problem, .. }: &Assigned) -> Result<(), String> {
    let mut lacks = Lacks::default();
    lacks.0.extend(problem.iter().map(|problem| format!("a spec that it cannot read ({problem})")));
    lacks.0.extend(model.mirror.then(|| "static pods".to_owned()));
    lacks.others("", &spec.rest, POD_FIELDS);
    lacks.0.extend((spec.host_users == Some(false)).then(|| "hostUsers: false".to_owned()));
    lacks.only("os.name", Some(&spec.os.name), &["", "linux"]);
    lacks.security("", &spec.security_context);
    for (resource, amount) in model.spec.requests().iter() {
        if matches!(resource, Resource::Other(_)) && amount > 0 {
            let kind = if resource.is_huge_pages() { "huge pages" } else { "device plugins" };
            lacks.0.push(format!("the resource {resource} ({kind})"));
        }
    }
    // What an ephemeral container asks for stops only itself.
    let lasting = || spec.all_containers().filter(|(role, _)| *role != Role::Ephemeral);
    for volume in spec.volumes.iter().filter(|volume| lasting().any(|(_, own)| own.mounts(volume))) {
        lacks.volume(volume);
    }
    lasting().for_each(|(role, container)| lacks.container(role, container));
    lacks.verdict()
}

/// For one that is added to a pod that runs already.
pub(super) fn check_container(role: Role, container: &ContainerSpec) -> Result<(), String> {
    let mut lacks = Lacks::default();
    lacks.container(role, container);
    lacks.verdict()
}

fn is_among(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|own| own == word)
}

impl Lacks {
    fn verdict(self) -> Result<(), String> {
        match self.0.is_empty() {
            true => Ok(()),
            false => Err(format!("holdfast's node agent does not implement {}", self.0.join(", "))),
        }
    }

    fn others(&mut self, place: &str, rest: &Rest, harmless: &str) {
        self.0.extend(rest.keys().filter(|key| !is_among(harmless, key)).map(|key| format!("{place}{key}")));
    }

    fn unknown<'a>(&mut self, place: &str, part: &str, all: impl IntoIterator<Item = &'a Rest>) {
        all.into_iter().for_each(|rest| self.others(&format!("{place}{part}."), rest, ""));
    }

    fn only(&mut self, field: &str, value: Option<&Name>, known: &[&str]) {
        self.0
            .extend(value.filter(|own| !known.contains(&own.as_str())).map(|own| format!("{field}: {own}")));
    }

    fn security(&mut self, place: &str, security: &Security) {
        let place = format!("{place}securityContext.");
        self.others(&place, &security.rest, SECURITY_FIELDS);
        self.unknown(&place, "seLinuxOptions", [&security.se_linux_options]);
        self.unknown(&place, "capabilities", [&security.capabilities.rest]);
        self.unknown(&place, "seccompProfile", security.seccomp_profile.iter().map(|own| &own.rest));
        self.unknown(&place, "appArmorProfile", security.app_armor_profile.iter().map(|own| &own.rest));
        self.only(&format!("{place}procMount"), security.proc_mount.as_ref(), &["Default"]);
        let policy = security.supplemental_groups_policy.as_ref();
        self.only(&format!("{place}supplementalGroupsPolicy"), policy, &["Merge"]);
        let unsafe_ones =
            security.sysctls.iter().filter(|own| !is_among(SYSCTLS, &own.name.replace('/', ".")));
        self.0.extend(unsafe_ones.map(|own| format!("the unsafe sysctl {}", own.name)));
    }

    fn volume(&mut self, volume: &VolumeSpec) {
        let place = format!("volumes[{}].", volume.name);
        self.content(&place, &volume.content);
        self.unknown(&place, "emptyDir", volume.empty_dir.iter().map(|own| &own.rest));
        self.unknown(&place, "hostPath", volume.host_path.iter().map(|own| &own.rest));
        if let Some(projected) = &volume.projected {
            self.unknown(&place, "projected", [&projected.rest]);
            volume.contents().iter().for_each(|own| self.content(&format!("{place}projected."), own));
        }
        let medium = volume.empty_dir.as_ref().map(|own| &own.medium);
        self.only(&format!("{place}emptyDir.medium"), medium, &["", "Memory"]);
    }

    fn content(&mut self, place: &str, content: &Content) {
        let Content { config_map, secret, downward_api, service_account_token, rest } = content;
        self.others(place, rest, "");
        self.unknown(place, "serviceAccountToken", service_account_token.iter().map(|own| &own.rest));
        for (part, selection) in
            [("configMap", config_map), ("secret", secret), ("downwardAPI", downward_api)]
        {
            let items = selection.iter().flat_map(|own| &own.items).map(|own| &own.rest);
            self.unknown(place, part, selection.iter().map(|own| &own.rest).chain(items));
        }
    }

    fn action(&mut self, place: &str, part: &str, action: Option<&Action>) {
        let addresses =
            action.into_iter().flat_map(|own| [&own.http_get, &own.tcp_socket, &own.grpc]).flatten();
        self.unknown(
            place,
            part,
            action.map(|own| &own.rest).into_iter().chain(addresses.map(|own| &own.rest)),
        );
    }

    fn container(&mut self, role: Role, container: &ContainerSpec) {
        let place = format!("containers[{}].", container.name);
        self.others(&place, &container.rest, CONTAINER_FIELDS);
        if container.restart_policy.is_some_and(|own| (role, own) != (Role::Sidecar, RestartPolicy::Always)) {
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
            self.action(&place, part, probe.as_ref().map(|own| &own.action));
        }
        self.unknown(&place, "ports", ports.iter().map(|own| &own.rest));
        self.unknown(&place, "env", env.iter().map(|own| &own.rest));
        self.unknown(
            &place,
            "env.valueFrom",
            env.iter().flat_map(|own| &own.value_from).map(|own| &own.rest),
        );
        self.unknown(&place, "envFrom", env_from.iter().map(|own| &own.rest));
        for mount in &container.volume_mounts {
            let place = format!("{place}volumeMounts[{}].", mount.name);
            self.others(&place, &mount.rest, "");
            let recursion = mount.recursive_read_only.as_ref();
            self.only(&format!("{place}recursiveReadOnly"), recursion, &["Disabled", "IfPossible"]);
        }
    }
}
