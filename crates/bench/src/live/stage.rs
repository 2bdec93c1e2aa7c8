//! A control plane that is filled quickly, and on which binds and events are counted.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use futures::{AsyncBufReadExt, StreamExt};
use holdfast_testkit::{ControlPlane, wait_until};
use kube::core::Request;
use kube::core::params::WatchParams;
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::Bench;

pub(super) const PODS: &str = "/api/v1/namespaces/default/pods";
const ALL_PODS: &str = "/api/v1/pods";
const WRITERS: usize = 8;
const MAX_SILENCE: Duration = Duration::from_secs(120);

pub(super) struct Stage {
    pub(super) plane: ControlPlane,
}

/// The times at which pods are seen bound.
pub(super) struct Binds {
    times: Receiver<Instant>,
    watch: JoinHandle<()>,
}

impl Binds {
    pub(super) fn next(self, count: usize) -> Vec<Instant> {
        (0..count).map(|_| self.next_within(MAX_SILENCE).expect("another bind")).collect()
    }

    pub(super) fn next_within(&self, silence: Duration) -> Option<Instant> {
        let next = self.times.recv_timeout(silence);
        assert_ne!(next, Err(RecvTimeoutError::Disconnected), "the watch broke");
        next.ok()
    }
}

impl Drop for Binds {
    fn drop(&mut self) {
        self.watch.abort();
    }
}

impl Stage {
    pub(super) fn new(bench: &Bench) -> Self {
        let plane = ControlPlane::start();
        plane.install(&bench.holdfast, "crds", &[holdfast_model::Kind::DisruptionLimit]);
        Self { plane }
    }

    /// Roughly in order. Only a node keeps the status that it is created with.
    pub(super) fn create(&self, count: usize, object: impl Fn(usize) -> Value + Sync) {
        let (api, next) = (&self.plane.api, AtomicUsize::new(0));
        let numbers =
            || std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|own| *own < count);
        let create = |object: Value| match object["kind"] == "Node" {
            true => drop(api.try_create(&object).expect("a node")),
            false => drop(api.create(&object)),
        };
        std::thread::scope(|scope| {
            (0..WRITERS).for_each(|_| drop(scope.spawn(|| numbers().map(&object).for_each(create))));
        });
    }

    /// The version from which a watch shows only what is yet to happen.
    pub(super) fn pods_version(&self) -> String {
        let list = self.plane.api.read(&format!("{PODS}?limit=1")).expect("a list");
        list["metadata"]["resourceVersion"].as_str().expect("a version").to_owned()
    }

    /// The binds from now on. The watch is on metadata, to cost the server little.
    pub(super) fn follow_binds(&self) -> Binds {
        let (client, requests) = (self.plane.api.asynchronous(), Request::new(ALL_PODS));
        let (mut version, (sender, times)) = (self.pods_version(), mpsc::channel());
        let bound = WatchParams::default().fields("spec.nodeName!=").disable_bookmarks().timeout(290);
        let watch = self.plane.api.runtime().spawn(async move {
            loop {
                let request = requests.watch_metadata(&bound, &version).expect("a request");
                let mut lines =
                    std::pin::pin!(client.request_stream(request).await.expect("a watch").lines());
                while let Some(line) = lines.next().await {
                    let change: Value = serde_json::from_str(&line.expect("a line")).expect("a change");
                    let seen = change["object"]["metadata"]["resourceVersion"].as_str();
                    version = seen.unwrap_or_else(|| panic!("the watch broke: {change}")).to_owned();
                    if change["type"] == "ADDED" && sender.send(Instant::now()).is_err() {
                        return;
                    }
                }
            }
        });
        Binds { times, watch }
    }

    pub(super) fn wait<T>(&self, task: JoinHandle<T>) -> T {
        self.plane.api.runtime().block_on(task).expect("a task")
    }

    /// Waits until there are as many, or no more come. Returns their number, and when it was first seen.
    pub(super) fn wait_for_events(&self, expected: usize) -> (usize, Instant) {
        const QUIET: Duration = Duration::from_secs(5);
        let mut latest = (0, Instant::now());
        wait_until("the events are written", || {
            let count = self.count_events();
            if count > latest.0 {
                latest = (count, Instant::now());
            }
            count >= expected || {
                std::thread::sleep(Duration::from_millis(200));
                latest.1.elapsed() > QUIET
            }
        });
        latest
    }

    fn count_events(&self) -> usize {
        let page = self.plane.api.read("/api/v1/namespaces/default/events?limit=1").expect("events");
        let more = page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0) as usize;
        page["items"].as_array().map_or(0, Vec::len) + more
    }
}
