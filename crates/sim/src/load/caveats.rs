//! What an object asks for that the simulator leaves out or lets pass.

use holdfast_model::{
    Container, Object, Pod, PodSpec, Resource, ResourceRequirements, Strategy, Variant, Workload,
    format_duration, well_known,
};
use holdfast_protocol::settings::DESCHEDULING_INTERVAL;
use holdfast_protocol::{Settings, Topic};

use crate::assumptions::{Guesses, Premises};

pub(crate) fn caveats(object: &Object, settings: &Settings, premises: &Premises, guesses: &mut Guesses) {
    let mut say = |caveat: &str| guesses.add(Topic::NotModelled, object, caveat);
    let is_manifest = object.meta().uid.is_empty();
    let spec = Pod::within(object)
        .map(|pod| &pod.spec)
        .or(Workload::within(object).map(|owner| &owner.template.spec));
    if let Some(finalizer) = spec.and_then(|spec| spec.finalizer.as_ref()) {
        say(&format!(
            "the finalizer {finalizer} is taken to be removed at once; until it is, a pod stays and a drain waits"
        ));
    }
    match object {
        Object::Pod(pod) if pod.node.is_none() || is_manifest => {
            spec_caveats(&pod.spec, is_manifest, pod.node.is_none(), premises, say)
        }
        Object::Workload(workload) => {
            if matches!(workload.strategy, Strategy::CronJob(_) | Strategy::Job(_))
                && workload.template.spec.runs_for.is_none()
            {
                say("no annotation holdfast.dev/runs-for, so each pod runs for 10 minutes");
            }
            spec_caveats(&workload.template.spec, is_manifest, true, premises, say);
        }
        Object::Node(node) if node.is_marked_sick() => {
            say("its guard has marked it as sick, and is taken to keep it so until it recovers; \
                 a pod that still starts there does so at the usual speed");
            if !settings.behaviour.runs_holdfast {
                say(&format!(
                    "a cluster autoscaler is taken to have --status-taint={}; without that it may not grow this node's group",
                    well_known::SLOW_STARTS_TAINT
                ));
            }
        }
        Object::HorizontalAutoscaler(autoscaler) => {
            say("it has only a scenario's usage for metrics, \
                 and without any it just keeps replicas within its bounds");
            if !autoscaler.other_metrics.is_empty() {
                say("metrics other than CPU and memory are not simulated, so it never scales down");
            }
        }
        Object::ConfigMap(map) if map.descheduler.is_some() => say(&format!(
            "a descheduler is taken to run with this policy, every {} ({DESCHEDULING_INTERVAL})",
            format_duration(settings.actors.descheduling_interval)
        )),
        Object::ConfigMap(map) if *map.meta.namespace() != settings.autoscaler.namespace => say(&format!(
            "ignored, because it is in namespace {}, and the autoscaler reads only those in {}",
            map.meta.namespace(),
            settings.autoscaler.namespace
        )),
        Object::Quota(quota) if !quota.hard.iter().all(|(entry, _)| is_about_pods(entry)) => {
            say("only the entries that count pods and their resources are enforced")
        }
        _ => {}
    }
}

fn is_about_pods(quota_entry: &str) -> bool {
    let resource = Resource::named(quota_entry.trim_start_matches("requests.").trim_start_matches("limits."));
    let is_extended = quota_entry.starts_with("requests.") && quota_entry.contains('/');
    quota_entry == "count/pods"
        || !matches!(resource, Resource::Other(_))
        || resource.is_huge_pages()
        || is_extended
}

fn spec_caveats(
    spec: &PodSpec,
    is_manifest: bool,
    needs_node: bool,
    premises: &Premises,
    mut say: impl FnMut(&str),
) {
    if premises.other_schedulers.contains(&spec.scheduler) {
        say(&format!("scheduler {} is taken to place pods as the default one does", spec.scheduler));
    } else if needs_node && !premises.serves(&spec.scheduler) {
        say(&format!("scheduler {} is not simulated, so its pods stay Pending", spec.scheduler));
    }
    if needs_node && let Some(need) = &spec.unsupported {
        say(&format!("stays Pending, because {need}"));
    }
    if !is_manifest {
        return;
    }
    if let Some(class) = &spec.runtime_class {
        say(&format!("RuntimeClass {class} is taken to exist, and to add nothing unless it is in the input"));
    } else if !spec.overhead.is_empty() {
        say("its overhead counts, though a real API server takes it only from a RuntimeClass");
    }
    let is_unlimited_extension = |container: &Container| {
        let ResourceRequirements { requests, limits } = &container.resources;
        let mut extended = requests.iter().filter(|(resource, _)| matches!(resource, Resource::Other(_)));
        extended.any(|(resource, amount)| limits.get(resource) != Some(amount))
    };
    if spec.containers.iter().any(is_unlimited_extension) {
        say(
            "accepted, though a real API server wants the request for an extended resource to equal its limit",
        );
    }
}
