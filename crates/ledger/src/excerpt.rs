//! A ledger's answer to one query, and its JSON form in a LedgerQuery. The JSON is a released format.

use std::ops::RangeInclusive;
use std::time::Duration;

use holdfast_model::{Key, Kind, Name, Time};
use holdfast_protocol::{Attribution, CausalStep, Cause, Certainty, Disruption, Subject};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{BlindSpot, Error, Ledger, LedgerMetadata, Question, Record, Target};

const VERSION: u32 = 1;
/// etcd takes objects of up to 1.5 MiB.
const MAX_BYTES: usize = 1 << 20;
const MAX_BLIND_SPOTS: usize = 500;

/// The deaths and blind spots that match one query.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Excerpt {
    pub facts: LedgerMetadata,
    /// The start of the window that was asked for.
    pub since: Option<Time>,
    /// Oldest first.
    pub deaths: Vec<Record>,
    /// How many older ones did not fit.
    pub omitted: usize,
    /// Whether the target has deaths before the window.
    pub has_earlier: bool,
    pub blind_spots: Vec<BlindSpot>,
    pub forgotten_until: Option<Time>,
}

/// The `spec` of a LedgerQuery.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Query {
    kind: Option<String>,
    name: Option<String>,
    namespace: Option<String>,
    window_millis: Option<u64>,
}

impl Query {
    pub fn new(Question { target, namespace, .. }: &Question, window: Option<Duration>) -> Self {
        Self {
            kind: target.as_ref().map(|target| target.kind().to_owned()),
            name: target.as_ref().map(|target| target.name.to_string()),
            namespace: namespace.as_ref().map(Name::to_string),
            window_millis: window.map(|window| (Time::default() + window).millis().unsigned_abs()),
        }
    }
}

impl Ledger {
    /// A simulation's window ends where the simulation did, and not at `now`.
    pub fn excerpt(&self, query: &Query, now: Time) -> Result<Excerpt, Error> {
        let facts = self.facts()?;
        let now = if facts.is_simulated { facts.seen_until.unwrap_or_default() } else { now };
        let target = query.kind.as_ref().zip(query.name.as_ref()).map(|(kind, name)| Target::new(kind, name));
        let since = query.window_millis.map(|millis| now - Duration::from_millis(millis));
        let question = Question { target, namespace: query.namespace.as_ref().map(Name::from), since };
        let deaths = self.deaths(&question)?;
        let has_earlier = since.is_some()
            && question.target.is_some()
            && self.deaths(&Question { since: None, ..question.clone() })?.len() > deaths.len();
        let (blind_spots, forgotten_until) = (self.blind_spots(&question)?, self.forgotten_until()?);
        Ok(Excerpt { facts, since, deaths, omitted: 0, has_earlier, blind_spots, forgotten_until })
    }
}

/// The `status` of a LedgerQuery.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    version: u32,
    recording_since: Option<Time>,
    seen_until: Option<Time>,
    grace_millis: Option<i64>,
    malformed_audit_lines: u64,
    since: Option<Time>,
    deaths: Vec<Death>,
    omitted: usize,
    has_earlier: bool,
    blind_spots: Vec<(Time, Time, String)>,
    forgotten_until: Option<Time>,
}

/// A `Record`, as it appears in a LedgerQuery.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Death {
    kind: String,
    namespace: String,
    name: String,
    uid: String,
    owners: Vec<String>,
    node: Option<String>,
    zone: Option<String>,
    occurrence: String,
    at: Time,
    not_before: Option<Time>,
    cause: String,
    certainty: String,
    actor: String,
    why: String,
    chain: Vec<CausalStep>,
}

impl Excerpt {
    /// The times between its blind spots, as far as it has all the deaths in them.
    pub fn watched(&self) -> Vec<RangeInclusive<Time>> {
        let Some((since, until)) = self.facts.since.zip(self.facts.seen_until) else { return Vec::new() };
        let (mut from, mut watched) = (since.max(self.forgotten_until.unwrap_or_default()), Vec::new());
        for spot in &self.blind_spots {
            watched.push(from..=spot.from);
            from = from.max(spot.to);
        }
        watched.push(from..=until);
        watched
    }
    /// The `status` of a LedgerQuery, with as many of the newest deaths as fit.
    pub fn into_status(mut self) -> Value {
        let (total, mut bytes) = (self.deaths.len(), 0);
        let fits = |death: &Death| {
            bytes += json!(death).to_string().len();
            bytes <= MAX_BYTES
        };
        let mut deaths: Vec<Death> =
            self.deaths.into_iter().rev().map(Death::from).take_while(fits).collect();
        deaths.reverse();
        // Merge the oldest into one that spans them all, so that no unwatched time appears as watched.
        if let Some(merged) = self.blind_spots.len().checked_sub(MAX_BLIND_SPOTS).filter(|more| *more > 0) {
            let oldest: Vec<BlindSpot> = self.blind_spots.drain(..=merged).collect();
            let (from, to) = (oldest[0].from, oldest.iter().map(|spot| spot.to).max().unwrap_or_default());
            let why = format!("{} blind spots lie in this time", oldest.len());
            self.blind_spots.insert(0, BlindSpot { from, to, why });
        }
        let spots = self.blind_spots.into_iter().map(|BlindSpot { from, to, why }| (from, to, why));
        json!(Status {
            version: VERSION,
            recording_since: self.facts.since,
            seen_until: self.facts.seen_until,
            grace_millis: self.facts.grace.map(|grace| (Time::default() + grace).millis()),
            malformed_audit_lines: self.facts.malformed_audit_lines,
            since: self.since,
            omitted: total - deaths.len(),
            deaths,
            has_earlier: self.has_earlier,
            blind_spots: spots.collect(),
            forgotten_until: self.forgotten_until,
        })
    }

    pub fn from_status(status: &Value) -> Result<Self, String> {
        let version = &status["version"];
        if *version != VERSION {
            return Err(format!("its answer has format {version}, and this release reads {VERSION}"));
        }
        let status =
            Status::deserialize(status).map_err(|error| format!("its answer is damaged: {error}"))?;
        let facts = LedgerMetadata {
            since: status.recording_since,
            seen_until: status.seen_until,
            grace: status.grace_millis.map(|millis| Duration::from_millis(millis.unsigned_abs())),
            malformed_audit_lines: status.malformed_audit_lines,
            ..LedgerMetadata::default()
        };
        let spots = status.blind_spots.into_iter().map(|(from, to, why)| BlindSpot { from, to, why });
        Ok(Self {
            facts,
            since: status.since,
            deaths: status.deaths.into_iter().map(Record::from).collect(),
            omitted: status.omitted,
            has_earlier: status.has_earlier,
            blind_spots: spots.collect(),
            forgotten_until: status.forgotten_until,
        })
    }
}

impl From<Record> for Death {
    fn from(Record { disruption, occurrence, not_before }: Record) -> Self {
        let Disruption { at, subject, attribution } = disruption;
        Self {
            kind: subject.kind.name().to_owned(),
            namespace: subject.key.namespace.to_string(),
            name: subject.key.name.to_string(),
            uid: subject.uid.into(),
            owners: subject.owners,
            node: subject.node.map(Into::into),
            zone: subject.zone.map(Into::into),
            occurrence,
            at,
            not_before,
            cause: attribution.cause.name().to_owned(),
            certainty: attribution.certainty.name().to_owned(),
            actor: attribution.actor.into(),
            why: attribution.why,
            chain: attribution.chain,
        }
    }
}

impl From<Death> for Record {
    fn from(death: Death) -> Self {
        let subject = Subject {
            kind: Kind::named(&death.kind).unwrap_or(Kind::Pod),
            key: Key::new(&death.namespace, &death.name),
            uid: death.uid.into(),
            owners: death.owners,
            node: death.node.map(Into::into),
            zone: death.zone.map(Into::into),
        };
        // A later release may know more causes, in the same format.
        let cause = Cause::named(&death.cause).unwrap_or(Cause::Unknown);
        let certainty = Certainty::named(&death.certainty).unwrap_or(Certainty::Unknown);
        let attribution = Attribution::new(cause, certainty, &death.actor, death.why).after(death.chain);
        let disruption = Disruption { at: death.at, subject, attribution };
        Self { disruption, occurrence: death.occurrence, not_before: death.not_before }
    }
}
