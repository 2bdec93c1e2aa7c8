//! The ends of nodes, by the cloud's records and the autoscalers' traces.

use std::sync::Arc;
use std::time::Duration;

use holdfast_ledger::Question;
use holdfast_model::autoscaler::{GroupJournal, Journal, NodeNote, Removal, RemovalPurpose, Termination};
use holdfast_model::well_known::{DELETION_CANDIDATE, TO_BE_DELETED};
use holdfast_model::{Kind, Time};
use holdfast_protocol::Input;
use holdfast_protocol::cloud::{CloudReason, CloudSnapshot, InstanceTermination, NodeGroup};
use holdfast_testkit::objects::*;
use serde_json::{Value, json};

use crate::{START, Watch};

pub(crate) const SHRINKS: CloudReason = CloudReason::Request { shrinks: true };
pub(crate) const REBALANCED: &str =
    "the cloud's group workers terminated its machine to even out its zones (zone rebalancing, AZRebalance)";
pub(crate) const IDLE: &str = "it was unneeded for 10m";

pub(crate) fn machine(name: &str) -> Value {
    node(name, "1").ready("True").with("spec.providerID", format!("aws:///us-east-1a/i-{name}"))
}

pub(crate) fn tainted(node: &Value, key: &str, since: Time) -> Value {
    let count = node["spec"]["taints"].as_array().map_or(0, Vec::len);
    let taint = json!({"key": key, "value": (since.millis() / 1000).to_string(), "effect": "NoSchedule"});
    node.clone().with(&format!("spec.taints.{count}"), taint)
}

/// As our autoscaler leaves a node that it has begun to remove.
pub(crate) fn removing(node: &Value, began: Time, purpose: RemovalPurpose, why: &str) -> Value {
    let removal = Some(Removal { began, purpose, cordoned: false });
    let note = NodeNote { group: "workers".into(), why: why.to_owned(), removal, ..NodeNote::default() };
    tainted(node, TO_BE_DELETED, began)
        .with("metadata.annotations", json!({NodeNote::ANNOTATION: note.text()}))
}

impl Watch {
    /// The cloud begins to terminate the machine of this node now.
    pub(crate) fn departure(&self, node: &str, reason: CloudReason) -> InstanceTermination {
        InstanceTermination {
            at: self.now,
            instance: format!("i-{node}").into(),
            reason,
            detail: "its own words".into(),
        }
    }

    pub(crate) fn snapshot(&mut self, departures: &[&InstanceTermination]) {
        let departures = departures.iter().copied().cloned().collect();
        let group = NodeGroup { name: "workers".into(), departures, ..NodeGroup::default() };
        let snapshot =
            CloudSnapshot { began: self.now, groups: Ok(vec![Arc::new(group)]), caveats: Vec::new() };
        self.witness.handle(self.now, &Input::CloudSnapshot(snapshot));
    }

    fn journal(&mut self, node: &str, is_confirmed: bool, is_accepted: bool) {
        let termination = Termination { at: self.now, node: Some(node.into()), is_confirmed, is_accepted };
        let terminations = [(format!("i-{node}").into(), termination)].into();
        let groups = [("workers".into(), GroupJournal { terminations, ..GroupJournal::default() })].into();
        let status = object("v1", "ConfigMap", "cluster-autoscaler-status");
        self.put(&status.with("data", json!({Journal::KEY: Journal { groups }.text()})));
    }
}

#[test]
fn each_reason_of_the_cloud_is_on_record_though_the_node_object_lingers() {
    for (reason, cause, ending) in [
        (CloudReason::ZoneRebalance, "zone-rebalance", "(zone rebalancing, AZRebalance)"),
        (CloudReason::HealthCheck, "cloud", "because it failed a health check"),
        (CloudReason::Spot, "cloud", "for a Spot interruption"),
        (CloudReason::InstanceRefresh, "cloud", "for an instance refresh"),
        (SHRINKS, "cloud", "at someone's request"),
        (CloudReason::Other, "cloud", ": its own words"),
    ] {
        let mut watch = Watch::of(&[machine("n1"), machine("n2")]);
        let departure = watch.departure("n1", reason);
        watch.wait(8);
        watch.snapshot(&[&departure, &watch.departure("never-a-node", reason)]);
        watch.tells(&[&format!("n1 {cause} observed cloud: the cloud's group workers")]);
        let death = watch.deaths().remove(0).disruption;
        assert!(death.at == departure.at && death.attribution.why.ends_with(ending), "{death:?}");
    }
}

#[test]
fn a_shrinking_request_is_the_scale_down_that_was_under_way_and_no_other_reason_is() {
    let later = START + Duration::from_secs(60);
    let ours = |began, purpose| removing(&machine("n1"), began, purpose, IDLE);
    let stocks = |began| tainted(&machine("n1"), TO_BE_DELETED, began);
    let left_over = ours(START - Duration::from_secs(3600), RemovalPurpose::Drain);
    for (node, reason, expected) in [
        (
            ours(START, RemovalPurpose::Drain),
            SHRINKS,
            "scale-down decided holdfast/autoscaler: it was unneeded",
        ),
        (ours(START, RemovalPurpose::Drain), CloudReason::Spot, "cloud observed cloud"),
        (ours(START, RemovalPurpose::Empty), CloudReason::Request { shrinks: false }, "cloud observed cloud"),
        (ours(START, RemovalPurpose::Cloud), SHRINKS, "cloud observed cloud"),
        (ours(later, RemovalPurpose::Empty), SHRINKS, "cloud observed cloud"),
        (stocks(START), SHRINKS, "scale-down observed cluster-autoscaler"),
        (stocks(START), CloudReason::ZoneRebalance, "zone-rebalance observed cloud"),
        (stocks(later), SHRINKS, "cloud observed cloud"),
        (tainted(&machine("n1"), DELETION_CANDIDATE, START), SHRINKS, "cloud observed cloud"),
        (left_over.clone().with("spec.taints", json!([])), SHRINKS, "cloud observed cloud"),
        (left_over.with("spec", stocks(START)["spec"].take()), SHRINKS, "scale-down observed cluster-"),
    ] {
        let mut watch = Watch::of(&[machine("n1")]);
        watch.snapshot(&[&watch.departure("n1", reason)]);
        watch.put(&node);
        watch.tells(&[&format!("n1 {expected}")]);
    }
}

#[test]
fn an_unneeded_node_that_the_cloud_takes_was_not_scaled_down() {
    let mut watch = Watch::of(&[tainted(&machine("n1"), DELETION_CANDIDATE, START)]);
    watch.wait(100);
    watch.snapshot(&[&watch.departure("n1", CloudReason::ZoneRebalance)]);
    watch.tells(&["n1 zone-rebalance"]);
    let first = watch.deaths().remove(0).disruption.attribution.chain.remove(0);
    assert_eq!((first.at, first.what.as_str()), (Some(START), "n1 becomes unneeded"));
}

#[test]
fn a_rebalance_names_the_scale_down_that_provoked_it_across_a_restart() {
    for lingers in [true, false] {
        let mut watch = Watch::of(&[machine("busy"), tainted(&machine("idle"), TO_BE_DELETED, START)]);
        let request = watch.departure("idle", SHRINKS);
        watch.snapshot(&[&request]);
        watch.wait(2);
        // Stock lifts its taints when it starts again.
        if lingers {
            watch.put(&machine("idle"))
        } else {
            watch.remove(&machine("idle"))
        }
        watch.wait(2);
        watch.restart(&[machine("busy"), machine("idle")][..=usize::from(lingers)]);
        let rebalance = watch.departure("busy", CloudReason::ZoneRebalance);
        watch.snapshot(&[&request, &rebalance]);
        let expected = [
            "idle scale-down observed cluster-autoscaler",
            &format!("busy zone-rebalance observed cloud: {REBALANCED}, 1m6s after the scale-down of idle"),
        ];
        watch.tells(&expected);

        // The cloud's history is read only so far back.
        watch.restart(&[machine("busy")]);
        watch.snapshot(&[&rebalance]);
        watch.tells(&expected);
    }
}

#[test]
fn the_later_deletion_of_its_object_is_no_second_death() {
    for restarts in [0, 1] {
        let mut watch = Watch::of(&[machine("n1")]);
        watch.snapshot(&[&watch.departure("n1", CloudReason::Spot)]);
        let recorded = watch.deaths();
        (0..restarts).for_each(|_| watch.restart(&[machine("n1")]));
        watch.snapshot(&[]);
        watch.remove(&machine("n1"));
        watch.event("DeletingNode", &machine("n1"), "it does not exist in the cloud provider");
        assert_eq!((recorded.len(), watch.deaths()), (1, recorded));
        assert_eq!(watch.ledger.living(&Question::default()).unwrap(), []);
    }
}

#[test]
fn a_late_activity_corrects_even_what_our_note_said() {
    for restarts in [0, 1] {
        let node = removing(&machine("n1"), START, RemovalPurpose::Drain, IDLE);
        let mut watch = Watch::of(std::slice::from_ref(&node));
        let departure = watch.departure("n1", CloudReason::Spot);
        watch.wait(30);
        watch.remove(&node);
        watch.tells(&["n1 scale-down inferred holdfast/autoscaler"]);
        watch.wait(1200);
        (0..restarts).for_each(|_| watch.restart(&[]));
        watch.snapshot(&[&departure]);
        watch.tells(&["n1 cloud observed cloud"]);
        assert_eq!(watch.deaths()[0].disruption.at, departure.at);
    }
}

#[test]
fn what_went_while_holdfast_was_down_gets_its_reason_and_its_time() {
    let ours = removing(&machine("ours"), START, RemovalPurpose::Empty, IDLE);
    let mut watch = Watch::of(&[machine("busy"), ours, machine("stocks")]);
    let at = watch.now + Duration::from_secs(50);
    let departures = [("ours", SHRINKS), ("stocks", SHRINKS), ("busy", CloudReason::ZoneRebalance)];
    let departures =
        departures.map(|(node, reason)| InstanceTermination { at, ..watch.departure(node, reason) });
    watch.restart(&[]);
    watch.tells(&["busy unknown unknown", "ours scale-down inferred", "stocks unknown unknown"]);
    watch.event("ScaleDown", &machine("stocks"), "the autoscaler's own words");
    watch.snapshot(&departures.each_ref());
    watch.tells(&[
        &format!("busy zone-rebalance observed cloud: {REBALANCED}, 0s after the scale-down of stocks"),
        "ours scale-down decided",
        "stocks scale-down observed cluster-autoscaler",
    ]);
    assert!(watch.deaths().iter().all(|own| (own.not_before, own.disruption.at) == (None, at)));
}

#[test]
fn what_ends_a_machine_long_after_its_node_was_deleted_is_not_why_the_node_went() {
    let mut watch = Watch::of(&[machine("crashed"), machine("removed")]);
    ["crashed", "removed"].iter().for_each(|name| watch.remove(&machine(name)));
    watch.wait(90);
    watch.snapshot(&[
        &watch.departure("crashed", CloudReason::HealthCheck),
        &watch.departure("removed", SHRINKS),
    ]);
    watch.tells(&["removed deleted inferred", "crashed cloud observed"]);
}

#[test]
fn with_a_cloud_that_keeps_no_record_our_journal_times_the_scale_down() {
    let node = removing(&machine("n1"), START, RemovalPurpose::Empty, IDLE);
    let mut watch = Watch::of(std::slice::from_ref(&node));
    watch.journal("n1", false, false);
    watch.tells(&[]);
    let asked = watch.now;
    watch.journal("n1", true, true);
    watch.tells(&["n1 scale-down decided holdfast/autoscaler"]);
    watch.restart(std::slice::from_ref(&node));
    watch.remove(&node);
    assert_eq!(watch.deaths().iter().map(|own| own.disruption.at).collect::<Vec<_>>(), [asked]);
}

#[test]
fn a_machine_that_left_without_a_yes_to_our_call_is_only_inferred_to_be_scaled_down() {
    let mut watch = Watch::of(&[removing(&machine("n1"), START, RemovalPurpose::Empty, IDLE)]);
    watch.journal("n1", true, false);
    watch.tells(&["n1 scale-down inferred holdfast/autoscaler"]);
    watch.journal("n1", true, true);
    watch.tells(&["n1 scale-down decided holdfast/autoscaler"]);
}

#[test]
fn a_request_that_our_journal_does_not_have_is_only_inferred_to_be_our_scale_down() {
    for (journals, certainty) in [
        (&[("n1", false)][..], "decided"),
        (&[("n1", false), ("n1", true)], "inferred"),
        (&[("n1", false), ("other", false)], "inferred"),
        (&[("other", false)], "inferred"),
    ] {
        let mut watch = Watch::of(&[removing(&machine("n1"), START, RemovalPurpose::Drain, IDLE)]);
        journals.iter().for_each(|(node, is_confirmed)| watch.journal(node, *is_confirmed, false));
        watch.snapshot(&[&watch.departure("n1", SHRINKS)]);
        watch.tells(&[&format!("n1 scale-down {certainty}")]);
    }
}

#[test]
fn a_request_waits_for_the_taint_while_the_nodes_are_out_of_sight() {
    let mut watch = Watch::of(&[machine("n1")]);
    watch.witness.handle(watch.now, &Input::WatchDown(Kind::Node));
    watch.snapshot(&[&watch.departure("n1", SHRINKS)]);
    watch.tells(&[]);
    watch.list(&[tainted(&machine("n1"), TO_BE_DELETED, START)]);
    watch.tells(&["n1 scale-down observed"]);
}

#[test]
fn a_node_that_has_gone_is_not_among_the_living_and_leaves_the_roster_in_time() {
    let mut watch = Watch::of(&[machine("n1")]);
    watch.remove(&machine("n1"));
    watch.wait(2);
    watch.witness.rewrite_inventory();
    watch.wait(2);
    watch.restart(&[]);
    let count = |watch: &Watch| {
        [watch.ledger.living(&Question::default()), watch.ledger.inventory()].map(|all| all.unwrap().len())
    };
    assert_eq!(count(&watch), [0, 1]);
    watch.now = watch.now + Duration::from_secs(24 * 3600);
    watch.wait(2);
    assert_eq!(count(&watch), [0, 0]);
    watch.tells(&["n1 deleted inferred"]);
}
