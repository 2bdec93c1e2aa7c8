//! The Kubernetes Events that help to explain a death.

use holdfast_codec::parse_rfc3339;
use holdfast_model::{Key, Name, Time, Uid};
use holdfast_protocol::{AutoscalerEvent, CausalStep};
use serde_json::Value;

/// The fields of a Kubernetes Event that attribution uses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObservedEvent {
    pub reason: Name,
    /// Empty where an older client wrote it.
    pub reporter: Name,
    /// The kind of the object that it is about.
    pub kind: Name,
    pub key: Key,
    /// Some reporters leave it empty.
    pub uid: Uid,
    pub related: Option<Key>,
    pub message: String,
    /// When it last occurred, by its reporter's clock.
    pub at: Time,
}

impl ObservedEvent {
    pub const PREEMPTED: &str = "Preempted";
    pub const TAINT_EVICTION: &str = "TaintManagerEviction";
    pub const OWNER_DELETED: &str = "SuccessfulDelete";
    pub const SCALED: &str = "ScalingReplicaSet";
    pub const INSTANCE_GONE: &str = "DeletingNode";
    pub const RESIZE_EVICTION: &str = "EvictedByVPA";
    pub const RESIZE_IN_PLACE: &str = "InPlaceResizedByVPA";
    pub const SCALE_DOWN: &str = AutoscalerEvent::ScaleDown.name();
    pub const CLOUD_DRAIN: &str = AutoscalerEvent::CloudDrain.name();
    /// Only the Events with these reasons need watching.
    pub const REASONS: [&str; 9] = [
        Self::PREEMPTED,
        Self::TAINT_EVICTION,
        Self::OWNER_DELETED,
        Self::SCALED,
        Self::INSTANCE_GONE,
        Self::RESIZE_EVICTION,
        Self::RESIZE_IN_PLACE,
        Self::SCALE_DOWN,
        Self::CLOUD_DRAIN,
    ];

    /// Its message as a step of a chain.
    pub(crate) fn step(&self) -> CausalStep {
        CausalStep::new(self.at, &self.message)
    }

    /// Reads a core `v1` Event. `None` if it has no timestamp.
    pub fn from_event(event: &Value) -> Option<Self> {
        let text = |value: &Value, key: &str| Name::from(value[key].as_str().unwrap_or_default());
        let key = |object: &Value| Key { namespace: text(object, "namespace"), name: text(object, "name") };
        let times =
            ["/series/lastObservedTime", "/lastTimestamp", "/eventTime", "/metadata/creationTimestamp"];
        let regarding = &event["involvedObject"];
        Some(Self {
            reason: text(event, "reason"),
            reporter: text(event, "reportingComponent"),
            kind: text(regarding, "kind"),
            key: key(regarding),
            uid: text(regarding, "uid"),
            related: event.get("related").filter(|related| related.is_object()).map(key),
            message: text(event, "message").into(),
            at: times.iter().find_map(|path| parse_rfc3339(event.pointer(path)?.as_str()?))?,
        })
    }
}
