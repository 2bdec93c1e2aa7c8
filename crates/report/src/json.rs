//! What the JSON documents share. Fields may be added, but never renamed or removed.

use std::io::{self, Write};
use std::time::Duration;

use holdfast_analysis::why::Epoch;
use holdfast_codec::rfc3339;
use holdfast_model::text::drives_terminal;
use holdfast_model::{Kind, Time, Uid};
use holdfast_protocol::{Attribution, CausalStep, Disruption, Subject};
use serde::Serialize;
use serde_json::{Number, Value};

pub const SCHEMA: u32 = 1;

/// The fields that name a pod or a node.
#[derive(Serialize)]
pub(crate) struct Identity<'a> {
    kind: &'a str,
    namespace: Option<&'a str>,
    name: &'a str,
    uid: &'a Uid,
    owner: Option<&'a String>,
    node: Option<&'a str>,
}

/// One disruption, with its attribution.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Death<'a> {
    at: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) not_before: Option<Value>,
    #[serde(flatten)]
    identity: Identity<'a>,
    cause: &'a str,
    certainty: &'a str,
    actor: &'a str,
    why: &'a str,
    chain: Vec<Step<'a>>,
}

/// One step in a chain of causes.
#[derive(Serialize)]
pub(crate) struct Step<'a> {
    at: Option<Value>,
    what: &'a str,
}

pub fn write(out: &mut impl Write, document: &impl Serialize) -> io::Result<()> {
    // JSON escapes only the control characters below U+0020, and people read it on terminals too.
    let text = serde_json::to_string_pretty(document)?;
    let (mut written, unsafe_ones) =
        (0, text.char_indices().filter(|(_, c)| *c != '\n' && drives_terminal(*c)));
    for (at, c) in unsafe_ones {
        write!(out, "{}\\u{:04x}", &text[written..at], u32::from(c))?;
        written = at + c.len_utf8();
    }
    writeln!(out, "{}", &text[written..])
}

pub(crate) fn seconds(duration: Duration) -> Number {
    millis_as_seconds((Time::default() + duration).millis())
}

/// A whole number where it is one.
fn millis_as_seconds(millis: i64) -> Number {
    let whole = Number::from(millis / 1000);
    if millis % 1000 == 0 { whole } else { Number::from_f64(millis as f64 / 1000.0).unwrap_or(whole) }
}

pub(crate) fn time(epoch: Epoch, time: Time) -> Value {
    match epoch {
        Epoch::Calendar => rfc3339(time).into(),
        Epoch::Simulated(began) => millis_as_seconds(time.millis().saturating_sub(began.millis())).into(),
    }
}

pub(crate) fn identity(subject: &Subject) -> Identity<'_> {
    Identity {
        kind: subject.kind.name(),
        namespace: (subject.kind == Kind::Pod).then_some(&subject.key.namespace),
        name: &subject.key.name,
        uid: &subject.uid,
        owner: subject.owners.last(),
        node: subject.node.as_deref(),
    }
}

pub(crate) fn chain(epoch: Epoch, links: &[CausalStep]) -> Vec<Step<'_>> {
    links.iter().map(|CausalStep { at, what }| Step { at: at.map(|at| time(epoch, at)), what }).collect()
}

pub(crate) fn death(epoch: Epoch, Disruption { at, subject, attribution }: &Disruption) -> Death<'_> {
    let Attribution { cause, certainty, actor, why, chain: links } = attribution;
    Death {
        at: time(epoch, *at),
        not_before: None,
        identity: identity(subject),
        cause: cause.name(),
        certainty: certainty.name(),
        actor,
        why,
        chain: chain(epoch, links),
    }
}
