//! The witness and the ledger together, fed by hand.

#![cfg(test)]

mod attribution;
mod callers;
mod cloud;
mod drains;
mod reporting;
mod resizes;
mod storage;

use std::path::PathBuf;
use std::time::Duration;

use holdfast_codec::logs::read_event;
use holdfast_codec::{event_call, rfc3339};
use holdfast_ledger::{Ledger, Question, Record, Witness};
use holdfast_model::{Object, Reference, Time};
use holdfast_protocol::{Event, EventKind, Input};
use holdfast_testkit::objects::*;
use serde_json::{Value, json};
use tempfile::TempDir;

/// 2026-01-02T00:00:00Z.
const START: Time = Time::from_millis(1_767_312_000_000);

/// A `holdfast watch` in a cluster that does only what a test tells it to.
struct Watch {
    witness: Witness,
    ledger: Ledger,
    now: Time,
    versions: u32,
    folder: TempDir,
}

impl Watch {
    fn of(objects: &[Value]) -> Self {
        let folder = TempDir::new().unwrap();
        let ledger = Ledger::open_to_record(&folder.path().join("ledger")).unwrap();
        let witness = Witness::new(ledger.facts().unwrap(), Vec::new());
        let mut watch = Self { witness, ledger, now: START, versions: 0, folder };
        watch.list(objects);
        watch
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("ledger")
    }

    /// It is killed, and finds this cluster when it is back a minute later.
    fn restart(&mut self, objects: &[Value]) {
        self.now = self.now + Duration::from_secs(60);
        self.ledger = Ledger::open_to_read(&self.path()).unwrap();
        self.ledger = Ledger::open_to_record(&self.path()).unwrap();
        self.witness = Witness::new(self.ledger.facts().unwrap(), self.ledger.inventory().unwrap());
        self.list(objects);
    }

    fn list(&mut self, values: &[Value]) {
        let objects: Vec<Object> = values.iter().map(|value| self.convert(value)).collect();
        for kind in Witness::REQUIRED_KINDS.into_iter().chain(Witness::OPTIONAL_KINDS) {
            let listed = objects.iter().filter(|object| object.kind() == kind).cloned().collect();
            self.witness.handle(self.now, &Input::Listed(kind, listed));
        }
        self.wait(2);
    }

    fn convert(&mut self, value: &Value) -> Object {
        self.versions += 1;
        let stored = if value["metadata"]["uid"].is_null() { value.clone().stored() } else { value.clone() };
        converted(&stored.with("metadata.resourceVersion", self.versions.to_string()))
    }

    fn put(&mut self, value: &Value) {
        let object = self.convert(value);
        self.witness.handle(self.now, &Input::Changed(object));
    }

    fn remove(&mut self, value: &Value) {
        let object = self.convert(value);
        self.witness.handle(self.now, &Input::Removed(object.kind(), object.key().clone()));
    }

    /// The object, with a deletion that begins now.
    fn deleting(&self, value: &Value) -> Value {
        let due = rfc3339(self.now + Duration::from_secs(30));
        value.clone().with("metadata.deletionTimestamp", due).with("metadata.deletionGracePeriodSeconds", 30)
    }

    fn delete(&mut self, value: &Value) {
        self.put(&self.deleting(value));
    }

    fn event(&mut self, reason: &str, about: &Value, message: &str) {
        self.event_from("", reason, about, message);
    }

    fn event_from(&mut self, reporter: &str, reason: &str, about: &Value, message: &str) {
        let namespace = if kind_of(about).is_namespaced() { "default" } else { "" };
        let object = json!({"kind": about["kind"], "namespace": namespace, "name": name_of(about), "uid": name_of(about)});
        let event = json!({"reason": reason, "involvedObject": object, "message": message, "reportingComponent": reporter, "lastTimestamp": rfc3339(self.now)});
        self.witness.on_event(self.now, read_event(&event, None).unwrap());
    }

    /// An Event as one of our loops sends it.
    fn own_event(&mut self, kind: EventKind, about: &Value, note: String) {
        let regarding = Reference::new(kind_of(about), converted(&about.clone().stored()).meta());
        let sent = event_call(&Event::new(kind, regarding, note), "", self.now).body.unwrap();
        // The core API shows it under older names.
        let shown = json!({
            "reason": sent["reason"], "eventTime": sent["eventTime"], "message": sent["note"],
            "involvedObject": sent["regarding"], "reportingComponent": sent["reportingController"],
        });
        self.witness.on_event(self.now, read_event(&shown, None).unwrap());
    }

    fn wait(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        for _ in 0..=seconds / 10 {
            self.now = end.min(self.now + Duration::from_secs(10));
            self.ledger.write(&self.witness.poll(self.now).unwrap()).unwrap();
        }
    }

    fn deaths(&mut self) -> Vec<Record> {
        self.wait(2);
        Ledger::open_to_read(&self.path()).unwrap().deaths(&Question::default()).unwrap()
    }

    /// Each death as `name cause certainty actor: why`.
    fn told(&mut self) -> Vec<String> {
        let line = |Record { disruption, .. }: Record| {
            let (name, attribution) = (disruption.subject.key.name.clone(), disruption.attribution);
            format!(
                "{name} {} {} {}: {}",
                attribution.cause.name(),
                attribution.certainty.name(),
                attribution.actor,
                attribution.why
            )
        };
        self.deaths().into_iter().map(line).collect()
    }

    /// Checks how the line of each death begins.
    #[track_caller]
    fn tells(&mut self, beginnings: &[&str]) {
        let told = self.told();
        let agrees = told.len() == beginnings.len()
            && told.iter().zip(beginnings).all(|(line, start)| line.starts_with(start));
        assert!(agrees, "expected {beginnings:#?}, found {told:#?}");
    }
}

fn app(name: &str) -> Value {
    pod(name, "1").on("n1").with("status.phase", "Running")
}

fn marked(pod: &Value, reason: &str, message: &str) -> Value {
    pod.clone().with(
        "status.conditions.0",
        json!({"type": "DisruptionTarget", "status": "True", "reason": reason, "message": message}),
    )
}

fn evicted(name: &str) -> Value {
    marked(&app(name), "EvictionByEvictionAPI", "Eviction API: evicting")
}
