//! Reads the ledger.

use std::time::Duration;

use holdfast_codec::from_api;
use holdfast_model::{Key, Kind, Name, Time};
use holdfast_protocol::evidence::{Call, Caller, LogEntry, Verb};
use holdfast_protocol::{Attribution, CausalStep, Cause, Certainty, Disruption, Subject};
use rusqlite::types::Type;
use rusqlite::{Row, params};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Error, Ledger};
use crate::logs::Logs;
use crate::{
    BlindSpot, Hindsight, InventoryEntry, LONGEST_GRACE, LedgerMetadata, NodeTermination, Question, Record,
};

/// A cheap filter that skips rows which cannot match. [`Question::concerns`] decides about the rest.
const MENTIONS_NAME: &str = "instr(concat_ws(' ', name, namespace, node, zone, owners), ?1)";

impl Ledger {
    pub fn facts(&self) -> Result<LedgerMetadata, Error> {
        Ok(self.connection.query_row("SELECT * FROM facts", [], |row| {
            let grace: Option<i64> = row.get("grace")?;
            Ok(LedgerMetadata {
                is_simulated: row.get("is_simulated")?,
                cluster: name(row, "cluster")?.map(Into::into),
                since: time(row, "since")?,
                seen_until: time(row, "seen_until")?,
                grace: grace.map(|millis| Duration::from_millis(millis.unsigned_abs())),
                is_paused: row.get("is_paused")?,
                malformed_audit_lines: row.get::<_, i64>("malformed_audit_lines")?.unsigned_abs(),
            })
        })?)
    }

    /// Retention has removed the deaths up to this time.
    pub fn forgotten_until(&self) -> Result<Option<Time>, Error> {
        Ok(self.connection.query_row("SELECT * FROM facts", [], |row| time(row, "forgotten_until"))?)
    }

    /// Oldest first, with their callers where those are known.
    pub fn deaths(&self, question: &Question) -> Result<Vec<Record>, Error> {
        let query = format!(
            "SELECT * FROM disruptions WHERE {MENTIONS_NAME} AND at >= ?2 ORDER BY at, namespace, name"
        );
        let mut statement = self.connection.prepare(&query)?;
        let mut records = Vec::new();
        for record in statement.query_map(params![target_name(question), start_of(question)], record)? {
            let mut record = record?;
            if question.concerns(&record.disruption.subject) {
                record.add_callers(&self.calls_for(&record)?);
                records.push(record);
            }
        }
        self.with_earlier_deaths(records, question)
    }

    /// An audit log also tells of the time before the ledger began.
    fn with_earlier_deaths(
        &self,
        mut records: Vec<Record>,
        question: &Question,
    ) -> Result<Vec<Record>, Error> {
        let (began, mut logs) = (self.facts()?.since.unwrap_or_default(), Logs::default());
        let mut statement =
            self.connection.prepare("SELECT * FROM calls WHERE received >= ? AND received < ?")?;
        // An earlier request may have begun a termination that later ones only repeat.
        let from = start_of(question).saturating_sub(LONGEST_GRACE.as_millis() as i64);
        for call in statement.query_map([from, began.millis()], call)? {
            logs.add(LogEntry::Call(call?));
        }
        if logs.is_empty() {
            return Ok(records);
        }
        let later = records.split_off(records.partition_point(|record| record.disruption.at < began));
        let (recorded, target) = (records, question.target.as_ref());
        let earlier = Hindsight { recorded, watched: &[], listing: None, logs: &logs, target }.deaths();
        Ok(earlier
            .into_iter()
            .filter(|Record { disruption, .. }| {
                disruption.at.millis() >= start_of(question) && question.concerns(&disruption.subject)
            })
            .chain(later)
            .collect())
    }

    /// Those that the question concerns, and every node.
    pub fn living(&self, question: &Question) -> Result<Vec<InventoryEntry>, Error> {
        let mut all = self.inventory_mentioning(target_name(question))?;
        all.retain(|InventoryEntry { subject, termination, .. }| {
            termination.gone_since.is_none() && (subject.kind == Kind::Node || question.concerns(subject))
        });
        Ok(all)
    }

    /// What a witness starts from: the living pods and nodes, and the nodes that were recently deleted.
    pub fn inventory(&self) -> Result<Vec<InventoryEntry>, Error> {
        self.inventory_mentioning("")
    }

    /// Everything on record, alive or dead.
    pub fn subjects(&self) -> Result<Vec<Subject>, Error> {
        let columns = "SELECT uid, kind, namespace, name, owners, node, zone";
        let query = format!("{columns} FROM living UNION ALL {columns} FROM disruptions");
        Ok(self.connection.prepare(&query)?.query_map([], subject)?.collect::<Result<_, _>>()?)
    }

    pub fn blind_spots(&self, question: &Question) -> Result<Vec<BlindSpot>, Error> {
        let spot = |row: &Row<'_>| {
            Ok(BlindSpot { from: instant(row, "began")?, to: instant(row, "ended")?, why: row.get("why")? })
        };
        let mut statement =
            self.connection.prepare("SELECT * FROM blind_spots WHERE ended >= ? ORDER BY began")?;
        Ok(statement.query_map([start_of(question)], spot)?.collect::<Result<_, _>>()?)
    }

    fn inventory_mentioning(&self, name: &str) -> Result<Vec<InventoryEntry>, Error> {
        let query =
            format!("SELECT * FROM living WHERE {MENTIONS_NAME} OR kind = 'Node' ORDER BY namespace, name");
        let living = |row: &Row<'_>| {
            let (subject, outline): (_, Value) = (subject(row)?, json(row, "outline")?);
            let termination =
                NodeTermination::deserialize(&outline[NodeTermination::KEY]).unwrap_or_default();
            Ok(InventoryEntry { object: from_api(subject.kind, &outline).0, subject, termination })
        };
        Ok(self.connection.prepare(&query)?.query_map([name], living)?.collect::<Result<_, _>>()?)
    }

    fn calls_for(&self, record: &Record) -> rusqlite::Result<Vec<Call>> {
        let (Subject { kind, key, .. }, [from, to]) = (&record.disruption.subject, record.call_window());
        let query = "SELECT * FROM calls WHERE kind = ? AND namespace = ? AND name IN (?, '') AND answered >= ? AND received <= ?
            ORDER BY received";
        let bounds =
            params![kind.name(), key.namespace.as_str(), key.name.as_str(), from.millis(), to.millis()];
        self.connection.prepare_cached(query)?.query_map(bounds, call)?.collect()
    }
}

fn call(row: &Row<'_>) -> rusqlite::Result<Call> {
    Ok(Call {
        kind: named(row, "kind", Kind::named)?,
        key: Key::new(&row.get::<_, String>("namespace")?, &row.get::<_, String>("name")?),
        verb: named(row, "verb", Verb::named)?,
        from: instant(row, "received")?,
        to: instant(row, "answered")?,
        caller: Caller {
            user: row.get("user")?,
            acting_as: row.get("acting_as")?,
            agent: row.get("agent")?,
            address: row.get("address")?,
        },
        pod: None,
    })
}

fn target_name(question: &Question) -> &str {
    question.target.as_ref().map_or("", |target| &target.name)
}

fn start_of(question: &Question) -> i64 {
    question.since.map_or(i64::MIN, Time::millis)
}

fn record(row: &Row<'_>) -> rusqlite::Result<Record> {
    let chain: Vec<(Option<i64>, String)> = json(row, "chain")?;
    let attribution = Attribution {
        // A later release may know more causes, in the same format.
        cause: Cause::named(&row.get::<_, String>("cause")?).unwrap_or(Cause::Unknown),
        certainty: named(row, "certainty", Certainty::named)?,
        actor: name(row, "actor")?.unwrap_or_default(),
        why: row.get("why")?,
        chain: chain.into_iter().map(|(at, what)| CausalStep::new(at.map(Time::from_millis), what)).collect(),
    };
    Ok(Record {
        disruption: Disruption { at: instant(row, "at")?, subject: subject(row)?, attribution },
        occurrence: row.get("occurrence")?,
        not_before: time(row, "not_before")?,
    })
}

fn subject(row: &Row<'_>) -> rusqlite::Result<Subject> {
    let required = |column| name(row, column).map(Option::unwrap_or_default);
    Ok(Subject {
        kind: named(row, "kind", Kind::named)?,
        key: Key::of(required("namespace")?, required("name")?),
        uid: required("uid")?.into(),
        owners: json(row, "owners")?,
        node: name(row, "node")?,
        zone: name(row, "zone")?,
    })
}

fn name(row: &Row<'_>, column: &str) -> rusqlite::Result<Option<Name>> {
    Ok(row.get::<_, Option<String>>(column)?.map(Name::from))
}

fn time(row: &Row<'_>, column: &str) -> rusqlite::Result<Option<Time>> {
    Ok(row.get::<_, Option<i64>>(column)?.map(Time::from_millis))
}

fn instant(row: &Row<'_>, column: &str) -> rusqlite::Result<Time> {
    row.get(column).map(Time::from_millis)
}

fn json<T: DeserializeOwned>(row: &Row<'_>, column: &str) -> rusqlite::Result<T> {
    named(row, column, |text| serde_json::from_str(text).ok())
}

fn named<T>(row: &Row<'_>, column: &str, read: impl FnOnce(&str) -> Option<T>) -> rusqlite::Result<T> {
    let (text, index): (String, _) = (row.get(column)?, row.as_ref().column_index(column)?);
    read(&text).ok_or_else(|| {
        rusqlite::Error::FromSqlConversionFailure(index, Type::Text, format!("{column} is damaged").into())
    })
}
