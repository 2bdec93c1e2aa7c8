//! `RemovePodsHavingTooManyRestarts`: a pod whose containers keep restarting is replaced.

use std::cmp::Reverse;

use holdfast_model::descheduler::{PodFilter, PodState, RestartsArgs};
use holdfast_model::text::counted;
use holdfast_model::{Container, ContainerRole, Phase, Pod};

use super::evictor::Pass;
use crate::actors::Context;
use crate::actors::kubelet::containers::is_down;

pub(super) fn deschedule(pass: &mut Pass<'_>, filter: &PodFilter, args: &RestartsArgs) {
    for info in pass.infos.clone() {
        let mut pods: Vec<_> =
            info.pods.iter().filter_map(|pod| Some((too_many(pass.context(), pod, args)?, pod))).collect();
        pods.sort_by_key(|(restarts, _)| Reverse(*restarts));
        for (restarts, pod) in pods {
            if pass.accepts(filter, pod) {
                let (restarts, threshold) = (counted(restarts as usize, "restart"), args.threshold);
                pass.evict(pod, &format!("it had {restarts}, and podRestartThreshold is {threshold}"));
            }
        }
    }
}

/// The pod's restarts, if they call for its eviction.
fn too_many(cx: &Context, pod: &Pod, args: &RestartsArgs) -> Option<u32> {
    let is_counted =
        |container: &&Container| args.includes_init_containers || container.role == ContainerRole::Main;
    let statuses =
        || pod.spec.containers.iter().filter(is_counted).map(|container| status(cx, pod, container));
    let restarts = statuses().fold(0, |sum: u32, (count, _)| sum.saturating_add(count));
    let is_in = |state: &PodState| match state {
        PodState::Running => pod.status.phase == Phase::Running,
        PodState::CrashLoopBackOff => statuses().any(|(_, is_backing_off)| is_backing_off),
    };
    (restarts >= args.threshold && (args.states.is_empty() || args.states.iter().any(is_in)))
        .then_some(restarts)
}

/// The container's `restartCount`, and whether it is in CrashLoopBackOff.
fn status(cx: &Context, pod: &Pod, container: &Container) -> (u32, bool) {
    let dumped = pod.status.restarts.iter().find(|restarts| restarts.container == container.name);
    let (count, is_backing_off) = dumped.map_or((0, false), |dumped| (dumped.count, dumped.is_backing_off));
    match cx.runtime.restarts.get(pod.uid()).and_then(|restarts| restarts.runs.get(&container.name)) {
        Some(run) => {
            let begun = run.restarts.saturating_sub((cx.now() < run.starts_at).into());
            (begun.max(count), is_down(cx, pod, container))
        }
        None => (count, is_backing_off),
    }
}
