//! The promise checker must fire when a loop is broken on purpose.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use holdfast_control::Control;
use holdfast_model::{Kind, Node, Object, Pod, Time};
use holdfast_protocol::{Input, Loops, Output, Settings, Severity};
use holdfast_sim::{Report, real_loops};
use holdfast_testkit::objects::*;
use serde_json::json;

use crate::lifecycle::{flapping, stale_taint};
use crate::nominations::one_is_leaving;
use crate::two_schedulers::ours;
use crate::{Outcome, Play, nodes, reporting, since, two_full_nodes};

/// The real loops, with their view of each object falsified. `None` hides the object.
struct Misled {
    inner: Box<dyn Loops>,
    falsify: fn(Object) -> Option<Object>,
}

impl Loops for Misled {
    fn handle(&mut self, now: Time, input: Input) {
        let input = match input {
            Input::Listed(kind, objects) => {
                Some(Input::Listed(kind, objects.into_iter().filter_map(self.falsify).collect()))
            }
            Input::Changed(object) => (self.falsify)(object).map(Input::Changed),
            other => Some(other),
        };
        input.into_iter().for_each(|input| self.inner.handle(now, input));
    }

    fn poll(&mut self, now: Time) -> Output {
        self.inner.poll(now)
    }
}

fn misled(play: &Play, from_life: u32, falsify: fn(Object) -> Option<Object>) -> Report {
    let (lives, simulation) = (Cell::new(0), play.simulation().unwrap());
    let starter = |settings: &Settings, seed| -> Box<dyn Loops> {
        lives.set(lives.get() + 1);
        Box::new(Misled {
            inner: Box::new(Control::new(settings.clone(), simulation.enabled_loops(), seed)),
            falsify: if lives.get() >= from_life { falsify } else { Some },
        })
    };
    assert_eq!(play.run().breaches, [], "the sound loops must pass");
    simulation.run_with(0, &starter).unwrap()
}

fn editing_pods(mut object: Object, edit: fn(&mut Pod)) -> Option<Object> {
    if let Object::Pod(pod) = &mut object {
        edit(Arc::make_mut(pod));
    }
    Some(object)
}

fn rules(report: &Report) -> Vec<&str> {
    assert!(report.breaches.iter().all(|breach| breach.severity == Severity::Error) && report.failures() > 0);
    report.breaches.iter().map(|breach| breach.rule.name()).collect()
}

fn two_nodes() -> Play {
    Play::of(two_full_nodes("l1", "l2")).at("10s", "apply", pod("p", "2").priority(100))
}

#[test]
fn a_loop_that_overlooks_room_that_is_coming_sooner_is_caught() {
    for (cpu, victims) in [("1", "d"), ("2", "c d")] {
        let play = one_is_leaving(120, 120).at("15s", "apply", pod("p", cpu).priority(100));
        let report = misled(&play, 1, |object| {
            editing_pods(object, |pod| {
                pod.meta.deletion.iter_mut().for_each(|own| own.due = own.due + own.grace)
            })
        });
        assert_eq!((report.victims(), rules(&report)), (victims.into(), vec!["promise-no-needless-death"]));
    }
}

#[test]
fn a_loop_that_overlooks_another_schedulers_replacements_is_caught() {
    // They tolerate every taint, so none keeps them out.
    let replica = |name, grace| {
        deployment(1, &pod(name, "2").grace(grace).with("spec.tolerations.0.operator", "Exists"))
    };
    let play = Play::of([node("n1", "4"), replica("quick", 1), replica("slow", 4)]).at(
        "10s",
        "apply",
        ours(pod("p", "4").priority(100)),
    );
    let report = misled(&play, 1, |object| {
        let is_theirs = |pod: &Pod| pod.node.is_none() && pod.meta.name() != "p";
        editing_pods(object, |pod| pod.meta.owner = None)
            .filter(|own| !matches!(own, Object::Pod(pod) if is_theirs(pod)))
    });
    assert_eq!(report.pending(), "p");
    assert!(rules(&report).contains(&"promise-no-needless-death"));
    assert!(
        report.breaches.iter().any(|breach| breach.message.contains("default-scheduler gave the room to"))
    );
}

#[test]
fn a_loop_that_overlooks_a_free_node_is_caught() {
    let play = Play::of([node("n1", "1"), node("free", "1"), pod("v", "1").on("n1")]).at(
        "10s",
        "apply",
        pod("p", "1").priority(100),
    );
    let report = misled(&play, 1, |object| (object.meta().name() != "free").then_some(object));
    assert_eq!(rules(&report), ["promise-no-needless-death"]);
    assert!(report.breaches[0].message.contains("free had room"));
}

#[test]
fn a_loop_that_takes_a_victim_too_many_is_caught() {
    let play = Play::of([node("n1", "2"), pod("a", "1").on("n1"), pod("b", "1").on("n1")]).at(
        "10s",
        "apply",
        pod("p", "1").priority(100),
    );
    let report = misled(&play, 1, |object| {
        editing_pods(object, |pod| {
            if pod.node.is_none() {
                let requests = &mut Arc::make_mut(&mut pod.spec).containers[0].resources.requests;
                requests.add(&requests.clone());
            }
        })
    });
    assert_eq!((report.victims().as_str(), rules(&report)), ("a b", vec!["promise-no-needless-death"]));
}

#[test]
fn a_loop_that_kills_a_pod_of_higher_priority_is_caught() {
    let play = Play::of([node("n1", "1"), pod("v", "1").priority(1000).on("n1")]).at(
        "10s",
        "apply",
        pod("p", "1").priority(100),
    );
    let report = misled(&play, 1, |object| {
        editing_pods(object, |pod| {
            Arc::make_mut(&mut pod.spec).priority = Some(i32::from(pod.node.is_none()))
        })
    });
    assert_eq!(rules(&report), ["promise-no-needless-death"]);
}

#[test]
fn a_loop_that_gives_up_on_a_victim_early_is_caught() {
    let report = misled(&two_nodes().at("0s", "fail", "runtime/n1"), 1, |object| {
        editing_pods(object, |pod| {
            pod.meta
                .deletion
                .iter_mut()
                .for_each(|deletion| deletion.due = deletion.due - Duration::from_secs(5))
        })
    });
    assert_eq!(rules(&report), ["promise-never-early"]);
}

#[test]
fn a_loop_that_forgets_its_victims_in_a_restart_is_caught() {
    let report = misled(&two_nodes().at("15s", "restart", "all"), 2, |object| {
        editing_pods(object, |pod| {
            pod.mirror |= pod.meta.deletion.take_if(|_| pod.node.as_deref() == Some("n1")).is_some()
        })
    });
    assert_eq!(rules(&report), ["promise-restart-changes-nothing"]);
}

#[test]
fn a_loop_that_terminates_a_pod_twice_is_caught() {
    let report = misled(&two_nodes().at("15s", "restart", "all").until("16.5s"), 2, |object| {
        editing_pods(object, |pod| pod.meta.deletion = None)
    });
    assert_eq!(rules(&report), ["promise-restart-changes-nothing"]);
    assert!(report.breaches[0].message.contains("a second time"));
}

#[test]
fn a_loop_that_ignores_the_pause_is_caught() {
    let mut play = two_nodes();
    play.objects.push(limit(json!({"paused": true})));
    let report = misled(&play, 1, |object| (object.kind() != Kind::DisruptionLimit).then_some(object));
    assert_eq!(rules(&report), ["promise-one-limit"]);
}

fn silent_node(toleration: Option<i64>) -> Play {
    Play::of(nodes(2).chain([pod("app", "1").on("n1").tolerating(UNREACHABLE, toleration)]))
        .at("10s", "fail", "node/n1")
}

#[test]
fn a_loop_that_cuts_a_toleration_short_or_overlooks_it_is_caught() {
    let shorten =
        |object| editing_pods(object, |pod| Arc::make_mut(&mut pod.spec).tolerations[0].seconds = Some(298));
    assert_eq!(rules(&misled(&silent_node(Some(300)), 1, shorten)), ["promise-never-early"]);
    assert_eq!(rules(&misled(&silent_node(None), 1, shorten)), ["promise-no-needless-death"]);
}

fn editing_nodes(mut object: Object, edit: fn(&mut Node)) -> Option<Object> {
    if let Object::Node(node) = &mut object {
        edit(Arc::make_mut(node));
    }
    Some(object)
}

/// The pod goes 50 s after the swap, and long after the outage began.
#[test]
fn a_loop_that_counts_from_before_a_swap_is_caught() {
    let play = silent_node(Some(6000)).at("10m", "apply", reporting("n1", "False"));
    let report = misled(&play, 1, |object| {
        editing_pods(object, |pod| Arc::make_mut(&mut pod.spec).tolerations[1].seconds = Some(50))
    });
    assert_eq!((report.times(), rules(&report)), (vec![651], vec!["promise-never-early"]));
}

#[test]
fn a_loop_that_counts_one_taints_time_against_the_other_is_caught() {
    let app = pod("app", "1").on("n1").tolerating(NOT_READY, None).tolerating(UNREACHABLE, Some(250));
    let report = misled(&flapping(Play::of(nodes(3).chain([app]))), 1, |object| {
        editing_nodes(object, |node| {
            let totals =
                node.outage_history.iter_mut().flat_map(|own| Arc::make_mut(own).earlier.values_mut());
            totals.for_each(|total| total.seconds *= 2);
        })
    });
    assert_eq!(rules(&report), ["promise-never-early"]);
}

/// The pod goes as the taint arrives, and years after its stamp.
#[test]
fn a_loop_that_goes_by_a_stale_stamp_is_caught() {
    let app = pod("app", "1").on("n1").tolerating("x", Some(3600));
    let play = Play::of(nodes(2).chain([app])).at("2h", "apply", stale_taint());
    let report = misled(&play, 1, |object| {
        editing_pods(object, |pod| Arc::make_mut(&mut pod.spec).tolerations[0].seconds = Some(0))
    });
    assert_eq!((report.times(), rules(&report)), (vec![7200], vec!["promise-never-early"]));
}

#[test]
fn a_loop_that_cuts_the_grace_period_short_is_caught() {
    let hasty = |settings: &Settings, seed| {
        real_loops(&Settings { node_monitor_grace_period: Duration::from_secs(49), ..settings.clone() }, seed)
    };
    let run = |play: Play| play.simulation().unwrap().run_with(0, &hasty).unwrap();
    assert_eq!(rules(&run(silent_node(None))), ["promise-never-early"]);
    assert_eq!(
        rules(&run(silent_node(None).at("30s", "restart", "all"))),
        ["promise-restart-changes-nothing"]
    );
}

#[test]
fn a_loop_that_forgets_what_it_spent_is_caught() {
    let pods = ["a", "b"].map(|name| pod(name, "1").on("n1"));
    let play = Play::of(nodes(2).chain(pods).chain([limit(json!({"pods": 1}))]))
        .set("eviction-webhook", "enforce")
        .at("10s", "drain", "node/n1")
        .at("31s", "restart", "all");
    let forget = |mut object| {
        if let Object::DisruptionLimit(limit) = &mut object {
            Arc::make_mut(limit).status.spending.clear();
        }
        Some(object)
    };
    assert_eq!(rules(&misled(&play, 2, forget)), ["promise-one-limit"]);
}

#[test]
fn under_the_stock_policy_a_breach_is_a_warning() {
    let cluster = [
        node("n1", "4"),
        since(1, pod("large", "2").on("n1")),
        since(2, pod("s1", "1").on("n1")),
        since(2, pod("s2", "1").on("n1")),
    ];
    let report = Play::of(cluster).at("10s", "apply", pod("p", "2").priority(100)).under_stock().run();
    let [breach] = &report.breaches[..] else { panic!("{:?}", report.breaches) };
    assert_eq!(
        (breach.severity, breach.message.as_str()),
        (Severity::Warning, "2 pods died for default/p on n1, though default/large would have been enough")
    );
}
