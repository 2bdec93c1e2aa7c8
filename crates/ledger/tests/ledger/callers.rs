//! What the audit log adds.

use std::time::Duration;

use holdfast_codec::logs::{LogError, read_line};
use holdfast_codec::rfc3339;
use holdfast_ledger::{Ledger, Question};
use holdfast_protocol::evidence::{Call, LogEntry};
use holdfast_testkit::objects::*;
use serde_json::{Value, json};

use crate::{START, Watch, app, marked};

fn delete(user: &str, pod: &str) -> Value {
    json!({
        "kind": "Event", "stage": "ResponseComplete", "verb": "delete", "user": {"username": user},
        "requestURI": format!("/api/v1/namespaces/default/pods/{pod}"),
        "objectRef": {"resource": "pods", "namespace": "default", "name": pod},
        "responseStatus": {"code": 200}, "requestReceivedTimestamp": rfc3339(START),
    })
}

pub(crate) fn evict(user: &str, pod: &str) -> Value {
    delete(user, pod)
        .with("verb", "create")
        .with("objectRef.subresource", "eviction")
        .with("responseStatus.code", 201)
}

fn read_audit_line(line: &[u8]) -> Result<Option<Call>, LogError> {
    let mut call = None;
    read_line(line, &mut |entry| call = if let LogEntry::Call(call) = entry { Some(call) } else { None })?;
    Ok(call)
}

pub(crate) fn audit(watch: &mut Watch, line: Value) {
    let line = line.with("requestReceivedTimestamp", rfc3339(watch.now));
    watch.witness.on_audited(read_audit_line(line.to_string().as_bytes()).unwrap().unwrap());
}

#[test]
fn only_removals_that_took_place_are_calls() {
    for line in [
        delete("ann", "a").with("responseStatus.code", 403),
        delete("ann", "a").with("responseStatus", Value::Null).with("stage", "RequestReceived"),
        delete("ann", "a").with("verb", "get"),
        delete("ann", "a").with("objectRef.resource", "secrets"),
        delete("ann", "a").with("objectRef.apiGroup", "metrics.k8s.io"),
        delete("ann", "a").with("requestURI", "/api/v1/namespaces/default/pods/a?x=1&dryRun=All"),
        delete("ann", "a").with("requestObject.dryRun.0", "All"),
        evict("ann", "a").with("requestObject.deleteOptions.dryRun.0", "All"),
    ] {
        assert_eq!(read_audit_line(line.to_string().as_bytes()).unwrap(), None, "{line}");
    }
    let undated = delete("ann", "a").with("requestReceivedTimestamp", "yesterday").to_string();
    for line in ["{", "[]", "{}", "\u{0}", &undated, &delete("", "a").to_string(), &"[".repeat(100_000)] {
        assert!(read_audit_line(line.as_bytes()).is_err());
    }
}

#[test]
fn the_caller_is_matched_by_name_and_time_and_can_correct_a_guess() {
    let pods = ["by-hand", "by-owner", "long-ago"].map(|name| app(name).owned_by("ReplicaSet", "web"));
    let set = workload("ReplicaSet", &pod("web", "1")).with("spec.replicas", 2);
    let mut watch = Watch::of(&[&[set][..], &pods].concat());
    audit(&mut watch, delete("bob", "long-ago"));
    watch.wait(10);
    audit(&mut watch, delete("ann", "by-hand").with("impersonatedUser.username", "root"));
    audit(&mut watch, delete("system:serviceaccount:kube-system:replicaset-controller", "by-owner"));
    pods.iter().for_each(|pod| watch.delete(pod));
    watch.wait(1);
    audit(&mut watch, delete("zed", "by-hand"));
    watch.tells(&[
        "by-hand deleted observed root: deleted by root, whom ann impersonated",
        "by-owner owner observed replicaset-controller",
        "long-ago deleted inferred unknown",
    ]);
    assert_eq!(
        watch.deaths()[0].disruption.attribution.chain[0].what,
        "a request to delete it comes from ann, as root"
    );
}

#[test]
fn of_two_who_evict_at_once_neither_is_named_since_one_may_be_a_dry_run() {
    let mut watch = Watch::of(&[app("a"), app("b")]);
    for line in [evict("ann", "a"), evict("bob", "a"), evict("ann", "b")] {
        audit(&mut watch, line);
    }
    watch.now = watch.now + Duration::from_millis(1);
    audit(&mut watch, delete("bob", "b"));
    ["a", "b"].iter().for_each(|name| watch.delete(&marked(&app(name), "EvictionByEvictionAPI", "")));
    watch.tells(&["a eviction observed unknown", "b eviction observed ann"]);
    assert_eq!(watch.deaths()[0].disruption.attribution.chain.len(), 2);
}

#[test]
fn two_pods_of_one_name_each_get_their_own_caller_and_a_possible_dry_run_gets_none() {
    let mut watch = Watch::of(&[app("db-0"), app("web")]);
    for (user, uid) in [("ann", "db-0"), ("bob", "successor")] {
        let pod = app("db-0").with("metadata.uid", uid);
        watch.put(&pod);
        audit(&mut watch, delete(user, "db-0"));
        watch.delete(&pod);
        watch.remove(&pod);
        watch.wait(1);
    }
    audit(&mut watch, delete("ann", "web"));
    audit(&mut watch, delete("bob", "web"));
    watch.delete(&app("web"));
    watch.tells(&["db-0 deleted observed ann", "db-0 deleted observed bob", "web deleted observed unknown"]);
}

#[test]
fn an_audit_log_gives_a_fresh_ledger_the_deaths_from_before_its_start() {
    let mut watch = Watch::of(&[]);
    watch.now = START - Duration::from_secs(600);
    for user in ["ann", "system:node:n1", "bob", "system:node:n1"] {
        audit(&mut watch, delete(user, "db-0"));
        watch.now = watch.now + Duration::from_secs(30);
    }
    watch.now = START + Duration::from_secs(5);
    watch.tells(&["db-0 deleted observed ann", "db-0 deleted observed bob"]);
}

#[test]
fn since_does_not_hide_the_request_that_began_a_death() {
    let mut watch = Watch::of(&[]);
    watch.now = START - Duration::from_secs(600);
    let owner = delete("system:serviceaccount:kube-system:replicaset-controller", "a");
    for line in [owner, evict("bob", "a"), delete("system:node:n1", "a")] {
        audit(&mut watch, line);
        watch.now = watch.now + Duration::from_secs(15);
    }
    watch.now = START + Duration::from_secs(5);
    watch.tells(&["a owner observed replicaset-controller"]);
    let question = Question { since: Some(START - Duration::from_secs(590)), ..Question::default() };
    assert_eq!(Ledger::open_to_read(&watch.path()).unwrap().deaths(&question).unwrap(), []);
}
