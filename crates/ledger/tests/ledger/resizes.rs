//! Evictions by a vertical autoscaler, ours or stock's.

use holdfast_ledger::Notice;
use holdfast_manifest::event_call;
use holdfast_model::{Event, EventKind, Key, Kind, Reason, Reference, ResizeEviction};
use holdfast_testkit::objects::*;
use serde_json::{Value, json};

use crate::callers::{audit, evict};
use crate::{Watch, app, marked};

const STOCK_SAYS: &str = "the updater's own words";

fn evicted(name: &str) -> Value {
    marked(&app(name), "EvictionByEvictionAPI", "Eviction API: evicting")
}

#[test]
fn our_eviction_is_on_record_as_it_was_decided() {
    let reason = Reason::Resize(ResizeEviction {
        autoscaler: Key { namespace: "default".into(), name: "web".into() },
        node: "n1".into(),
        changes: vec!["cpu of main from 1 to 2".to_owned()],
        obstacle: "its mode is Recreate".to_owned(),
    });
    let mut watch = Watch::of(&[app("a")]);
    watch.delete(&evicted("a"));
    let pod = Reference::new(Kind::Pod, converted(&app("a").stored()).meta());
    let sent = event_call(&Event::new(EventKind::EvictedForResize, pod, reason.to_string()), "", watch.now);
    let sent = sent.body.unwrap();
    // The core API shows it under older names.
    let shown = json!({
        "reason": sent["reason"], "eventTime": sent["eventTime"], "message": sent["note"],
        "involvedObject": sent["regarding"], "reportingComponent": sent["reportingController"],
    });
    watch.witness.on_notice(watch.now, Notice::from_event(&shown).unwrap());
    assert_eq!(watch.deaths()[0].disruption.account, reason.account());
}

#[test]
fn a_late_event_of_stocks_updater_revises_only_the_eviction_of_its_own_pod() {
    let namesake = |pod: Value| pod.with("metadata.uid", "later");
    let mut watch = Watch::of(&[app("a"), namesake(app("b")), app("c")]);
    [evicted("a"), namesake(evicted("b")), app("c")].iter().for_each(|pod| watch.delete(pod));
    watch.tells(&["a eviction observed unknown", "b eviction", "c deleted"]);
    ["a", "b", "c"].iter().for_each(|name| watch.event("EvictedByVPA", &app(name), STOCK_SAYS));
    watch.tells(&["a resize observed vpa-updater", "b eviction", "c deleted"]);
}

#[test]
fn the_audit_log_adds_the_caller_and_leaves_the_cause() {
    let mut watch = Watch::of(&[app("a")]);
    audit(&mut watch, evict("sizer", "a"));
    watch.delete(&evicted("a"));
    watch.event("EvictedByVPA", &app("a"), STOCK_SAYS);
    watch.tells(&["a resize observed vpa-updater"]);
    let chain = watch.deaths().remove(0).disruption.account.chain;
    assert!(chain.iter().any(|link| link.what == "a request to evict it comes from sizer"), "{chain:?}");
}
