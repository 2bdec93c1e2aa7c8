//! What the log says of the loops. The fields are for programs, and the message alone is enough for people.

use holdfast_control::EnabledLoops;
use holdfast_input::ConflictingController;
use holdfast_model::Kind;
use holdfast_model::text::printable;
use holdfast_protocol::telemetry::{DryRunDecision, Observation};
use holdfast_protocol::{AutoscalerEvent, Event, EventKind, Finding, Loop, Severity};
use tracing::{error, info, warn};

use crate::message::EvictionReview;

pub(super) fn describe(enabled_loops: &EnabledLoops) -> String {
    let EnabledLoops { scheduler_names, node_lifecycle, vertical, autoscaler, .. } = enabled_loops;
    let scheduling =
        scheduler_names.iter().map(|name| format!("scheduling the pods with schedulerName {name}"));
    let lifecycle = node_lifecycle.then(|| "running node lifecycle".to_owned());
    let vertical = vertical.as_ref().map(|namespace| format!("sizing pods (own namespace: {namespace})"));
    let autoscaler = autoscaler.then(|| "scaling node groups".to_owned());
    let all: Vec<String> = scheduling.chain(lifecycle).chain(vertical).chain(autoscaler).collect();
    if all.is_empty() { "guarding evictions".to_owned() } else { printable(all.join(" and ")) }
}

pub(super) fn finding(Finding { severity, rule, object, message }: &Finding) {
    if *severity == Severity::Error {
        error!(rule = rule.name(), object = printable(object), "{}", printable(message));
    } else {
        warn!(rule = rule.name(), object = printable(object), "{}", printable(message));
    }
}

/// Skips the Events that every pending pod gets.
pub(super) fn event(Event { kind, regarding, note, .. }: &Event) {
    let is_news = match kind {
        EventKind::NodeNotReady => regarding.kind == Kind::Node,
        EventKind::Autoscaler(AutoscalerEvent::TriggeredScaleUp | AutoscalerEvent::NotTriggerScaleUp) => {
            false
        }
        EventKind::Autoscaler(_)
        | EventKind::Preempted
        | EventKind::TaintManagerEviction
        | EventKind::EvictedForResize
        | EventKind::ResizedInPlace => true,
        _ => false,
    };
    if is_news {
        let (reason, object) = (holdfast_codec::event_reason(*kind), printable(&regarding.key));
        info!(reason, kind = regarding.kind.name(), object, "{object}: {}", printable(note));
    }
}

pub(super) fn observation(observation: &Observation, is_elected: bool) {
    match observation {
        Observation::Leads(_) if !is_elected => {}
        Observation::Leads(loops) if loops.is_empty() => info!("no longer leading"),
        Observation::Leads(loops) => {
            let loops = loops.iter().map(|control_loop| control_loop.name()).collect::<Vec<_>>().join(",");
            info!(loops, "leading {loops}");
        }
        Observation::Follows(control_loop, holder) => {
            let (holder, name) = (printable(holder), control_loop.name());
            info!(r#loop = name, holder, "standing by: {holder} has the Lease of {name}");
        }
        Observation::DryRunDecided(DryRunDecision { by, comparison, object, text }) => {
            let (comparison, object) = (comparison.name(), printable(object));
            info!(r#loop = by.name(), comparison, object, "dry run: {object}: {}", printable(text));
        }
        _ => {}
    }
}

pub(super) fn conflicts(earlier: &[Loop], conflicts: &[ConflictingController]) {
    for conflict in conflicts.iter().filter(|conflict| !earlier.contains(&conflict.of)) {
        error!(r#loop = conflict.of.name(), "{} rests, because {}", conflict.of.name(), printable(conflict));
    }
    for freed in earlier.iter().filter(|which| conflicts.iter().all(|conflict| conflict.of != **which)) {
        info!(r#loop = freed.name(), "stock no longer does the work of {}", freed.name());
    }
}

pub(super) fn review(EvictionReview { eviction, caller, .. }: &EvictionReview) {
    let (object, caller) = (printable(&eviction.pod), printable(caller));
    info!(object, caller, "{object}: {caller} asks to evict it");
}
