//! The cluster autoscaler against clouds and records that the simulator does not make.

use std::sync::Arc;

use holdfast_model::{
    CloudAction, CloudCall, CloudReply, ConfigMap, Finding, Hook, Instance, InstanceState, Journal, Key,
    Meta, Node, NodeGroup, NodeNote, Purpose, Store, Survey,
};
use holdfast_testkit::objects::*;
use serde_json::json;

use super::*;

/// An API server that grants every write, and a cloud that shows `group` and does nothing.
struct Rig {
    bench: Bench,
    store: Store,
    group: Option<NodeGroup>,
    /// To every call, if any.
    reply: Option<CloudReply>,
    calls: Vec<(u64, CloudAction)>,
    evictions: Vec<u64>,
    findings: Vec<Finding>,
}

fn machine(name: &str) -> Value {
    node(name, "4").with("spec.providerID", format!("aws:///zone/i-{name}")).ready("True").stored()
}

fn group_of(names: &[&str]) -> NodeGroup {
    let instance = |name| Instance {
        provider_id: format!("aws:///i-{name}").into(),
        zone: None,
        state: InstanceState::Running,
    };
    let instances = names.iter().map(instance).collect();
    NodeGroup { name: "w".into(), max: 9, target: names.len(), instances, ..NodeGroup::default() }
}

fn status_map(journal: &str) -> Value {
    let map =
        object("v1", "ConfigMap", "cluster-autoscaler-status").with("metadata.namespace", "kube-system");
    map.with("data.holdfast", journal).stored()
}

fn anchor(node: &str) -> Value {
    pod(&format!("on-{node}"), "1").on(node).stored()
}

impl Rig {
    fn new(objects: &[Value], group: NodeGroup) -> Self {
        let duties = Duties { autoscaler: true, ..Duties::default() };
        let mut bench = Bench::running(duties, objects, Settings::default(), 0);
        bench.tell(Input::Unavailable(Kind::DisruptionLimit));
        let mut store = Store::default();
        objects.iter().for_each(|object| drop(store.put(converted(object))));
        Self {
            bench,
            store,
            group: Some(group),
            reply: Some(CloudReply::Done),
            calls: Vec::new(),
            evictions: Vec::new(),
            findings: Vec::new(),
        }
    }

    fn run(&mut self, minutes: u64) -> &mut Self {
        for _ in 0..minutes * 60 {
            let (now, groups) = (self.bench.now, Ok(self.group.iter().cloned().map(Arc::new).collect()));
            self.bench.tell(Input::Survey(Survey { began: now, groups, caveats: Vec::new() }));
            let (output, second) = (self.bench.control.poll(now), now.since(START).as_secs());
            self.findings.extend(output.findings);
            output.requests.into_iter().for_each(|request| self.grant(request, second));
            for CloudCall { id, action, .. } in output.cloud_calls {
                self.calls.push((second, action));
                self.reply
                    .clone()
                    .into_iter()
                    .for_each(|reply| self.bench.tell(Input::CloudReply(id, reply)));
            }
            self.bench.now = now + Duration::from_secs(1);
        }
        self
    }

    fn grant(&mut self, Request { id, target, action }: Request, second: u64) {
        self.bench.tell(Input::Reply(id, Reply::Done));
        let mut object: Object = match action {
            Action::ConfirmPods(_) => return,
            Action::Evict(..) => {
                self.evictions.push(second);
                return self.bench.remove(&target.key.name);
            }
            Action::SetNodeNote { note, taints, unschedulable } => {
                let node = Node::clone(self.store.get(&target.key).unwrap());
                Node { note, taints, unschedulable: Some(unschedulable), ..node }.into()
            }
            Action::SaveAutoscaler { journal, .. } => {
                let meta = Meta { uid: target.uid, ..Meta::named(target.key) };
                ConfigMap { meta, journal: Some(Journal::read(&journal.text())), ..ConfigMap::default() }
                    .into()
            }
            other => panic!("cannot grant {other:?}"),
        };
        object.meta_mut().version = format!("v{}", id.0).into();
        self.store.put(object.clone());
        self.bench.tell(Input::Changed(object));
    }

    /// Each instance with the minute of the call.
    fn terminated(&self) -> Vec<(&str, u64)> {
        let calls = self.calls.iter();
        calls
            .filter_map(|(second, action)| {
                if let CloudAction::Terminate { instance, .. } = action {
                    Some((instance.id(), second / 60))
                } else {
                    None
                }
            })
            .collect()
    }

    fn finds(&self, rule: &str, text: &str) -> bool {
        self.findings.iter().any(|finding| finding.rule == rule && finding.message.contains(text))
    }

    fn why(&self, node: &str) -> &str {
        &self.store.named::<Node>(node).unwrap().note.as_ref().unwrap().why
    }
}

#[test]
fn a_cloud_that_leaves_out_an_instance_or_a_group_removes_nothing_and_is_reported() {
    for group in [Some(NodeGroup { target: 2, ..group_of(&["a"]) }), None] {
        let mut rig = Rig::new(&[machine("a"), machine("b")], group_of(&["a", "b"]));
        rig.run(1).group = group;
        assert_eq!(rig.run(40).calls, []);
        assert!(rig.finds("cloud-omission", "b in group w") && !rig.finds("scale-up-failed", ""));
        assert_eq!(rig.why("b"), "the cloud does not list its machine in group w");

        rig.group = Some(group_of(&["a", "b"]));
        assert!(rig.run(11).terminated().contains(&("i-b", 51)), "{:?}", rig.terminated());
    }
}

#[test]
fn an_instance_that_was_taken_out_of_its_group_holds_no_other_up() {
    let mut rig = Rig::new(&[machine("a"), machine("b")], group_of(&["a", "b"]));
    rig.run(1).group = Some(group_of(&["a"]));
    assert_eq!(rig.run(10).terminated(), [("i-a", 10)]);
}

#[test]
fn a_group_has_settings_of_its_own_and_a_bad_one_is_reported() {
    let overrides = [("scale-down-unneeded-time", "2m"), ("scale-down-utilization-threshold", "half")];
    let overrides = overrides.map(|(name, value)| (name.into(), value.into())).into();
    let mut rig = Rig::new(&[machine("a")], NodeGroup { overrides, ..group_of(&["a"]) });
    assert_eq!(rig.run(3).terminated(), [("i-a", 2)]);
    assert!(rig.finds("group-setting", "found \"half\""));
}

#[test]
fn no_instance_is_taken_for_unregistered_while_a_node_has_no_provider_id() {
    let mut rig = Rig::new(&[node("a", "4").ready("True").stored()], group_of(&["a"]));
    assert_eq!(rig.run(20).terminated(), []);
    assert!(rig.finds("instance-unregistered", "it could be node a"));
    assert_eq!(Rig::new(&[], group_of(&["a"])).run(30).terminated(), [("i-a", 15)]);
}

#[test]
fn a_machine_is_not_terminated_for_an_old_node_that_also_names_it() {
    let ghost = machine("a").with("metadata.name", "old").stored().ready("Unknown");
    assert_eq!(Rig::new(&[ghost, machine("a"), anchor("a")], group_of(&["a"])).run(30).terminated(), []);
}

#[test]
fn a_termination_is_repeated_only_once_the_machine_has_outlived_any_lag() {
    let busy = CloudReply::Busy("throttled".into());
    for (reply, gap) in [(None, 345..=365), (Some(CloudReply::Done), 345..=365), (Some(busy), 10..=15)] {
        let mut rig = Rig::new(&[machine("a")], group_of(&["a"]));
        rig.reply = reply;
        let calls = &rig.run(17).calls;
        assert!(gap.contains(&(calls[1].0 - calls[0].0)), "{calls:?}");
    }
}

#[test]
fn a_refused_termination_puts_the_node_back_into_service() {
    let mut rig = Rig::new(&[machine("a")], group_of(&["a"]));
    rig.reply = Some(CloudReply::Refused("not allowed".into()));
    assert_eq!(rig.run(15).terminated(), [("i-a", 10)]);
    assert!(
        rig.finds("scale-down-failed", "not allowed") && rig.store.named::<Node>("a").unwrap().admits(&[])
    );
}

#[test]
fn a_journal_that_cannot_be_read_is_kept_and_stops_every_removal() {
    for (text, why) in [(r#"{"version": 2}"#, "format version 2"), ("{", "EOF")] {
        let mut rig = Rig::new(&[machine("a"), status_map(text)], group_of(&["a"]));
        assert_eq!(rig.run(15).terminated(), []);
        assert!(rig.finds("autoscaler-journal", why) && rig.why("a").contains(why));
        assert!(rig.store.all::<ConfigMap>().all(|map| map.meta.version == "1"));

        rig.bench.tell(Input::Removed(Kind::ConfigMap, Key::new("kube-system", "cluster-autoscaler-status")));
        assert_eq!(rig.run(1).terminated(), [("i-a", 15)]);
    }
}

#[test]
fn version_1_of_the_note_and_the_journal_is_taken_up() {
    let note = r#"{"version":1,"group":"w","why":"it was unneeded","until":"2026-01-01T23:59:00Z","unneededSince":"2026-01-01T23:49:00Z",
        "removal":{"began":"2026-01-01T23:59:00Z","purpose":"drain","cordoned":true,"isPaid":true}}"#;
    let journal = r#"{"version":1,"groups":{"w":{"scaledUp":"2026-01-01T23:00:00Z","scaledDown":"2026-01-01T23:59:30Z",
        "scaleDownFailed":"2026-01-01T22:00:00Z","askedFor":2,"shortSince":"2026-01-01T23:00:00Z","isGivenUp":true,
        "backoff":{"since":"2026-01-01T23:00:00Z","seconds":300,"why":"no capacity"},"bootSeconds":45,
        "unregistered":{"i-b":"2026-01-01T23:47:00Z"},"terminations":{"i-a":{"at":"2026-01-01T23:59:30Z","node":"a","isConfirmed":false}}}}}"#;
    let parsed = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert_eq!(parsed(&Journal::read(journal).unwrap().text()), parsed(journal));
    assert_eq!(parsed(&NodeNote::read(note).unwrap().text()), parsed(note));

    let noted = machine("a").with("metadata.annotations", json!({NodeNote::ANNOTATION: note}));
    let taint =
        json!({"key": "ToBeDeletedByClusterAutoscaler", "value": "1767311940", "effect": "NoSchedule"});
    let mut rig = Rig::new(&[noted.with("spec.taints.0", taint), status_map(journal)], group_of(&["a", "b"]));
    assert_eq!(rig.run(6).terminated(), [("i-b", 2), ("i-a", 5)]);
}

#[test]
fn without_the_limits_definition_the_default_still_paces_drains() {
    let owner = workload("ReplicaSet", &pod("web", "10m")).with("spec.replicas", 12).stored();
    let web = |index: usize| {
        pod(&format!("web-{index}"), "10m").owned_by("ReplicaSet", "web").on(["a", "b"][index % 2]).stored()
    };
    let objects: Vec<Value> =
        (0..12).map(web).chain([owner, machine("a"), machine("b"), machine("c"), anchor("c")]).collect();
    let mut rig = Rig::new(&objects, group_of(&["a", "b", "c"]));
    let minutes: Vec<u64> = rig.run(21).evictions.iter().map(|second| second / 60).collect();
    assert_eq!(minutes, [[10; 6], [20; 6]].concat());
}

#[test]
fn of_several_hooks_none_is_completed_unless_it_is_named() {
    let hook = |name: &str| Hook {
        name: name.into(),
        heartbeat_timeout: Duration::from_secs(300),
        total_timeout: Duration::from_secs(3000),
    };
    let mut group = NodeGroup { hooks: vec![hook("logs"), hook("drain")], target: 0, ..group_of(&["a"]) };
    group.instances[0].state = InstanceState::Hooked;
    let mut rig = Rig::new(&[machine("a"), anchor("a")], group);
    assert_eq!((rig.run(2).calls.len(), rig.evictions.len()), (0, 1));
    assert!(rig.finds("lifecycle-hook", "logs, drain"));
    assert_eq!(rig.store.named::<Node>("a").unwrap().removal().unwrap().purpose, Purpose::Cloud);
}

#[test]
fn a_group_below_its_minimum_grows_only_if_that_is_enforced() {
    let group = NodeGroup { min: 2, ..group_of(&[]) };
    let mut rig = Rig::new(&[], group);
    assert_eq!(rig.run(1).calls, []);
    let mut settings = Settings::default();
    settings.set("enforce-node-group-min-size", "true").unwrap();
    rig.bench = Bench::running(Duties { autoscaler: true, ..Duties::default() }, &[], settings, 0);
    assert!(matches!(rig.run(1).calls[..], [(_, CloudAction::Grow { to: 2 })]), "{:?}", rig.calls);
}

#[test]
fn a_group_whose_target_cannot_be_raised_is_asked_one_call_at_a_time_and_then_passed_over() {
    let unschedulable = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    let pending = |name: &str| pod(name, "3").with("status.conditions.0", unschedulable.clone()).stored();
    let objects = [machine("a"), pod("full", "4").on("a").stored(), pending("first")];
    let mut rig = Rig::new(&objects, group_of(&["a"]));
    rig.reply = None;
    rig.run(1).bench.add(&pending("second"));
    rig.run(6);
    assert!(rig.calls.windows(2).all(|pair| pair[1].0 >= pair[0].0 + 15), "{:?}", rig.calls);
    assert!(rig.finds("scale-up-failed", "did not take a target of 3"));
}
