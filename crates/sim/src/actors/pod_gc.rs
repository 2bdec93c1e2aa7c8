//! The pod garbage collector, which removes the pods that no kubelet will.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Change, Key, Kind, Map, Name, Object, Pod, Time, Uid, well_known};
use holdfast_protocol::{Attribution, CausalStep, Cause};

use super::{Actor, Context, Task};

const PERIOD: Duration = Duration::from_secs(20);
/// How long a node must have been gone before its pods are collected.
const QUARANTINE: Duration = Duration::from_secs(40);

/// The pod garbage collector.
#[derive(Default)]
pub(crate) struct PodGc {
    /// When each pod was first found to be garbage.
    found: Map<Uid, Time>,
    /// In the order in which they go: the evicted first, then the oldest.
    finished: BTreeSet<(bool, Option<Time>, Key)>,
}

impl Actor for PodGc {
    type Key = ();

    fn on_start(&mut self, cx: &mut Context, object: &Object) {
        if let Object::Pod(pod) = object {
            self.on_pod_change(cx, None, Some(pod));
        }
    }

    fn on_change(&mut self, cx: &mut Context, change: &Change, _: ()) {
        if let Some(Object::Pod(_)) = change.latest() {
            let (before, after) = change.of::<Pod>();
            self.on_pod_change(cx, before, after);
        }
    }

    fn sync(&mut self, cx: &mut Context, _: &(), _: ()) -> Option<Time> {
        while self.has_too_many_finished(cx)
            && let Some((.., key)) = self.finished.pop_first()
        {
            cx.api.remove(Kind::Pod, &key);
        }
        None
    }
}

impl PodGc {
    fn on_pod_change(&mut self, cx: &mut Context, before: Option<&Arc<Pod>>, after: Option<&Arc<Pod>>) {
        let entry = |pod: &Arc<Pod>| {
            let was_evicted =
                pod.status.failure.as_ref().is_some_and(|why| why.reason == well_known::EVICTED);
            pod.is_finished().then(|| (!was_evicted, pod.meta.created, pod.meta.key.clone()))
        };
        if let Some(old) = before.and_then(entry) {
            self.finished.remove(&old);
        }
        if let (Some(gone), None) = (before, after) {
            self.found.swap_remove(gone.uid());
        }
        self.finished.extend(after.and_then(entry));
        if self.has_too_many_finished(cx) {
            cx.tasks.add(cx.now().rounded_up_to(PERIOD), Task::PodGc(()));
        }
    }

    fn has_too_many_finished(&self, cx: &Context) -> bool {
        (1..self.finished.len()).contains(&(cx.api.settings().terminated_pod_gc_threshold as usize))
    }

    pub(super) fn collect_orphan(&mut self, cx: &mut Context, pod: &Arc<Pod>, node: &Name) -> Option<Time> {
        let since = self.found_at(cx, pod);
        let why = format!("its node {node} no longer exists");
        let step =
            CausalStep::new(since, format!("the garbage collector finds {node} missing, and waits 40s"));
        let attribution = Attribution::observed(Cause::NodeLost, "pod-garbage-collector", why).after([step]);
        cx.at(since + QUARANTINE, |cx| cx.api.force_delete_pod(pod, attribution))
    }

    /// A terminating pod on a node that is not Ready and is out of service.
    pub(super) fn collect_stranded(&mut self, cx: &mut Context, pod: &Arc<Pod>) -> Option<Time> {
        let next_pass = self.found_at(cx, pod).rounded_up_to(PERIOD);
        cx.at(next_pass, |cx| cx.api.remove(Kind::Pod, &pod.meta.key))
    }

    fn found_at(&mut self, cx: &mut Context, pod: &Pod) -> Time {
        *self.found.entry(pod.uid().clone()).or_insert(cx.api.now)
    }
}
