//! The spec of a pod or of a pod template.

use std::sync::LazyLock;
use std::time::Duration;

use holdfast_model::ContainerRole::{Init, Main, Sidecar};
use holdfast_model::{
    Container, ContainerRole, Exclusive, HostPort, Meta, Name, PodSpec, PodVolume, RequiredNodeAffinity,
    Resource, ResourceRequirements, parse_duration, well_known,
};

use super::constraints::{self, AFFINITY_FIELDS, PREFERRED, REQUIRED, node_term, weighted};
use super::hints::pod_hints;
use super::policy::may_preempt;
use super::{annotation_text, storage};
use crate::allowlist::{keys, table};
use crate::digest::has_tag;
use crate::field::Field;

const DEFAULT_GRACE: Duration = Duration::from_secs(30);

/// Kubernetes's other finalizers have no slash, which all others must have.
const JOB_FINALIZER: &str = "batch.kubernetes.io/job-tracking";

static SPEC_FIELDS: LazyLock<String> = LazyLock::new(|| keys(table::POD_SPEC));
static CONTAINER_FIELDS: LazyLock<String> = LazyLock::new(|| keys(table::CONTAINER));
const DEFAULT_SCHEDULER: Name = Name::new_static(well_known::DEFAULT_SCHEDULER);

/// Reads the `spec` of `holder`, with the annotations beside it.
pub(super) fn pod_spec(holder: Field<'_>) -> PodSpec {
    let spec = holder.get("spec").required("a pod spec").with_known_keys(&SPEC_FIELDS);
    let host_network = spec.get("hostNetwork").flag();
    let init = spec.get("initContainers").items().map(|init| {
        let roles = [("Always", Sidecar), ("Never", Init), ("OnFailure", Init)];
        container(init, init.get("restartPolicy").choice(&roles).unwrap_or(Init), host_network)
    });
    let main = spec.get("containers").required("a list of containers").items();
    let affinity = spec.get("affinity").with_known_keys("nodeAffinity podAffinity podAntiAffinity");
    let node_affinity = affinity.get("nodeAffinity").with_known_keys(AFFINITY_FIELDS);
    let mut read = PodSpec {
        scheduler: spec.get("schedulerName").word().unwrap_or(DEFAULT_SCHEDULER),
        priority_class: spec.get("priorityClassName").word(),
        priority: spec.get("priority").int32(),
        may_preempt: may_preempt(spec),
        runtime_class: spec.get("runtimeClassName").word(),
        containers: init.chain(main.map(|main| container(main, Main, host_network))).collect(),
        pod_level: requirements(spec.get("resources")),
        overhead: spec.get("overhead").resources(),
        node_rules: RequiredNodeAffinity {
            selector: spec.get("nodeSelector").labels(),
            affinity: constraints::node_selector(node_affinity.get(REQUIRED)),
        },
        preferred_nodes: weighted(node_affinity.get(PREFERRED), "preference", node_term),
        tolerations: spec.get("tolerations").items().map(constraints::toleration).collect(),
        affinity: constraints::pod_rules(affinity.get("podAffinity")),
        anti_affinity: constraints::pod_rules(affinity.get("podAntiAffinity")),
        spread: spec.get("topologySpreadConstraints").items().map(constraints::spread).collect(),
        gates: spec.get("schedulingGates").items().map(|gate| gate.get("name").required_word()).collect(),
        volumes: spec.get("volumes").items().filter_map(volume).collect(),
        host_network,
        grace: spec.get("terminationGracePeriodSeconds").seconds().unwrap_or(DEFAULT_GRACE),
        has_deadline: spec.get("activeDeadlineSeconds").is_set(),
        finalizer: (holder.get("metadata").get("finalizers").items().filter_map(Field::text))
            .find(|name| name.contains('/') && name != JOB_FINALIZER),
        runs_for: annotation_text(holder, well_known::RUNS_FOR).and_then(|text| parse_duration(text).ok()),
        hints: pod_hints(holder),
        descheduling: super::descheduler::hints(holder),
        unsupported: unsupported(spec).map(Name::new_static),
    };
    read.containers.shrink_to_fit();
    read
}

fn unsupported(spec: Field<'_>) -> Option<&'static str> {
    if spec.get("resourceClaims").items().next().is_some() {
        Some("it has resourceClaims, and Dynamic Resource Allocation is not implemented")
    } else if spec.get("workloadRef").is_set() || spec.get("schedulingGroup").is_set() {
        Some("it belongs to a pod group, and gang scheduling is not implemented")
    } else {
        None
    }
}

fn container(field: Field<'_>, role: ContainerRole, host_network: bool) -> Container {
    field.with_known_keys(&CONTAINER_FIELDS);
    let image = field.get("image").text().unwrap_or_default();
    let delay = |probe| field.get(probe).get("initialDelaySeconds").seconds().unwrap_or_default();
    Container {
        name: field.get("name").word().unwrap_or_default(),
        role,
        image: if has_tag(&image) { image } else { format!("{image}:latest").into() },
        resources: requirements(field.get("resources")),
        restarts_on: field.get("resizePolicy").items().filter_map(restarting_resource).collect(),
        host_ports: field.get("ports").items().filter_map(|port| host_port(port, host_network)).collect(),
        ready_after: delay("startupProbe").max(delay("readinessProbe")),
    }
}

fn restarting_resource(policy: Field<'_>) -> Option<Resource> {
    (policy.get("restartPolicy").value == "RestartContainer")
        .then(|| Resource::named(&policy.get("resourceName").required_word()))
}

pub(super) fn requirements(field: Field<'_>) -> ResourceRequirements {
    field.with_known_keys("requests limits claims");
    let [requests, limits] = ["requests", "limits"].map(|key| field.get(key).resources());
    ResourceRequirements { requests, limits }
}

fn host_port(field: Field<'_>, host_network: bool) -> Option<HostPort> {
    let number = |key| field.get(key).integer_in(0, u16::MAX.into()).filter(|port| *port > 0);
    let port = number("hostPort").or_else(|| host_network.then(|| number("containerPort"))?)?;
    let protocol = field.get("protocol").choice(&["TCP", "UDP", "SCTP"].map(|name| (name, name)));
    let address = field.get("hostIP").word().filter(|address| address != "0.0.0.0");
    Some(HostPort { address, protocol: Name::new_static(protocol.unwrap_or("TCP")), port })
}

fn volume(field: Field<'_>) -> Option<PodVolume> {
    let name = || field.get("name").required_word();
    if let Some(source) = field.get("persistentVolumeClaim").present() {
        return Some(PodVolume::Claim { volume: name(), claim: source.get("claimName").required_word() });
    }
    if let Some(source) = field.get("ephemeral").present() {
        let template = storage::claim(Meta::default(), source.get("volumeClaimTemplate"));
        return Some(PodVolume::Ephemeral { volume: name(), template: template.into() });
    }
    let (plugin, source, disk) = storage::in_tree_disk(field)?;
    let exclusive = match plugin {
        "gcePersistentDisk" | "iscsi" | "rbd" if source.get("readOnly").flag() => Exclusive::OfWriters,
        "gcePersistentDisk" | "iscsi" | "rbd" | "awsElasticBlockStore" => Exclusive::Always,
        _ => Exclusive::Never,
    };
    Some(PodVolume::Inline { disk, exclusive })
}
