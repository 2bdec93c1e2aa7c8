//! What a cluster autoscaler will do to a node, by the note and the taints that it has left there.

use std::time::Duration;

use holdfast_codec::AUTOSCALER_REPORTER;
use holdfast_control::Forecaster;
use holdfast_ledger::KARPENTER;
use holdfast_ledger::logs::Logs;
use holdfast_model::autoscaler::{NodeNote, RemovalPurpose, ScaleDownProgress, ScaleDownStage};
use holdfast_model::{Kind, Name, Node, Object, Store, Time, format_duration};
use holdfast_protocol::{REQUEST_TIMEOUT, Settings};

use super::trouble::keeps_node;

/// Karpenter repeats an Event about what keeps a node this often at least, for as long as that holds.
const REPEATED_WITHIN: Duration = Duration::from_secs(20 * 60);

/// Whether an autoscaler keeps or removes a node, and why.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ScaleDownStatus {
    pub stage: ScaleDownStage,
    pub group: Option<Name>,
    pub why: String,
    /// When the stage began.
    pub since: Option<Time>,
    /// When the reason to keep the node expires, which may be in the past.
    pub until: Option<Time>,
}

/// A cluster at one moment.
pub(super) struct ClusterState<'a> {
    pub(super) now: Time,
    pub(super) store: &'a Store,
    pub(super) settings: &'a Settings,
    pub(super) logs: &'a Logs,
}

impl<'a> ClusterState<'a> {
    pub(super) fn forecaster(&self, knows_grace: bool) -> Forecaster<'a> {
        Forecaster::new(self.now, self.store, self.settings, knows_grace)
    }

    /// A pod gets its node's status, unless the autoscaler keeps that node.
    pub(super) fn scale_down(&self, object: &Object) -> Option<ScaleDownStatus> {
        match object {
            Object::Node(node) => self.of_node(node, "it"),
            Object::Pod(pod) => {
                let node = self.store.node_of(pod)?;
                let subject = format!("its node {}", node.meta.name());
                self.of_node(node, &subject).filter(|scale_down| scale_down.stage != ScaleDownStage::Kept)
            }
            _ => None,
        }
    }

    fn of_node(&self, node: &Node, subject: &str) -> Option<ScaleDownStatus> {
        let Some(ScaleDownProgress { stage, since, note }) = node.scale_down_progress() else {
            let why = format!("no autoscaler removes {subject}: it has the annotation scale-down-disabled");
            let kept =
                ScaleDownStatus { stage: ScaleDownStage::Kept, group: None, why, since: None, until: None };
            return self.by_karpenter(node, subject).or(node.is_scale_down_disabled.then_some(kept));
        };
        let lasted =
            since.map(|since| format!(" for {}", in_seconds(self.now.since(since)))).unwrap_or_default();
        let why = match note {
            Some(note) => self.by_note(stage, note, subject, &lasted),
            None => self.by_taint(stage, node, subject, &lasted),
        };
        let group = note.map(|note| note.group.clone()).filter(|group| !group.is_empty());
        Some(ScaleDownStatus { stage, group, why, since, until: note.and_then(|note| note.until) })
    }

    fn by_karpenter(&self, node: &Node, subject: &str) -> Option<ScaleDownStatus> {
        let group = node.meta.labels.get(holdfast_model::karpenter::NODE_POOL).cloned();
        let status = |stage, why| ScaleDownStatus { stage, group, why, since: None, until: None };
        if let Some(taint) = node.taints.iter().find(|taint| taint.key.starts_with("karpenter.sh/disrupt")) {
            let why = format!("by its taint {}, Karpenter is removing {subject}", taint.key);
            return Some(status(ScaleDownStage::Removing, why));
        }
        if node.has_taint(holdfast_model::karpenter::CONSOLIDATING) {
            return Some(status(
                ScaleDownStage::Removing,
                format!("by its taint, holdfast is consolidating {subject}"),
            ));
        }
        let events = self.logs.complaints(Kind::Node, &node.meta.key).iter();
        let event = events
            .filter(|event| {
                [KARPENTER, AUTOSCALER_REPORTER].contains(&event.reporter.as_str()) && keeps_node(event)
            })
            .max_by_key(|event| event.at)?;
        let (age, reason) = (self.now.since(event.at), format!("{}: {}", event.reason, event.message));
        let why = match age <= REPEATED_WITHIN {
            _ if event.reporter != KARPENTER => {
                format!("{} ago, holdfast kept {subject}: {}", in_seconds(age), event.message)
            }
            true => format!("Karpenter keeps {subject} ({reason})"),
            false => format!(
                "Karpenter kept {subject} {} ago, and has said nothing since ({reason})",
                in_seconds(age)
            ),
        };
        Some(status(ScaleDownStage::Kept, why))
    }

    fn by_note(&self, stage: ScaleDownStage, note: &NodeNote, subject: &str, lasted: &str) -> String {
        let is_the_clouds =
            note.removal.as_ref().is_some_and(|removal| removal.purpose == RemovalPurpose::Cloud);
        let state = match stage {
            ScaleDownStage::Kept => format!("the autoscaler keeps {subject}"),
            ScaleDownStage::Unneeded => format!("{subject} has been a candidate for removal{lasted}"),
            ScaleDownStage::Removing if is_the_clouds => {
                format!("the autoscaler has been draining {subject}{lasted}")
            }
            ScaleDownStage::Removing => format!("the autoscaler has been removing {subject}{lasted}"),
        };
        let end = note.until.map(|until| self.end(until)).unwrap_or_default();
        format!("{state}: {}{end}", note.why)
    }

    /// Stock's autoscaler tells neither its reasons nor its settings.
    fn by_taint(&self, stage: ScaleDownStage, node: &Node, subject: &str, lasted: &str) -> String {
        if stage == ScaleDownStage::Removing {
            return format!("by its taint, the cluster autoscaler has been removing {subject}{lasted}");
        }
        let (setting, wait) = if node.is_ready() {
            ("scale-down-unneeded-time", self.settings.autoscaler.unneeded_time)
        } else {
            ("scale-down-unready-time", self.settings.autoscaler.unready_time)
        };
        format!(
            "by the cluster autoscaler's taint, {subject} has been unneeded{lasted}; it may be removed once that has \
             lasted for {setting}, taken to be {}",
            format_duration(wait)
        )
    }

    fn end(&self, until: Time) -> String {
        let late = self.now.since(until);
        if self.now < until {
            format!("; that ends in {}", in_seconds(until.rounded_up().since(self.now.whole_seconds())))
        } else if late <= self.settings.autoscaler.scan_interval.saturating_add(REQUEST_TIMEOUT) {
            "; that has just ended".to_owned()
        } else {
            let ago = in_seconds(late);
            format!(
                "; that ended {ago} ago and the note is still the same, so the autoscaler may have stopped"
            )
        }
    }
}

fn in_seconds(duration: Duration) -> String {
    format_duration(Duration::from_secs(duration.as_secs()))
}
