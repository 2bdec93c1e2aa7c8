//! Writes to the ledger, and enforces its retention limits.

use std::time::Duration;

use holdfast_codec::outline;
use holdfast_model::Time;
use holdfast_model::text::clipped;
use holdfast_protocol::evidence::Call;
use holdfast_protocol::{CausalStep, Certainty, Disruption, Subject};
use rusqlite::{Connection, OptionalExtension, Result, TransactionBehavior, params};
use serde_json::{Value, json};

use super::{Error, Ledger};
use crate::{BlindSpot, Entry, InventoryEntry, LedgerMetadata, NodeTermination, Record};

/// Text from the cluster is cut to this many bytes.
const MAX_TEXT: usize = 2048;
/// When the file is too large, the oldest go this many at a time.
const PRUNE_STEP: i64 = 100;

/// The limits on the age of records and on the size of the file.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub age: Duration,
    pub bytes: u64,
}

impl Ledger {
    /// All or none of them are written.
    pub fn write(&mut self, entries: &[Entry]) -> Result<(), Error> {
        self.in_transaction(|connection| entries.iter().try_for_each(|entry| write_entry(connection, entry)))
    }

    pub fn replace_all(&mut self, entries: &[Entry]) -> Result<(), Error> {
        self.in_transaction(|connection| {
            connection.execute_batch("DELETE FROM disruptions; DELETE FROM living")?;
            entries.iter().try_for_each(|entry| write_entry(connection, entry))
        })
    }

    /// Deletes the oldest deaths until both limits are met. Returns whether that was enough, since the living are
    /// never deleted.
    pub fn prune(&mut self, now: Time, Retention { age, bytes }: Retention) -> Result<bool, Error> {
        self.in_transaction(|connection| {
            forget_until(connection, (now - age).millis())?;
            let next_cut = || {
                let query = "SELECT max(at) FROM (SELECT at FROM disruptions UNION ALL SELECT received FROM calls ORDER BY 1 LIMIT ?)";
                connection.query_row(query, [PRUNE_STEP], |row| row.get::<_, Option<i64>>(0))
            };
            while bytes_in_use(connection)? > bytes
                && let Some(cut) = next_cut()?
            {
                forget_until(connection, cut)?;
            }
            // It frees one page for each row that is read.
            connection.prepare("PRAGMA incremental_vacuum")?.query_map([], |_| Ok(()))?.try_for_each(|row| row)?;
            Ok(bytes_in_use(connection)? <= bytes)
        })
    }

    fn in_transaction<T>(&mut self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T, Error> {
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let result = work(&transaction)?;
        transaction.commit()?;
        Ok(result)
    }
}

fn bytes_in_use(connection: &Connection) -> Result<u64> {
    let query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    connection.query_row(query, [], |row| row.get(0)).map(i64::unsigned_abs)
}

fn forget_until(connection: &Connection, time: i64) -> Result<()> {
    connection.execute("DELETE FROM calls WHERE received <= ?", [time])?;
    connection.execute("DELETE FROM blind_spots WHERE ended <= ?", [time])?;
    if connection.execute("DELETE FROM disruptions WHERE at <= ?", [time])? > 0 {
        connection
            .execute("UPDATE facts SET forgotten_until = max(?1, coalesce(forgotten_until, ?1))", [time])?;
    }
    Ok(())
}

fn write_entry(connection: &Connection, entry: &Entry) -> Result<()> {
    match entry {
        Entry::Death(record) if is_known_better(connection, record)? => Ok(0),
        Entry::Death(record) | Entry::Correction(record) => write_death(connection, record),
        Entry::Call(call) => write_call(connection, call),
        Entry::BlindSpot(spot) => write_blind_spot(connection, spot),
        Entry::Alive(living) => write_living(connection, living),
        Entry::Gone(uid) => {
            connection.prepare_cached("DELETE FROM living WHERE uid = ?")?.execute([uid.to_string()])
        }
        Entry::ResetInventory => connection.execute("DELETE FROM living", []),
        Entry::Facts(facts) => write_facts(connection, facts),
    }
    .map(drop)
}

fn short(text: &str) -> &str {
    clipped(text, MAX_TEXT)
}

fn is_known_better(connection: &Connection, record: &Record) -> Result<bool> {
    let Record { disruption: Disruption { subject, attribution, .. }, occurrence, .. } = record;
    let known: Option<String> = connection
        .prepare_cached("SELECT certainty FROM disruptions WHERE uid = ? AND occurrence = ?")?
        .query_row([&subject.uid.to_string(), occurrence], |row| row.get(0))
        .optional()?;
    // The first record of an OOM kill stands: it is seen again after each restart, when the memory limit may have
    // changed.
    let stands = |known: Certainty| known < attribution.certainty || !occurrence.is_empty();
    Ok(known.and_then(|name| Certainty::named(&name)).is_some_and(stands))
}

fn write_death(connection: &Connection, record: &Record) -> Result<usize> {
    let Record { disruption: Disruption { at, subject, attribution }, occurrence, not_before } = record;
    let Subject { kind, key, uid, owners, node, zone } = subject;
    let step = |CausalStep { at, what }: &CausalStep| json!([at.map(Time::millis), short(what)]);
    let chain: Value = attribution.chain.iter().map(step).collect();
    let replace = "REPLACE INTO disruptions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
    connection.prepare_cached(replace)?.execute(params![
        uid.to_string(),
        kind.name(),
        key.namespace.as_str(),
        key.name.as_str(),
        json!(owners).to_string(),
        node.as_deref(),
        zone.as_deref(),
        occurrence,
        at.millis(),
        not_before.map(Time::millis),
        attribution.cause.name(),
        attribution.certainty.name(),
        short(&attribution.actor),
        short(&attribution.why),
        chain.to_string(),
    ])
}

fn write_call(connection: &Connection, call: &Call) -> Result<usize> {
    let Call { kind, key, verb, from, to, caller, .. } = call;
    let insert = "INSERT OR IGNORE INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
    connection.prepare_cached(insert)?.execute(params![
        kind.name(),
        short(&key.namespace),
        short(&key.name),
        from.millis(),
        to.millis(),
        verb.name(),
        short(&caller.user),
        caller.acting_as.as_deref().map(short),
        caller.agent.as_deref().map(short),
        caller.address.as_deref().map(short),
    ])
}

/// The watches of pods and of nodes each report the same outage, so spots that overlap become one.
fn write_blind_spot(connection: &Connection, BlindSpot { from, to, why }: &BlindSpot) -> Result<usize> {
    let spot = params![from.millis(), to.millis(), why];
    let widen = "UPDATE blind_spots SET began = min(began, ?1), ended = max(ended, ?2) WHERE why = ?3 AND began <= ?2 AND ?1 < ended";
    match connection.execute(widen, spot)? {
        0 => connection.execute("INSERT INTO blind_spots VALUES (?, ?, ?)", spot),
        widened => Ok(widened),
    }
}

fn write_living(connection: &Connection, living: &InventoryEntry) -> Result<usize> {
    let InventoryEntry { subject: Subject { kind, key, uid, owners, node, zone }, object, termination } =
        living;
    let mut outline = outline(object).unwrap_or_default();
    if *termination != NodeTermination::default() {
        outline[NodeTermination::KEY] = json!(termination);
    }
    let upsert = "INSERT INTO living VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
        ON CONFLICT DO UPDATE SET (owners, node, zone, outline) = (?5, ?6, ?7, ?8)
        WHERE (owners, zone, outline) IS NOT (?5, ?7, ?8)";
    connection.prepare_cached(upsert)?.execute(params![
        uid.to_string(),
        kind.name(),
        key.namespace.as_str(),
        key.name.as_str(),
        json!(owners).to_string(),
        node.as_deref(),
        zone.as_deref(),
        outline.to_string(),
    ])
}

fn write_facts(connection: &Connection, facts: &LedgerMetadata) -> Result<usize> {
    let update = "UPDATE facts SET (cluster, since, seen_until, grace, is_paused, malformed_audit_lines) = (?, ?, ?, ?, ?, ?)";
    connection.prepare_cached(update)?.execute(params![
        facts.cluster.as_ref().map(ToString::to_string),
        facts.since.map(Time::millis),
        facts.seen_until.map(Time::millis),
        facts.grace.map(|grace| (Time::default() + grace).millis()),
        facts.is_paused,
        facts.malformed_audit_lines.cast_signed(),
    ])
}
