//! Detects stock components that do the same work as holdfast's loops.

use std::time::Duration;

use holdfast_codec::{TrimmedJson, collection_path, read_lease};
use holdfast_input::{ConflictingController, ConflictingControllers, Program, StockPod};
use holdfast_kube::clock::now;
use holdfast_kube::list::{ListResult, list};
use holdfast_kube::watch::FORBIDDEN_THRESHOLD;
use holdfast_model::{Key, Kind, Name, Object, Set, backoff, well_known};
use holdfast_protocol::{Input, Loop};
use http::StatusCode;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::sleep;
use tracing::warn;

use crate::message::{Message, TaskContext};

const POLL_EVERY: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(250);
/// How many clean scans clear kube-controller-manager. After a restart it can hold its Lease before its mirror pod
/// shows its new flags.
const SCANS_TO_CLEAR: u32 = 3;
const RUNNING: &str = "status.phase=Running";

/// Tells the detector about watched pods that have a stock autoscaler's image, so that it need not list all pods
/// again.
pub(crate) struct StockPodFilter {
    programs: Vec<Program>,
    found: UnboundedSender<Key>,
}

impl StockPodFilter {
    pub(crate) fn observe(&self, input: &Input) {
        let objects = match input {
            _ if self.programs.is_empty() => return,
            Input::Listed(Kind::Pod, objects) => objects.as_slice(),
            Input::Changed(object) => std::slice::from_ref(object),
            _ => return,
        };
        for object in objects {
            let Object::Pod(pod) = object else { continue };
            let images = pod.spec.containers.iter().map(|container| &container.image);
            let mut programs = images.filter_map(|image| Program::in_image(image));
            if pod.is_running() && programs.any(|program| self.programs.contains(&program)) {
                self.found.send(pod.meta.key.clone()).ok();
            }
        }
    }
}

/// Scans Leases and pods periodically for conflicting controllers.
struct ConflictDetector {
    context: TaskContext,
    loops: Vec<Loop>,
    reported: UnboundedReceiver<Key>,
    history: ScanHistory,
}

/// What the detector remembers from earlier scans.
#[derive(Default)]
struct ScanHistory {
    /// The pods that the filter reported, and that have not been seen to stop.
    candidates: Set<Key>,
    /// Consecutive failed scans.
    failures: u32,
    has_warned: bool,
    /// The holder of kube-controller-manager's Lease, and how many scans in a row found no conflict with it. After
    /// enough of them, the pods of `kube-system`, which can be many, are no longer listed. `None` before the first
    /// scan.
    cleared: Option<(Option<Name>, u32)>,
}

/// Sends the conflicts after each scan. The first scan ends as soon as the API server answers.
pub(crate) fn start(context: TaskContext, loops: Vec<Loop>) -> StockPodFilter {
    let (programs, (found, reported)) = (autoscaler_programs(&loops), unbounded_channel());
    tokio::spawn(ConflictDetector { context, loops, reported, history: ScanHistory::default() }.run());
    StockPodFilter { programs, found }
}

fn autoscaler_programs(loops: &[Loop]) -> Vec<Program> {
    loops.iter().copied().flat_map(ConflictingControllers::autoscaler_programs).copied().collect()
}

impl ConflictDetector {
    async fn run(mut self) {
        loop {
            match self.scan().await {
                Ok(conflicts) => {
                    self.context.send(Message::Conflicts(conflicts)).await;
                    self.history.failures = 0;
                    sleep(POLL_EVERY).await;
                }
                Err(cause) => {
                    self.history.failures = self.history.failures.saturating_add(1);
                    if self.history.failures.is_power_of_two() && self.history.cleared.is_none() {
                        warn!("cannot look for stock's components, and waiting until that is back: {cause}");
                    }
                    sleep(backoff(self.history.failures, FIRST_RETRY, POLL_EVERY)).await;
                }
            }
        }
    }

    async fn scan(&mut self) -> ListResult<Vec<ConflictingController>> {
        let mut seen = ConflictingControllers::default();
        for name in self.loops.clone().into_iter().flat_map(ConflictingControllers::lease_names) {
            let read = |TrimmedJson(lease): TrimmedJson| {
                Some((Key::new(lease["metadata"]["namespace"].as_str()?, name), read_lease(&lease)?.1))
            };
            seen.leases.extend(self.list(Kind::Lease, "", format!("metadata.name={name}"), read).await?);
        }
        let holder = seen.controller_manager().cloned();
        let cleared = self.history.cleared.as_ref();
        let clean_scans = cleared.filter(|(known, _)| *known == holder).map_or(0, |(_, scans)| *scans);
        let is_in_doubt = holder.is_some() && clean_scans < SCANS_TO_CLEAR;
        let is_first = cleared.is_none();
        if is_first && !autoscaler_programs(&self.loops).is_empty() {
            seen.pods = self.stock_pods("", RUNNING.to_owned()).await?;
        } else if is_in_doubt || (is_first && self.loops.contains(&Loop::NodeLifecycle)) {
            seen.pods = self.stock_pods(well_known::SYSTEM_NAMESPACE, RUNNING.to_owned()).await?;
        }
        self.history.candidates.extend(std::iter::from_fn(|| self.reported.try_recv().ok()));
        for key in self.history.candidates.clone() {
            let found = self.stock_pods(&key.namespace, format!("metadata.name={}", key.name)).await?;
            if found.is_empty() {
                self.history.candidates.swap_remove(&key);
            }
            seen.pods.extend(found);
        }
        let is_judged = |which: &&Loop| **which != Loop::NodeLifecycle || clean_scans < SCANS_TO_CLEAR;
        let judged = self.loops.iter().filter(is_judged);
        let conflicts: Vec<_> = judged.filter_map(|which| seen.of(*which, now())).collect();
        let is_clean = conflicts.iter().all(|conflict| conflict.of != Loop::NodeLifecycle);
        self.history.cleared = Some((holder, if is_clean { clean_scans.saturating_add(1) } else { 0 }));
        Ok(conflicts)
    }

    async fn stock_pods(&mut self, namespace: &str, selector: String) -> ListResult<Vec<StockPod>> {
        self.list(Kind::Pod, namespace, selector, |TrimmedJson(pod)| StockPod::of(&pod)).await
    }

    /// A list that stays forbidden counts as empty.
    async fn list<T>(
        &mut self,
        kind: Kind,
        namespace: &str,
        selector: String,
        convert: impl FnMut(TrimmedJson) -> Option<T>,
    ) -> ListResult<Vec<T>> {
        let requests = kube::core::Request::new(collection_path(kind, namespace));
        let has_kept_failing = self.history.failures >= FORBIDDEN_THRESHOLD;
        match list(&self.context.client, &requests, Some(selector), convert).await {
            Ok((items, _)) => Ok(items.into_iter().flatten().collect()),
            Err(cause) if cause.status() == Some(StatusCode::FORBIDDEN) && has_kept_failing => {
                if !std::mem::replace(&mut self.history.has_warned, true) {
                    warn!("cannot tell whether stock is doing the same work: {cause}");
                }
                Ok(Vec::new())
            }
            Err(cause) => Err(cause),
        }
    }
}
