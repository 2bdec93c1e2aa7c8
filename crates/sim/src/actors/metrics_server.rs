//! The metrics. A reading measures again only the pods whose use may have changed since the last.

use std::sync::Arc;

use holdfast_model::vertical::{SIZED, Sample};
use holdfast_model::{Amount, Change, Key, Kind, Object, Pod, Set, Time};

use super::kubelet::containers::is_down;
use super::meter::Meters;
use super::runtime::applied;
use super::{Actor, Context};

/// Up to this many pods are always updated one by one, so that a debug build checks that path in every scenario.
const ALWAYS_UPDATED: usize = 100;

/// How much of one resource the measured containers request and use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub requested: Amount,
    pub used: Amount,
}

/// metrics-server, which caches its last samples.
#[derive(Default)]
pub(crate) struct MetricsServer {
    /// In the order of the pods' keys.
    last: Option<Arc<Vec<Sample>>>,
    /// The pods, and the workloads with their pods, whose samples in `last` may be out of date.
    stale: Set<(Kind, Key)>,
}

impl MetricsServer {
    pub(super) fn forget(&mut self) {
        self.last = None;
    }

    pub(super) fn mark_stale(&mut self, kind: Kind, key: &Key) {
        if self.last.is_some() {
            self.stale.insert((kind, key.clone()));
        }
    }

    /// One for each running container that has a usage, on a node that can be reached.
    pub(crate) fn samples(&mut self, cx: &Context, at: Time) -> Arc<Vec<Sample>> {
        let stale = std::mem::take(&mut self.stale);
        let last = self.last.take().map(Arc::unwrap_or_clone);
        let mut samples = last.and_then(|last| updated(cx, last, &stale)).unwrap_or_else(|| measure(cx));
        samples.iter_mut().for_each(|sample| sample.at = at);
        self.last.insert(Arc::new(samples)).clone()
    }
}

impl Actor for MetricsServer {
    type Key = ();

    fn on_change(&mut self, _: &mut Context, change: &Change, _: ()) {
        match change.latest() {
            Some(Object::Workload(_)) if change.after.is_none() => self.forget(),
            Some(Object::Node(_)) if change.before.is_none() || change.after.is_none() => self.forget(),
            Some(object @ (Object::Pod(_) | Object::Workload(_))) => {
                self.mark_stale(object.kind(), object.key())
            }
            _ => {}
        }
    }
}

/// Measures the stale pods again. `None` if there are so many that measuring all is quicker.
fn updated(cx: &Context, old: Vec<Sample>, stale: &Set<(Kind, Key)>) -> Option<Vec<Sample>> {
    if stale.is_empty() {
        return Some(old);
    }
    let mut keys: Vec<&Key> = Vec::new();
    for (kind, key) in stale {
        match kind {
            Kind::Pod => keys.push(key),
            _ => keys.extend(cx.pods_under(*kind, key).map(|pod| &pod.meta.key)),
        }
        if keys.len() > ALWAYS_UPDATED.max(old.len() / 3) {
            return None;
        }
    }
    keys.sort();
    keys.dedup();

    let (mut new, mut meters) = (Vec::with_capacity(old.len() + keys.len()), Meters::new(cx));
    let mut old = old.into_iter();
    for key in keys {
        let is_next = old.as_slice().first().is_some_and(|sample| sample.pod == *key);
        let before = if is_next { 0 } else { old.as_slice().partition_point(|sample| sample.pod < *key) };
        new.extend(old.by_ref().take(before));
        while old.as_slice().first().is_some_and(|sample| sample.pod == *key) {
            old.next();
        }
        if let Some(pod) = cx.api.store().get::<Pod>(key) {
            measure_pod(cx, pod, &mut meters, &mut new);
        }
    }
    new.extend(old);
    let timeless = |sample: &Sample| Sample { at: Time::default(), ..sample.clone() };
    debug_assert!(new.iter().map(timeless).eq(measure(cx).iter().map(timeless)), "a change went unnoticed");
    Some(new)
}

/// What the containers that have samples request and use, in the order of `SIZED`.
pub(crate) fn footprint(cx: &Context) -> [Footprint; 2] {
    let mut footprint = [Footprint::default(); 2];
    if cx.demands.is_empty() {
        return footprint;
    }
    for Sample { pod, container, cpu, memory, .. } in measure(cx) {
        let Some(pod) = cx.api.store().get::<Pod>(&pod) else { continue };
        let container = pod.spec.containers.iter().find(|spec| spec.name == container);
        for ((total, resource), used) in footprint.iter_mut().zip(SIZED).zip([cpu, memory]) {
            total.requested +=
                container.map_or(0, |container| applied(pod, container).requests.amount(&resource));
            total.used += used;
        }
    }
    footprint
}

fn measure(cx: &Context) -> Vec<Sample> {
    let (store, mut meters) = (cx.api.store(), Meters::new(cx));
    let mut samples = Vec::with_capacity(store.objects(Kind::Pod).len());
    store.all::<Pod>().for_each(|pod| measure_pod(cx, pod, &mut meters, &mut samples));
    samples
}

fn measure_pod<'a>(cx: &Context, pod: &'a Pod, meters: &mut Meters<'a>, samples: &mut Vec<Sample>) {
    let Some(meter) = meters.of(pod) else { return };
    if !cx.is_measured(pod) {
        return;
    }
    for container in pod.spec.lasting_containers().filter(|container| !is_down(cx, pod, container)) {
        let [cpu, memory] = SIZED.map(|resource| meter.used(container, &resource));
        samples.extend(cpu.or(memory).map(|_| Sample {
            pod: pod.meta.key.clone(),
            container: container.name.clone(),
            at: cx.now(),
            cpu: cpu.unwrap_or(0),
            memory: memory.unwrap_or(0),
        }));
    }
}
