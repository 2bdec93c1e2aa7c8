//! A dry run, with stock played by hand.

use std::time::Duration;

use holdfast_control::{DryRun, EnabledLoops};
use holdfast_model::{Time, well_known};
use holdfast_protocol::telemetry::{Comparison, Observation};
use holdfast_protocol::{Input, Loops, Settings};
use holdfast_testkit::objects::*;
use serde_json::{Value, json};

use crate::START;

struct Rig {
    shadow: DryRun,
    now: Time,
    changes: u32,
}

impl Rig {
    /// `urgent` needs the room of `victim` on n1. `other` fills n2, and outranks that.
    fn new() -> Self {
        let enabled_loops =
            EnabledLoops { scheduler_names: vec!["default-scheduler".into()], ..EnabledLoops::default() };
        let mut shadow = DryRun::new(Settings::default(), enabled_loops.clone(), 0);
        assert!(shadow.poll(START).wants_lists);
        let objects = [node("n1", "1").stored(), node("n2", "1").stored(), victim(), other(), urgent()]
            .map(|own| converted(&own));
        for kind in enabled_loops.watched(&Settings::default()) {
            shadow.handle(
                START,
                Input::Listed(kind, objects.iter().filter(|own| own.kind() == kind).cloned().collect()),
            );
        }
        Self { shadow, now: START, changes: 0 }
    }

    fn change(&mut self, object: &Value) {
        self.changes += 1;
        let mut object = converted(object);
        object.meta_mut().version = format!("change {}", self.changes).into();
        self.shadow.handle(self.now, Input::Changed(object));
    }

    fn stock_preempts(&mut self, pod: Value) {
        let mark = json!({"type": "DisruptionTarget", "status": "True", "reason": well_known::PREEMPTION_BY_SCHEDULER, "message": "default-scheduler: preempting"});
        self.change(
            &pod.with("status.conditions.0", mark).with("metadata.deletionTimestamp", "2026-01-02T00:00:30Z"),
        );
    }

    /// Each as `comparison: object`.
    fn wait(&mut self, seconds: u64) -> Vec<String> {
        let (end, mut detail) = (self.now + Duration::from_secs(seconds), Vec::new());
        loop {
            let output = self.shadow.poll(self.now);
            assert!(output.requests.is_empty() && output.events.is_empty() && output.lease_calls.is_empty());
            detail.extend(output.observations.into_iter().filter_map(|observation| match observation {
                Observation::DryRunDecided(own) => {
                    Some(format!("{}: {}", own.comparison.name(), own.object.replace("Pod default/", "")))
                }
                _ => None,
            }));
            match output.wake_at.filter(|at| *at <= end) {
                Some(at) => self.now = at,
                None => return detail,
            }
        }
    }
}

fn victim() -> Value {
    pod("victim", "1").on("n1").stored()
}

fn other() -> Value {
    pod("other", "1").with("spec.priority", 1).on("n2").stored()
}

fn urgent() -> Value {
    pod("urgent", "1").with("spec.priority", 5).stored()
}

#[test]
fn alone_it_preempts_waits_and_binds_once_and_then_says_that_stock_did_not() {
    let mut rig = Rig::new();
    assert_eq!(rig.wait(29), ["open: urgent", "open: victim"]);
    rig.change(&victim().label("still", "here"));
    assert_eq!(rig.wait(60), ["open: urgent"]);
    rig.change(&victim().label("and", "here"));
    assert_eq!(rig.wait(3600), ["only-holdfast: victim", "only-holdfast: urgent"]);
}

#[test]
fn stocks_victim_is_compared_with_ours_even_if_it_dies_before_the_first_poll() {
    for (stocks, verdict) in [(victim(), Comparison::Same), (other(), Comparison::OnlyStock)] {
        let mut rig = Rig::new();
        let expected = format!("{}: {}", verdict.name(), name_of(&stocks));
        rig.stock_preempts(stocks);
        let detail = rig.wait(0);
        assert!(detail.contains(&expected), "{detail:?}");
    }
}
