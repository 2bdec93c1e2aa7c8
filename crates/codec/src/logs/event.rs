//! Kubernetes Events, of the core group and of `events.k8s.io`.

use holdfast_model::text::clipped;
use holdfast_model::{Key, Name, Time};
use holdfast_protocol::evidence::ObservedEvent;
use serde_json::Value;

use crate::parse_rfc3339;

/// client-go puts this before the last message of many similar Events.
const COMBINED: &str = "(combined from similar events): ";
/// The API server has the same limit for `events.k8s.io`.
const MAX_MESSAGE: usize = 1024;

fn regarding(value: &Value) -> Option<&Value> {
    value.get("involvedObject").or_else(|| value.get("regarding")).filter(|object| object.is_object())
}

/// Exporters leave out the `kind`, so an Event is known by its fields.
pub fn is_event(value: &Value) -> bool {
    regarding(value).is_some() && value["kind"].as_str().is_none_or(|kind| ["", "Event"].contains(&kind))
}

/// `None` if it is no Event, or if it has no time and `logged_at` gives none.
pub fn read_event(event: &Value, logged_at: Option<Time>) -> Option<ObservedEvent> {
    let object = regarding(event).filter(|_| is_event(event))?;
    let fields = |paths: &'static str| paths.split(' ').filter_map(|path| event.pointer(path));
    let text =
        |paths| fields(paths).filter_map(Value::as_str).find(|text| !text.is_empty()).unwrap_or_default();
    // Go writes a time that is not set as the year 1.
    let time =
        |paths| fields(paths).find_map(|at| parse_rfc3339(at.as_str()?).filter(|at| *at > Time::default()));
    let name = |object: &Value, key: &str| Name::from(object[key].as_str().unwrap_or_default());
    let key = |object: &Value| Key::of(name(object, "namespace"), name(object, "name"));

    let at = time("/series/lastObservedTime /lastTimestamp /deprecatedLastTimestamp /eventTime")
        .or(logged_at)
        .or_else(|| time("/firstTimestamp /metadata/creationTimestamp"))?;
    let message = text("/message /note").trim();
    let last_of_many = message.strip_prefix(COMBINED);
    let first = time("/firstTimestamp /deprecatedFirstTimestamp /eventTime");
    let count = fields("/series/count /count /deprecatedCount").find_map(Value::as_u64);
    let mut about = key(object);
    // Some reporters give a node the namespace of its Events.
    if object["kind"] == "Node" {
        about = Key::global(&about.name);
    }
    Some(ObservedEvent {
        reason: name(event, "reason"),
        reporter: text(
            "/reportingComponent /reportingController /source/component /deprecatedSource/component",
        )
        .into(),
        host: text("/source/host /deprecatedSource/host /reportingInstance").into(),
        kind: name(object, "kind"),
        key: about,
        uid: name(object, "uid").into(),
        related: event.get("related").filter(|related| related.is_object()).map(key),
        message: clipped(last_of_many.unwrap_or(message), MAX_MESSAGE).to_owned(),
        at,
        first: first.filter(|first| *first < at && last_of_many.is_none()),
        count: count.map_or(1, |count| count.try_into().unwrap_or(u32::MAX)).max(1),
    })
}
