//! The loops driven by hand, one input at a time.

#![cfg(test)]

mod batches;
mod cloud;
mod election;
mod limit;
mod nodes;
mod shadow;
mod victims;
mod writes;

use std::time::Duration;

use holdfast_control::{Control, EnabledLoops};
use holdfast_model::{Deletion, Kind, Map, Name, Object, Pod, Time, Variant};
use holdfast_protocol::{Action, Event, Input, Loops, Reply, Request, Settings};
use holdfast_testkit::objects::converted;
use serde_json::Value;

/// 2026-01-02T00:00:00Z.
const START: Time = Time::from_millis(1_767_312_000_000);

/// Stands in for a world that does only what a test tells it to.
struct Bench {
    control: Control,
    now: Time,
    wake_at: Option<Time>,
    pods: Map<Name, Pod>,
    events: Vec<Event>,
}

impl Bench {
    /// The scheduler, in a cluster that has no definition of the limit.
    fn new(objects: &[Value], settings: Settings) -> Self {
        let enabled_loops =
            EnabledLoops { scheduler_names: vec!["default-scheduler".into()], ..EnabledLoops::default() };
        let mut bench = Self::running(enabled_loops, objects, settings, 0);
        bench.tell(Input::Unavailable(Kind::DisruptionLimit));
        bench
    }

    fn running(enabled_loops: EnabledLoops, objects: &[Value], settings: Settings, seed: u64) -> Self {
        let watched = enabled_loops.watched(&settings);
        let objects: Vec<Object> = objects.iter().map(converted).collect();
        let pods = objects
            .iter()
            .filter_map(Pod::within)
            .map(|pod| (pod.meta.name().clone(), Pod::clone(pod)))
            .collect();
        let mut bench = Self {
            control: Control::new(settings, enabled_loops, seed),
            now: START,
            wake_at: None,
            pods,
            events: Vec::new(),
        };
        for kind in watched {
            bench.tell(Input::Listed(
                kind,
                objects.iter().filter(|object| object.kind() == kind).cloned().collect(),
            ));
        }
        bench
    }

    fn tell(&mut self, input: Input) {
        self.control.handle(self.now, input);
    }

    fn poll(&mut self) -> Vec<Request> {
        let output = self.control.poll(self.now);
        self.wake_at = output.wake_at;
        self.events.extend(output.events);
        output.requests
    }

    fn after(&mut self, seconds: u64) -> Vec<Request> {
        self.now = self.now + Duration::from_secs(seconds);
        self.poll()
    }

    /// Changes a pod, and shows that on the watch.
    fn change(&mut self, name: &str, edit: impl FnOnce(&mut Pod)) {
        let pod = &mut self.pods[name];
        edit(pod);
        pod.meta.version = format!("{}+", pod.meta.version).into();
        let pod = pod.clone();
        self.tell(Input::Changed(pod.into()));
    }

    fn add(&mut self, pod: &Value) {
        let object = converted(pod);
        self.pods.insert(object.meta().name().clone(), Pod::clone(Pod::within(&object).unwrap()));
        self.tell(Input::Changed(object));
    }

    fn remove(&mut self, name: &str) {
        let pod = self.pods.shift_remove(name).unwrap();
        self.tell(Input::Removed(Kind::Pod, pod.meta.key));
    }

    /// Lets a request succeed, and shows its effect.
    fn grant(&mut self, request: &Request) {
        let now = self.now;
        self.tell(Input::Reply(request.id, Reply::Done));
        self.change(&request.target.key.name, |pod| match request.action.clone() {
            Action::Bind { node } => pod.node = Some(node),
            Action::SetScheduling { scheduling, .. } => pod.scheduling = scheduling,
            Action::Mark(mark) => pod.status.disruption = mark,
            Action::Delete(_) => {
                pod.meta.deletion = Some(Deletion { due: now + pod.spec.grace, grace: pod.spec.grace })
            }
            other => panic!("cannot grant {other:?}"),
        });
    }

    /// Grants every request until there are no more, and returns them.
    fn settle(&mut self) -> Vec<Request> {
        let mut granted = Vec::new();
        while let requests @ [_, ..] = self.poll().as_slice() {
            requests.iter().for_each(|request| self.grant(request));
            granted.extend_from_slice(requests);
        }
        granted
    }
}
