//! Evictions by a vertical autoscaler, ours or stock's.

use std::time::Duration;

use holdfast_codec::logs::read_line;
use holdfast_codec::{VPA_REPORTER, rfc3339};
use holdfast_ledger::Hindsight;
use holdfast_ledger::logs::Logs;
use holdfast_model::{Key, Kind, Reference};
use holdfast_protocol::{Event, EventKind, Reason, ResizeEviction};
use holdfast_testkit::objects::*;
use serde_json::{Value, json};

use crate::callers::{audit, evict};
use crate::{START, Watch, app, evicted};

const STOCK_SAYS: &str = "the updater's own words";

#[test]
fn our_eviction_is_on_record_as_it_was_decided() {
    let reason = Reason::Resize(ResizeEviction {
        autoscaler: Key::of("default".into(), "web".into()),
        node: "n1".into(),
        changes: vec!["cpu of main from 1 to 2".to_owned()],
        obstacle: "its mode is Recreate".to_owned(),
    });
    let mut watch = Watch::of(&[app("a")]);
    watch.delete(&evicted("a"));
    watch.own_event(EventKind::EvictedForResize, &app("a"), reason.to_string());
    assert_eq!(watch.deaths()[0].disruption.attribution, reason.attribution());
}

#[test]
fn an_eviction_whose_reply_was_lost_is_ours_only_by_inference_however_long_its_reason() {
    let mut watch = Watch::of(&[app("a")]);
    watch.delete(&evicted("a"));
    let regarding = Reference::new(Kind::Pod, converted(&app("a").stored()).meta());
    let event = Event::new(EventKind::EvictedForResize, regarding, "words ".repeat(300))
        .with_doubt(Event::REPLY_LOST);
    watch.wait(35);
    watch.own_event(event.kind, &app("a"), event.note);
    watch.tells(&["a resize inferred holdfast/vpa"]);
}

#[test]
fn an_eviction_that_holdfast_did_not_see_come_first_is_sure_only_for_a_watch_that_did() {
    let regarding = Reference::new(Kind::Pod, converted(&app("a").stored()).meta());
    let event = Event::new(EventKind::EvictedForResize, regarding, "to resize it".into());
    let event = event.with_doubt(Event::WATCH_LAGGED);
    let mut watch = Watch::of(&[app("a")]);
    watch.delete(&evicted("a"));
    watch.own_event(event.kind, &app("a"), event.note.clone());
    watch.tells(&["a resize decided holdfast/vpa"]);

    let mut watch = Watch::of(&[app("a")]);
    watch.delete(&app("a"));
    watch.own_event(event.kind, &app("a"), event.note);
    assert_ne!(watch.deaths()[0].disruption.attribution.actor, "holdfast/vpa");
}

#[test]
fn our_event_does_not_undo_what_the_ledgers_audit_log_has_shown() {
    for delay in [1, 8] {
        let mut watch = Watch::of(&[app("a")]);
        audit(&mut watch, evict("ann", "a"));
        watch.delete(&evicted("a"));
        watch.wait(delay);
        audit(&mut watch, evict("holdfast", "a").with("userAgent", "holdfast/0.1"));
        watch.own_event(EventKind::EvictedForResize, &app("a"), "to resize it".to_owned());
        watch.tells(&["a eviction observed ann"]);

        let event = json!({
            "apiVersion": "v1", "kind": "Event", "reason": "EvictedByVPA", "message": "to resize it",
            "involvedObject": {"kind": "Pod", "namespace": "default", "name": "a", "uid": app("a").stored()["metadata"]["uid"]},
            "source": {"component": VPA_REPORTER}, "lastTimestamp": rfc3339(START + Duration::from_secs(delay)),
        });
        let mut logs = Logs::default();
        read_line(event.to_string().as_bytes(), &mut |entry| logs.add(entry)).unwrap();
        assert!(!logs.is_empty());
        let recorded = watch.deaths();
        let revised = Hindsight { recorded, watched: &[], listing: None, logs: &logs, target: None }.deaths();
        assert_eq!(
            Vec::from_iter(revised.iter().map(|own| own.disruption.attribution.actor.as_str())),
            ["ann"]
        );
    }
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
    let chain = watch.deaths().remove(0).disruption.attribution.chain;
    assert!(chain.iter().any(|link| link.what == "a request to evict it comes from sizer"), "{chain:?}");
}
