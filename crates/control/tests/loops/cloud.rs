//! The cluster autoscaler against clouds and records that the simulator does not make.

use std::collections::BTreeSet;
use std::sync::Arc;

use holdfast_model::autoscaler::{ClusterTags, ConfigMap, Journal, NodeNote, RemovalPurpose};
use holdfast_model::{Key, Meta, Node, Store};
use holdfast_protocol::Finding;
use holdfast_protocol::cloud::{
    CloudAction, CloudCall, CloudReply, CloudSnapshot, Hook, Instance, InstanceState, NodeGroup,
    ScaleInProtection, SelectedBy,
};
use holdfast_testkit::objects::*;
use serde_json::json;

use super::*;

/// An API server that grants every write, and a cloud that shows `group` and does nothing.
struct Rig {
    bench: Bench,
    store: Store,
    group: Option<NodeGroup>,
    /// Groups that it shows too.
    others: Vec<NodeGroup>,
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

fn tagged(cluster: &str, group: NodeGroup) -> NodeGroup {
    NodeGroup { cluster_tags: ClusterTags::read([("eks:cluster-name", cluster)]), ..group }
}

/// Found by a discovery tag that names its cluster.
fn discovered(group: NodeGroup) -> NodeGroup {
    NodeGroup { selected_by: SelectedBy::ClusterTag, ..tagged("prod", group) }
}

/// With no instance, and a template to grow by.
fn empty_group() -> NodeGroup {
    let Object::Node(template) = converted(&machine("template")) else { panic!("not a node") };
    NodeGroup { template: Some(template), ..group_of(&[]) }
}

fn unschedulable(name: &str) -> Value {
    let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    pod(name, "3").with("status.conditions.0", condition).stored()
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
        let enabled_loops = EnabledLoops { autoscaler: true, ..EnabledLoops::default() };
        let mut bench = Bench::running(enabled_loops, objects, Settings::default(), 0);
        bench.tell(Input::Unavailable(Kind::DisruptionLimit));
        let mut store = Store::default();
        objects.iter().for_each(|object| drop(store.put(converted(object))));
        Self {
            bench,
            store,
            group: Some(group),
            others: Vec::new(),
            reply: Some(CloudReply::Done),
            calls: Vec::new(),
            evictions: Vec::new(),
            findings: Vec::new(),
        }
    }

    /// The group has the tag of the cluster that `cluster-name` names.
    fn by_tag(nodes: &[Value], group: NodeGroup) -> Self {
        let mut rig = Self::new(nodes, tagged("prod", group));
        rig.restart(&[("cluster-name", "prod")], &[]);
        rig
    }

    /// A new process, with these settings. It finds the nodes and the journal, and these pods.
    fn restart(&mut self, flags: &[(&str, &str)], pods: &[Value]) -> &mut Self {
        let (mut settings, now) = (Settings::default(), self.bench.now);
        flags.iter().for_each(|(name, value)| drop(settings.set(name, value).unwrap()));
        self.bench =
            Bench::running(EnabledLoops { autoscaler: true, ..EnabledLoops::default() }, pods, settings, 0);
        self.bench.now = now;
        self.bench.tell(Input::Unavailable(Kind::DisruptionLimit));
        let nodes = self.store.all::<Node>().map(|node| Object::Node(node.clone()));
        for object in nodes.chain(self.store.all::<ConfigMap>().map(|map| Object::ConfigMap(map.clone()))) {
            self.bench.tell(Input::Changed(object));
        }
        self
    }

    fn put(&mut self, object: impl Into<Object>) {
        let object = object.into();
        self.store.put(object.clone());
        self.bench.tell(Input::Changed(object));
    }

    fn remove_node(&mut self, name: &str) {
        self.store.remove(Kind::Node, &Key::global(name));
        self.bench.tell(Input::Removed(Kind::Node, Key::global(name)));
    }

    /// The cloud now shows these instances, and this target.
    fn list(&mut self, names: &[&str], target: usize) -> &mut Self {
        let group = self.group.as_mut().unwrap();
        (group.instances, group.target) = (group_of(names).instances, target);
        self
    }

    /// The calls since this was last asked.
    fn asked(&mut self) -> Vec<String> {
        self.calls.drain(..).map(|(_, action)| action.verb()).collect()
    }

    fn run(&mut self, minutes: u64) -> &mut Self {
        for _ in 0..minutes * 60 {
            let (now, groups) =
                (self.bench.now, Ok(self.group.iter().chain(&self.others).cloned().map(Arc::new).collect()));
            self.bench.tell(Input::CloudSnapshot(CloudSnapshot { began: now, groups, caveats: Vec::new() }));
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
        // A new process numbers its requests afresh.
        object.meta_mut().version = format!("v{second}.{}", id.0).into();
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
        self.findings.iter().any(|finding| finding.rule.name() == rule && finding.message.contains(text))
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
    let mut rig = Rig::by_tag(&[node("a", "4").ready("True").stored()], group_of(&["a"]));
    assert_eq!(rig.run(20).terminated(), []);
    assert!(rig.finds("instance-unregistered", "it could be node a"));
    assert_eq!(Rig::by_tag(&[], group_of(&["a"])).run(30).terminated(), [("i-a", 15)]);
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
fn no_node_is_drained_while_the_cloud_refuses_terminations() {
    let web = |name: &str, node| {
        pod(name, "1")
            .with("metadata.annotations", json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}))
            .on(node)
            .stored()
    };
    let mut rig = Rig::new(
        &[machine("a"), machine("b"), machine("c"), web("p", "b"), anchor("c")],
        group_of(&["a", "b", "c"]),
    );
    rig.reply = Some(CloudReply::Refused("not allowed".into()));
    rig.restart(&[("max-scale-down-parallelism", "1")], &[web("p", "b"), anchor("c")]);
    assert_eq!(rig.run(60).evictions, [0; 0]);
    assert!(rig.why("b").contains("a drain could be in vain"), "{}", rig.why("b"));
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
    assert_eq!(parsed(&NodeNote::read(note).unwrap().text()), parsed(&note.replace(r#","isPaid":true"#, "")));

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
    let windows: Vec<u64> = rig.run(25).evictions.iter().map(|second| second / 600).collect();
    assert_eq!(windows, [[1; 6], [2; 6]].concat());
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
    assert_eq!(rig.store.named::<Node>("a").unwrap().removal().unwrap().purpose, RemovalPurpose::Cloud);
}

#[test]
fn a_group_below_its_minimum_grows_only_if_that_is_enforced() {
    let group = NodeGroup { min: 2, ..group_of(&[]) };
    let mut rig = Rig::new(&[], group);
    assert_eq!(rig.run(1).calls, []);
    let mut settings = Settings::default();
    settings.set("enforce-node-group-min-size", "true").unwrap();
    rig.bench =
        Bench::running(EnabledLoops { autoscaler: true, ..EnabledLoops::default() }, &[], settings, 0);
    assert!(matches!(rig.run(1).calls[..], [(_, CloudAction::Grow { to: 2 })]), "{:?}", rig.calls);
}

#[test]
fn a_group_whose_target_cannot_be_raised_is_asked_one_call_at_a_time_and_then_passed_over() {
    let objects = [machine("a"), pod("full", "4").on("a").stored(), unschedulable("first")];
    let mut rig = Rig::new(&objects, group_of(&["a"]));
    rig.reply = None;
    rig.run(1).bench.add(&unschedulable("second"));
    rig.run(6);
    assert!(rig.calls.windows(2).all(|pair| pair[1].0 >= pair[0].0 + 15), "{:?}", rig.calls);
    assert!(rig.finds("scale-up-failed", "did not take a target of 3"));
}

const NONE: [&str; 0] = [];
const GROWTH: [&str; 1] = ["raise the target to 1"];

#[test]
fn an_empty_group_grows_only_if_it_is_named_or_tagged_for_this_cluster() {
    let by_other_tags = |group| NodeGroup { selected_by: SelectedBy::OtherTags, ..group };
    let prod = [("cluster-name", "prod")];
    for (group, flags, finding) in [
        (empty_group(), &[][..], None),
        (tagged("prod", empty_group()), &[], None),
        (discovered(empty_group()), &[], None),
        (by_other_tags(tagged("prod", empty_group())), &prod, None),
        (
            by_other_tags(tagged("prod", empty_group())),
            &[],
            Some(("group-not-owned", "give cluster-name=prod")),
        ),
        (by_other_tags(empty_group()), &prod, Some(("group-not-owned", "tag it kubernetes.io/cluster/NAME"))),
        (
            tagged("staging", empty_group()),
            &prod,
            Some(("selection-spans-clusters", "cluster staging, and this is prod")),
        ),
        (
            discovered(empty_group()),
            &[("cluster-name", "dev")],
            Some(("selection-spans-clusters", "this is dev")),
        ),
    ] {
        let mut rig = Rig::new(&[], group);
        let asked = rig.restart(flags, &[unschedulable("web")]).run(1).asked();
        match finding {
            None => assert_eq!(asked, GROWTH, "{:?}", rig.findings),
            Some((rule, text)) => assert!(asked.is_empty() && rig.finds(rule, text), "{:?}", rig.findings),
        }
    }
}

#[test]
fn discovery_tags_that_were_copied_from_another_cluster_prove_nothing() {
    let mut rig = Rig::new(
        &[machine("a"), pod("full", "4").on("a").stored(), unschedulable("web")],
        discovered(empty_group()),
    );
    rig.others = vec![NodeGroup { name: "busy".into(), ..discovered(group_of(&["b"])) }];
    assert_eq!(rig.run(30).asked(), NONE);
    assert!(rig.finds("group-not-owned", "group busy") && rig.finds("group-not-owned", "group w"));
}

#[test]
fn the_groups_of_its_nodes_tell_this_clusters_name() {
    let other = |name: &str, cluster, group| NodeGroup {
        name: name.into(),
        selected_by: SelectedBy::OtherTags,
        ..tagged(cluster, group)
    };
    let start = |nodes: &[Value]| {
        let mut rig = Rig::new(nodes, other("w", "prod", empty_group()));
        let system = NodeGroup { max: 1, ..other("system", "prod", group_of(&["a"])) };
        rig.others = vec![system, other("theirs", "staging", group_of(&["b"]))];
        rig.restart(&[], &[pod("full", "4").on("a").stored(), unschedulable("web")]);
        rig
    };
    let mut rig = start(&[machine("a")]);
    assert_eq!(rig.run(1).asked(), GROWTH);
    assert!(rig.run(20).terminated().is_empty() && rig.finds("selection-spans-clusters", "group theirs"));

    let mut rig = start(&[]);
    assert_eq!(rig.run(20).asked(), NONE);
    assert!(rig.finds("selection-spans-clusters", "tagged for cluster prod, and another for staging"));
}

#[test]
fn a_group_stays_ours_at_zero_and_across_a_restart_but_not_once_it_is_another_group() {
    let ours = NodeGroup { selected_by: SelectedBy::OtherTags, created: Some(START), ..empty_group() };
    let recreated = NodeGroup { created: Some(START + Duration::from_secs(60)), ..ours.clone() };
    for (before, after, expected) in [
        (ours.clone(), ours.clone(), &GROWTH[..]),
        (ours.clone(), recreated, &[]),
        (tagged("prod", ours.clone()), tagged("staging", ours), &[]),
    ] {
        let mut rig = Rig::new(&[machine("a")], before);
        rig.list(&["a"], 1).run(1).remove_node("a");
        rig.group = None;
        rig.run(1).group = Some(after);
        assert_eq!(rig.restart(&[], &[unschedulable("web")]).run(1).asked(), expected);
    }
}

#[test]
fn a_launch_of_ours_is_evidence_only_as_far_as_we_asked_and_until_its_instances_are_gone() {
    let grown = || {
        let mut rig = Rig::new(&[unschedulable("web")], empty_group());
        assert_eq!(rig.run(1).asked(), GROWTH);
        rig.restart(&[], &[]);
        rig
    };
    assert_eq!(grown().list(&["a", "b"], 2).run(20).asked(), NONE);
    let mut rig = grown();
    assert_eq!(rig.list(&["a"], 1).run(16).asked(), ["terminate i-a"]);
    assert_eq!(rig.list(&[], 0).run(1).list(&["b"], 1).run(20).asked(), NONE);
}

#[test]
fn a_growth_in_the_journal_is_not_sent_to_a_group_that_is_not_ours() {
    let journal = r#"{"version":1,"groups":{"w":{"scaledUp":"2026-01-01T23:59:59Z","askedFor":2}}}"#;
    assert_eq!(Rig::new(&[status_map(journal)], group_of(&["a"])).run(20).asked(), NONE);
}

#[test]
fn in_a_group_that_is_tagged_for_another_cluster_only_our_nodes_are_removed() {
    let mut rig = Rig::new(&[machine("a")], tagged("staging", group_of(&["a", "b"])));
    assert_eq!(rig.restart(&[("cluster-name", "prod")], &[]).run(11).asked(), ["terminate i-a"]);
    assert_eq!(rig.list(&["b"], 1).run(20).asked(), NONE);

    let mut rig = Rig::new(&[machine("a")], tagged("staging", group_of(&["a", "b"])));
    assert_eq!(rig.restart(&[("cluster-name", "prod")], &[anchor("a")]).run(20).asked(), NONE);
    assert!(rig.finds("instance-unregistered", "tagged for cluster staging"));
}

#[test]
fn an_instance_is_not_terminated_while_it_could_be_a_new_node_under_another_id() {
    for has_node in [false, true] {
        let mut rig = Rig::new(&[unschedulable("web")], empty_group());
        rig.run(1).list(&["a"], 1).group.as_mut().unwrap().instances[0].provider_id = "17".into();
        if has_node {
            let created = rig.bench.now.timestamp().to_string();
            rig.put(converted(
                &machine("a").with("spec.providerID", "x://17").with("metadata.creationTimestamp", created),
            ));
        }
        assert_eq!(rig.run(17).terminated().is_empty(), has_node);
        assert_eq!(rig.finds("instance-unregistered", "it could be node a"), has_node);
    }
}

#[test]
fn a_machine_that_registers_as_it_is_terminated_is_closed_at_once() {
    let mut rig = Rig::by_tag(&[], group_of(&["a"]));
    assert_eq!(rig.run(16).asked(), ["terminate i-a"]);
    rig.put(converted(&machine("a")));
    let output = rig.bench.control.poll(rig.bench.now);
    output.requests.into_iter().for_each(|request| rig.grant(request, 0));
    assert!(!rig.store.named::<Node>("a").unwrap().admits(&[]));
    assert_eq!(rig.run(1).asked(), NONE);
}

/// The busy nodes `a` and `b`, a target of 5, and a launch that has just failed.
fn short_of_capacity(scale_in_protection: Option<ScaleInProtection>) -> Rig {
    let launch_failure = Some((START, "no capacity".into()));
    let group = NodeGroup { target: 5, launch_failure, scale_in_protection, ..group_of(&["a", "b"]) };
    Rig::new(&[machine("a"), machine("b"), anchor("a"), anchor("b")], group)
}

fn protection(covers_new_instances: bool, ids: &[&str]) -> Option<ScaleInProtection> {
    Some(ScaleInProtection { covers_new_instances, instances: ids.iter().copied().map(Into::into).collect() })
}

#[test]
fn a_target_is_lowered_once_a_listing_shows_the_protection_which_is_then_put_back_as_it_was() {
    let mut rig = short_of_capacity(protection(false, &["i-a"]));
    let show = |rig: &mut Rig, protection, minutes| {
        rig.group.as_mut().unwrap().scale_in_protection = protection;
        rig.restart(&[], &[anchor("a"), anchor("b")]).run(minutes).asked()
    };
    assert_eq!(rig.run(1).asked(), ["protect new instances from scale-in"]);
    assert_eq!(show(&mut rig, protection(true, &["i-a"]), 1), ["protect i-b from scale-in"]);
    assert_eq!(show(&mut rig, protection(true, &["i-a", "i-b"]), 1), ["lower the target to 2"]);

    // The listing had hidden a launch.
    let all = ["i-a", "i-b", "i-c"];
    assert_eq!(show(rig.list(&["a", "b", "c"], 2), protection(true, &all), 3), ["raise the target to 3"]);
    assert_eq!(rig.list(&["a", "b", "c"], 3).run(1).asked(), NONE);
    assert_eq!(rig.run(1).asked(), ["stop protecting new instances from scale-in"]);
    assert_eq!(show(&mut rig, protection(false, &all), 1), ["stop protecting i-b, i-c from scale-in"]);
    assert_eq!(show(&mut rig, protection(false, &["i-a"]), 6), NONE);
    // It is over, so this protection is somebody else's.
    assert_eq!(show(&mut rig, protection(false, &all), 1), NONE);
}

#[test]
fn a_group_that_protects_its_instances_itself_keeps_doing_so() {
    let mut rig = short_of_capacity(protection(true, &["i-a"]));
    assert_eq!(rig.run(1).asked(), ["protect i-b from scale-in"]);
    rig.group.as_mut().unwrap().scale_in_protection = protection(true, &["i-a", "i-b"]);
    assert_eq!(rig.run(1).asked(), ["lower the target to 2"]);
    assert_eq!(rig.list(&["a", "b"], 2).run(6).asked(), ["stop protecting i-b from scale-in"]);
}

#[test]
fn a_target_is_not_lowered_while_the_protection_is_refused() {
    let mut rig = short_of_capacity(protection(false, &[]));
    rig.reply = Some(CloudReply::Refused("AWS denies it".into()));
    let protect = "protect new instances from scale-in";
    assert_eq!(rig.run(25).asked(), [protect; 3]);
    assert!(rig.finds("cloud-call-failed", "AWS denies it"));

    let mut rig = short_of_capacity(protection(false, &[]));
    rig.reply = Some(CloudReply::Busy("the rate was exceeded".into()));
    assert_eq!(BTreeSet::from_iter(rig.run(25).asked()), [protect.to_owned()].into());
}

#[test]
fn a_target_is_not_lowered_while_a_node_is_not_listed() {
    let mut rig = short_of_capacity(protection(true, &["i-a"]));
    assert_eq!(rig.list(&["a", "b"], 2).run(1).list(&["a"], 5).run(40).asked(), NONE);
}

#[test]
fn a_provider_without_protection_is_asked_once_until_any_lag_is_over() {
    let mut rig = short_of_capacity(None);
    rig.reply = None;
    assert_eq!(rig.run(1).asked(), ["lower the target to 2"]);
    assert_eq!(rig.restart(&[], &[anchor("a"), anchor("b")]).run(4).asked(), NONE);
    assert_eq!(rig.run(2).asked(), ["lower the target to 2"]);
}

#[test]
fn launches_that_are_cancelled_and_replaced_share_one_provision_time() {
    let mut rig = Rig::new(&[unschedulable("web")], empty_group());
    rig.run(1);
    for name in ["a", "b", "c"] {
        let began = rig.bench.now;
        assert_eq!(rig.list(&[name], 1).run(4).terminated(), []);
        let group = rig.group.as_mut().unwrap();
        group.cancelled_launches.push(began);
        group.launch_failure = Some((rig.bench.now, "a hook abandoned it".into()));
    }
    assert_eq!(rig.list(&["d"], 1).run(4).terminated(), [("i-d", 16)]);
    assert!(rig.finds("scale-up-failed", "a hook abandoned it"));
}

#[test]
fn a_retained_instance_is_reported_and_neither_terminated_nor_counted() {
    let mut group = NodeGroup { target: 0, ..group_of(&["a"]) };
    group.instances[0].state = InstanceState::Retained;
    let mut rig =
        Rig::new(&[machine("a"), anchor("a")], NodeGroup { template: empty_group().template, ..group });
    assert_eq!((rig.run(90).asked().len(), rig.evictions.len()), (0, 0));
    assert!(rig.finds("instance-retained", "retains instance i-a"));
    rig.bench.add(&unschedulable("web").with("spec.containers.0.resources.requests.cpu", "4"));
    assert_eq!(rig.run(1).asked(), GROWTH);
}

#[test]
fn an_instance_that_is_back_from_the_warm_pool_is_waited_for_and_opened() {
    for restarts in [false, true] {
        let mut rig = Rig::new(&[machine("a")], NodeGroup { reuses_instances: true, ..empty_group() });
        assert_eq!(rig.list(&["a"], 1).run(11).asked(), ["terminate i-a"]);
        let set_ready = |rig: &mut Rig, status: &str| {
            let Object::Node(fresh) = converted(&machine("a").ready(status)) else { panic!("not a node") };
            let mut node = Node::clone(rig.store.named("a").unwrap());
            (node.conditions, node.meta.version) = (fresh.conditions.clone(), status.into());
            rig.put(node);
        };
        set_ready(rig.list(&[], 0), "Unknown");
        rig.run(30).bench.add(&unschedulable("web"));
        assert_eq!(rig.run(1).asked(), GROWTH);
        if restarts {
            rig.restart(&[], &[unschedulable("web")]);
        }
        assert_eq!(rig.list(&["a"], 1).run(2).asked(), NONE);
        set_ready(&mut rig, "True");
        assert_eq!(rig.run(5).asked(), NONE);
        let node = rig.store.named::<Node>("a").unwrap();
        assert!(node.admits(&[]) && !node.is_cordoned(), "{node:?}");
    }
}
