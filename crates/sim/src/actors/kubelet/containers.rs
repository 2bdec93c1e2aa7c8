//! Containers that run out of memory, and their restarts.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{
    Amount, ConditionDetail, Container, Crash, Kind, Name, Object, Phase, Pod, Resource, Time, backoff,
};
use holdfast_protocol::{Attribution, Cause, Topic};

use super::set_ready;
use crate::actors::Context;
use crate::actors::runtime::{ContainerRun, applied_limit};

/// How long a new container takes to reach its usage.
const TIME_TO_FILL: Duration = Duration::from_secs(5);
pub(crate) const FIRST_BACK_OFF: Duration = Duration::from_secs(10);
pub(crate) const MAX_BACK_OFF: Duration = Duration::from_secs(5 * 60);
/// A container that has run for this long starts its back-off afresh.
const BACK_OFF_RESET_AFTER: Duration = Duration::from_secs(10 * 60);
const KILLED: i32 = 137;

/// Whether a pod's containers are running undisturbed.
pub(super) enum Health {
    /// No restart is under way. If a container is heading for its limit, this is when it gets there.
    Up { killed_at: Option<Time> },
    /// The pod has just changed, or waits until this time.
    Unsettled(Option<Time>),
}

/// `starts_at` is when the pod's containers first started, unless that was before time 0.
pub(super) fn sync_containers(cx: &mut Context, pod: &Arc<Pod>, starts_at: Option<Time>) -> Health {
    let now = cx.now();
    if pod.status.phase != Phase::Running {
        return Health::Up { killed_at: None };
    }
    let restart_of = |crash: &Crash| {
        if crash.is_latest { Some(run_of(cx, pod, &crash.container)?.starts_at) } else { None }
    };
    let crashes = pod.status.crashes.iter().enumerate();
    let restart = crashes.filter_map(|(index, crash)| Some((restart_of(crash)?, index))).min();
    if let Some((_, index)) = restart.filter(|(at, _)| *at <= now) {
        cx.api.edit_pod(pod, |pod| pod.status.crashes[index].is_latest = false);
        return Health::Unsettled(None);
    }
    let kill = next_kill(cx, pod, starts_at);
    if let Some((_, container, limit)) = kill.filter(|(at, ..)| *at <= now) {
        oom_kill(cx, pod, container, limit);
        return Health::Unsettled(None);
    }
    let killed_at = kill.map(|(at, ..)| at);
    let under_way = cx.runtime.restarts.get_mut(pod.uid()).filter(|restarts| restarts.ready_at.is_some());
    let Some(restarts) = under_way else { return Health::Up { killed_at } };
    let next = [restarts.ready_at, restart.map(|(at, _)| at), killed_at].into_iter().flatten().min();
    if restarts.ready_at.take_if(|at| *at <= now).is_some() {
        cx.api.edit_pod(pod, |pod| set_ready(pod, now));
        return Health::Unsettled(None);
    }
    Health::Unsettled(next)
}

/// Whether it was killed, and waits for its restart.
pub(crate) fn is_down(cx: &Context, pod: &Pod, container: &Container) -> bool {
    pod.status.crashes.iter().any(|crash| crash.is_latest && crash.container == container.name)
        && run_of(cx, pod, &container.name).is_some()
}

/// Notes a restart. The caller makes the pod not Ready.
pub(super) fn restart(cx: &mut Context, pod: &Pod, container: &Name, wait: Duration, kills_in_a_row: u32) {
    let starts_at = cx.now() + wait;
    let restarts = restarts_so_far(cx, pod, container).saturating_add(1);
    let record = cx.runtime.restarts.entry(pod.uid().clone()).or_default();
    record.runs.insert(container.clone(), ContainerRun { starts_at, restarts, kills_in_a_row });
    record.ready_at = record.ready_at.max(Some(starts_at + pod.spec.ready_after()));
}

fn run_of(cx: &Context, pod: &Pod, container: &Name) -> Option<ContainerRun> {
    cx.runtime.restarts.get(pod.uid())?.runs.get(container).copied()
}

fn restarts_so_far(cx: &Context, pod: &Pod, container: &Name) -> u32 {
    let dumped = pod.status.crashes.iter().filter(|crash| crash.container == *container);
    let dumped = dumped.map(|crash| crash.run.saturating_add(1)).max().unwrap_or(0);
    run_of(cx, pod, container).map_or(dumped, |run| run.restarts)
}

/// When the first container passes its memory limit, and that limit.
fn next_kill<'p>(cx: &Context, pod: &'p Pod, starts_at: Option<Time>) -> Option<(Time, &'p Name, Amount)> {
    let meter = cx.meter(pod)?;
    let kills = pod.spec.lasting_containers().filter_map(|container| {
        let wanted = meter.read(container, &Resource::Memory)?;
        let limit = applied_limit(pod, container, &Resource::Memory).filter(|limit| wanted > *limit)?;
        let start = run_of(cx, pod, &container.name).map(|run| run.starts_at).or(starts_at);
        Some((start.unwrap_or_default() + TIME_TO_FILL, &container.name, limit))
    });
    kills.min()
}

fn oom_kill(cx: &mut Context, pod: &Arc<Pod>, container: &Name, limit: Amount) {
    let (now, limit) = (cx.now(), Resource::Memory.format(limit));
    let why =
        format!("its container {container} was killed for lack of memory; its memory limit was {limit}");
    cx.api.add_death(&Object::Pod(pod.clone()), Attribution::observed(Cause::Oom, "kernel", &why));
    let crash = Crash {
        container: container.clone(),
        reason: Name::new_static("OOMKilled"),
        exit_code: KILLED,
        at: Some(now.whole_seconds()),
        run: restarts_so_far(cx, pod, container),
        is_latest: true,
    };
    let failure = pod.meta.is_owned_by(Kind::Job).then(|| ConditionDetail::new(&crash.reason, why));
    if failure.is_some() {
        let message = "A Job's pod fails at its first OOM kill, as with restartPolicy: Never";
        cx.remarks.assume_about(Topic::Controller, cx.top_owner(Kind::Pod, &pod.meta), message);
    } else {
        let last = run_of(cx, pod, container).filter(|run| now < run.starts_at + BACK_OFF_RESET_AFTER);
        let kills = last.map_or(0, |run| run.kills_in_a_row).saturating_add(1);
        restart(cx, pod, container, backoff(kills, FIRST_BACK_OFF, MAX_BACK_OFF), kills);
    }
    cx.api.edit_pod(pod, |Pod { status, .. }| {
        status.crashes.retain(|old| old.container != *container);
        status.crashes.push(crash);
        (status.ready_since, status.would_be_ready) = (None, false);
        if failure.is_some() {
            (status.phase, status.failure) = (Phase::Failed, failure);
        }
    });
}
