//! Attribution runs on the traces of a run alone, and no `observed` or `decided` account may differ from the truth.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use holdfast_ledger::logs::Logs;
use holdfast_ledger::{Entry, Excerpt, Hindsight, LedgerMetadata, Listing, Record, Witness};
use holdfast_model::{Change, Key, Kind, Map, Store, Time, Uid};
use holdfast_protocol::evidence::{LogEntry, Verb};
use holdfast_protocol::{Attribution, Cause, Certainty, Disruption, Input};
use holdfast_sim::Report;
use holdfast_sim::transcript::{RemovalRequest, Traffic};
use holdfast_testkit::objects::*;
use holdfast_testkit::random::{Dice, seeds};
use rayon::prelude::*;

use super::traces::{self, PERSON, Trace, sender};
use super::{Case, SLICE, cluster};

/// A mix of evidence.
#[derive(Clone, Copy)]
struct Evidence {
    name: &'static str,
    has_ledger: bool,
    has_events: bool,
    has_audit: bool,
    /// The objects at the end.
    has_cluster: bool,
    /// A third of the Events are lost, and the ledger has blind spots.
    is_lossy: bool,
}

const NONE: Evidence = Evidence {
    name: "",
    has_ledger: false,
    has_events: false,
    has_audit: false,
    has_cluster: false,
    is_lossy: false,
};
const ALL: Evidence = Evidence {
    name: "all",
    has_ledger: true,
    has_events: true,
    has_audit: true,
    has_cluster: true,
    is_lossy: false,
};
const MIXES: [Evidence; 9] = [
    ALL,
    Evidence { name: "all, lossy", is_lossy: true, ..ALL },
    Evidence { name: "ledger", has_ledger: true, ..NONE },
    Evidence { name: "ledger, lossy", has_ledger: true, is_lossy: true, ..NONE },
    Evidence { name: "Events", has_events: true, ..NONE },
    Evidence { name: "cluster", has_events: true, has_cluster: true, ..NONE },
    Evidence { name: "cluster, lossy", has_events: true, has_cluster: true, is_lossy: true, ..NONE },
    Evidence { name: "audit log", has_audit: true, ..NONE },
    Evidence { name: "both logs, lossy", has_events: true, has_audit: true, is_lossy: true, ..NONE },
];

/// Seeds in which two programs end one pod at nearly the same moment, or two pods of one name are hard to tell apart.
const RARE_RACES: [u64; 4] = [500_456, 500_966, 502_405, 504_627];

/// A run with its cluster at the start.
struct Run {
    start: Store,
    report: Report,
    traces: Vec<(Time, Trace)>,
}

impl Run {
    /// Every other seed is played under stock, whose programs leave other traces.
    fn of(seed: u64) -> Self {
        let (mut play, dice) = (Case::turbulent(seed).play, &mut Dice::new(!seed));
        let mut moment = || format!("{}ms", cluster::moment(dice));
        play.objects.push(deployment(2, &pod("doomed", "100m")));
        let newer = deployment(4, &pod("web", "700m").priority(1).label("version", "2"));
        play = play.at(&moment(), "delete", "deployment/doomed").at(&moment(), "apply", newer);
        play.options.records_transcript = true;
        let simulation = if seed.is_multiple_of(2) { play } else { play.under_stock() }.simulation().unwrap();
        let report = simulation.run(seed).unwrap();
        Self { start: simulation.start().1.clone(), traces: traces::of(&report), report }
    }

    fn accounts(&self, evidence: Evidence, seed: u64) -> Vec<Record> {
        let dice = &mut Dice::new(seed);
        let is_event = |trace: &Trace| matches!(trace, Trace::Logged(LogEntry::Event(_)));
        let is_kept =
            |(_, trace): &&(Time, Trace)| !(evidence.is_lossy && is_event(trace) && dice.chance(33));
        let traces: Vec<_> = self.traces.iter().filter(is_kept).collect();
        let mut blind_spot = || {
            let from = self.report.began + Duration::from_millis(cluster::moment(dice).into());
            from..from + Duration::from_secs(dice.between(5, 240).into())
        };
        let blind_spots = if evidence.is_lossy { vec![blind_spot(), blind_spot()] } else { Vec::new() };
        let ledger =
            if evidence.has_ledger { Watch::over(self, &traces, &blind_spots) } else { Excerpt::default() };
        let (watched, recorded) = (ledger.watched(), ledger.deaths);

        let mut logs = Logs::default();
        for (_, trace) in traces {
            if let Trace::Logged(entry) = trace
                && if is_event(trace) { evidence.has_events } else { evidence.has_audit }
            {
                logs.add(entry.clone());
            }
        }
        let listing =
            Listing { at: self.end(), store: &self.report.cluster, is_complete: true, other_versions: &[] };
        Hindsight {
            recorded,
            watched: &watched,
            listing: evidence.has_cluster.then_some(listing),
            logs: &logs,
            target: None,
        }
        .deaths()
    }

    fn end(&self) -> Time {
        self.report.began + self.report.elapsed
    }
}

/// `holdfast watch`, with a ledger in memory.
struct Watch {
    witness: Witness,
    cluster: Store,
    ledger: Map<(Uid, String), Record>,
    /// Its facts and blind spots.
    rest: Excerpt,
    now: Time,
}

impl Watch {
    fn over(run: &Run, traces: &[&(Time, Trace)], blind_spots: &[Range<Time>]) -> Excerpt {
        let witness = Witness::new(LedgerMetadata::default(), Vec::new());
        let mut watch = Self {
            witness,
            cluster: run.start.clone(),
            ledger: Map::default(),
            rest: Excerpt::default(),
            now: run.report.began,
        };
        let mut is_blind = true;
        for (at, trace) in traces {
            watch.wait_until(*at);
            match (is_blind, blind_spots.iter().any(|spot| spot.contains(at))) {
                (true, false) => watch.list(),
                (false, true) => Witness::REQUIRED_KINDS
                    .iter()
                    .for_each(|kind| watch.witness.handle(*at, &Input::WatchDown(*kind))),
                _ => {}
            }
            is_blind = blind_spots.iter().any(|spot| spot.contains(at));
            watch.take(trace, is_blind);
        }
        watch.list();
        watch.wait_until(watch.now + Duration::from_secs(5));
        Excerpt { deaths: watch.ledger.into_values().collect(), ..watch.rest }
    }

    fn list(&mut self) {
        for kind in Witness::OPTIONAL_KINDS.into_iter().chain(Witness::REQUIRED_KINDS) {
            self.witness
                .handle(self.now, &Input::Listed(kind, self.cluster.objects(kind).cloned().collect()));
        }
    }

    fn take(&mut self, trace: &Trace, is_blind: bool) {
        match trace {
            Trace::Watched(Input::Changed(object)) => drop(self.cluster.put(object.clone())),
            Trace::Watched(Input::Removed(kind, key)) => drop(self.cluster.remove(*kind, key)),
            // Events outlast a blind spot, and are listed after it.
            Trace::Logged(LogEntry::Event(event)) => self.witness.on_event(self.now, event.clone()),
            _ => {}
        }
        if let (Trace::Watched(input), false) = (trace, is_blind) {
            self.witness.handle(self.now, input);
        }
    }

    fn wait_until(&mut self, end: Time) {
        let mut step = Witness::DELAY;
        while self.now < end {
            self.now = end.min(self.now + std::mem::replace(&mut step, Duration::from_secs(10)));
            for entry in self.witness.poll(self.now).unwrap() {
                let certainty = |record: &Record| record.disruption.attribution.certainty;
                match entry {
                    Entry::Death(new)
                        if self
                            .ledger
                            .get(&new.identity())
                            .is_some_and(|old| certainty(old) < certainty(&new)) => {}
                    Entry::Death(record) | Entry::Correction(record) => {
                        drop(self.ledger.insert(record.identity(), record))
                    }
                    Entry::BlindSpot(spot) => self.rest.blind_spots.push(spot),
                    Entry::Facts(facts) => self.rest.facts = facts,
                    _ => {}
                }
            }
        }
    }
}

/// What really became of one pod or node.
#[derive(Default)]
struct Fate<'a> {
    death: Option<&'a Disruption>,
    /// The first that was accepted.
    request: Option<(Time, &'a RemovalRequest)>,
}

impl Fate<'_> {
    fn distance(&self, at: Time) -> Duration {
        let times = self.death.map(|death| death.at).into_iter().chain(self.request.map(|(at, _)| at));
        times.map(|time| time.since(at).max(at.since(time))).min().unwrap_or(Duration::MAX)
    }

    /// An account may say less than the truth: `eviction` for any eviction, `holdfast` for any of its loops.
    fn allows(&self, told: &Attribution) -> bool {
        let is_evicted = self.request.is_some_and(|(_, request)| request.verb == Verb::Evict);
        let fits = |cause: Cause, actor: &str| {
            let actor = if actor.starts_with("kubectl") { PERSON } else { actor };
            (told.cause == cause || (told.cause == Cause::Eviction && is_evicted))
                && [actor, actor.split('/').next().unwrap(), Attribution::NOBODY_KNOWN]
                    .contains(&told.actor.as_str())
        };
        let by_request = || self.request.is_some_and(|(_, request)| fits(request.cause, sender(request)));
        match self.death.map(|death| &death.attribution) {
            // No client can see a machine stop, so its pods end with the request that removes them.
            Some(truth) if truth.cause == Cause::NodeLost => by_request(),
            Some(truth) => fits(truth.cause, &truth.actor),
            // A pod that was not running can be told from others only by its object.
            None => by_request(),
        }
    }
}

fn is_of_container(death: &Disruption) -> bool {
    death.attribution.cause == Cause::Oom || death.attribution.why.starts_with("a resize in place restarted")
}

fn fates(report: &Report) -> Map<(Kind, &Key), Map<&Uid, Fate<'_>>> {
    let mut fates: Map<_, Map<_, Fate>> = Map::default();
    for death in report.disruptions.iter().filter(|death| !is_of_container(death)) {
        let subject = &death.subject;
        fates
            .entry((subject.kind, &subject.key))
            .or_default()
            .entry(&subject.uid)
            .or_default()
            .death
            .get_or_insert(death);
    }
    for (at, traffic) in &report.transcript {
        if let Traffic::Removal(request @ RemovalRequest { object, is_accepted: true, .. }) = traffic {
            let of_name = fates.entry((object.kind(), object.key())).or_default();
            of_name.entry(&object.meta().uid).or_default().request.get_or_insert((*at, request));
        }
    }
    fates
}

/// All that happened to the objects of this name, for a failure's message.
fn requests_for(report: &Report, key: &Key) -> String {
    let line = |(at, traffic): &(Time, Traffic)| match traffic {
        Traffic::Removal(RemovalRequest { object, verb, actor, is_accepted: true, .. })
            if object.key() == key =>
        {
            Some(format!("\n  {} {} {verb:?} by {actor}", at.millis(), object.meta().uid))
        }
        Traffic::Change(Change { before: Some(object), after: None }) if object.key() == key => {
            Some(format!("\n  {} {} is gone", at.millis(), object.meta().uid))
        }
        _ => None,
    };
    report.transcript.iter().filter_map(line).collect()
}

/// The true deaths of pods, those that have an account, those whose account has a cause and an actor, and the
/// accounts that are of no removal at all or repeat another.
type Counts = [usize; 4];

/// Fails with the first account that is confident and wrong.
fn judge(report: &Report, accounts: &[Record]) -> Result<Counts, String> {
    let (fates, mut explained, mut spurious) = (fates(report), Map::default(), 0);
    for Record { disruption: told, .. } in accounts.iter().filter(|record| record.occurrence.is_empty()) {
        let (subject, attribution) = (&told.subject, &told.attribution);
        let of_name = fates.get(&(subject.kind, &subject.key)).into_iter().flatten();
        let meant = of_name.filter(|(uid, _)| subject.uid.is_empty() || ***uid == subject.uid);
        let fate = meant.map(|(_, fate)| fate).min_by_key(|fate| fate.distance(told.at));
        let is_right = fate.is_some_and(|fate| fate.allows(attribution));
        // The simulator does not list the pods that fail by themselves.
        if attribution.cause == Cause::Failed && fate.is_none_or(|fate| fate.death.is_none()) {
            continue;
        }
        spurious += usize::from(fate.is_none());
        if !is_right && attribution.certainty <= Certainty::Observed {
            let Attribution { cause, actor, why, .. } = attribution;
            let account = format!(
                "{} {} at {}: {cause:?} by {actor} ({why})",
                subject.key,
                subject.uid,
                told.at.millis()
            );
            return Err(format!("{account}, but{}", requests_for(report, &subject.key)));
        }
        if let Some(death) = fate.and_then(|fate| fate.death).filter(|death| death.subject.kind == Kind::Pod)
        {
            spurious += usize::from(explained.contains_key(&death.subject.uid));
            *explained.entry(&death.subject.uid).or_insert(false) |= !attribution.is_unknown();
        }
    }
    let deaths = fates.values().flat_map(Map::values).filter_map(|fate| fate.death);
    let all = deaths.filter(|death| death.subject.kind == Kind::Pod).count();
    Ok([all, explained.len(), explained.values().filter(|is_known| **is_known).count(), spurious])
}

#[test]
fn no_confident_account_is_wrong_whatever_the_evidence() {
    let of_seed = |seed| {
        let run = Run::of(seed);
        let judged = |evidence: Evidence| {
            let counts = judge(&run.report, &run.accounts(evidence, seed));
            counts
                .map(|counts| (evidence.name, counts))
                .map_err(|wrong| format!("seed {seed}, {}: {wrong}", evidence.name))
        };
        MIXES.map(judged)
    };
    let outcomes: Vec<_> = seeds(SLICE).into_par_iter().chain(RARE_RACES).flat_map_iter(of_seed).collect();
    let wrong: Vec<&str> = outcomes.iter().filter_map(|own| Some(own.as_ref().err()?.as_str())).collect();
    assert!(wrong.is_empty(), "{} wrong:\n{}", wrong.len(), wrong.join("\n"));

    let mut totals: BTreeMap<&str, Counts> = BTreeMap::new();
    for (name, counts) in outcomes.into_iter().flatten() {
        totals.entry(name).or_default().iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    }
    for (name, [all, found, known, spurious]) in totals {
        let share = |count| 100.0 * count as f64 / all as f64;
        println!(
            "{name}: {all} deaths, {:.1}% not found, {:.1}% more unknown",
            share(all - found),
            share(found - known)
        );
        println!("  and {spurious} accounts too many");
        assert!(share(spurious) < 1.0 || seeds(SLICE).count() < SLICE as usize, "{name} invents deaths");
        let least = if name == ALL.name { 95.0 } else { 50.0 };
        assert!(share(known) > least || seeds(SLICE).count() < SLICE as usize, "{name} explains too little");
    }
}

#[test]
fn a_program_that_signs_with_anothers_name_is_caught() {
    let mut run = Run::of(1);
    for (_, trace) in &mut run.traces {
        if let Trace::Logged(LogEntry::Call(call)) = trace {
            call.caller.user = call.caller.user.replace("replicaset-controller", "job-controller");
        }
    }
    let wrong = judge(&run.report, &run.accounts(Evidence { has_audit: true, ..NONE }, 1));
    assert!(wrong.is_err_and(|wrong| wrong.contains("job-controller")));
}
