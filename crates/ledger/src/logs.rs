//! Keeps what can explain a death out of any amount of Events and audit logs.

use holdfast_model::{Key, Kind, Map, Name, Set, Time, Uid};
use holdfast_protocol::cloud::NodeGroup;
use holdfast_protocol::evidence::{Call, LogEntry, ObservedEvent};

use crate::programs::Announced;

/// The reasons that attribution reads, beside those in the table of programs.
const EXPLAINING: &[&str] = &[
    ObservedEvent::PREEMPTED,
    ObservedEvent::TAINT_EVICTION,
    ObservedEvent::OWNER_DELETED,
    ObservedEvent::SCALED,
    ObservedEvent::RESCALED,
    ObservedEvent::DEACTIVATED,
    ObservedEvent::ROLLOUT_ABORTED,
    ObservedEvent::INSTANCE_GONE,
    ObservedEvent::RESIZE_EVICTION,
    ObservedEvent::RESIZE_IN_PLACE,
    ObservedEvent::SCALE_DOWN,
    ObservedEvent::CLOUD_DRAIN,
    ObservedEvent::EVICTION_REQUESTED,
    ObservedEvent::NODE_REMOVED,
    ObservedEvent::NODE_NOT_READY,
    ObservedEvent::CORDONED,
    ObservedEvent::UNCORDONED,
    ObservedEvent::JOB_DEADLINE,
    ObservedEvent::JOB_BACKOFF_LIMIT,
    ObservedEvent::JOB_SUSPENDED,
];
/// These tell of a pod that is gone what a watch would have shown.
const RETROSPECTIVE: &[&str] = &[
    ObservedEvent::SCHEDULED,
    ObservedEvent::OWNER_CREATED,
    ObservedEvent::KILLING,
    ObservedEvent::SANDBOX_CHANGED,
    ObservedEvent::SCALE_DOWN_FAILED,
    ObservedEvent::JOB_COMPLETED,
];
/// Karpenter says in these why it leaves a node alone.
pub const KEEPING_A_NODE: [&str; 2] = ["DisruptionBlocked", "Unconsolidatable"];
/// These recur for as long as something is wrong with a pod or a node, so only the last of each is kept.
const COMPLAINTS: &[&str] = &[
    "Unhealthy",
    "BackOff",
    "Failed",
    KEEPING_A_NODE[0],
    KEEPING_A_NODE[1],
    ObservedEvent::FAILED_DRAINING,
    "TerminationGracePeriodExpiring",
];
/// Most Events have one of these reasons, and explain nothing.
const ROUTINE: [&str; 6] = ["Pulling", "Pulled", "Created", "Started", "FailedScheduling", "Nominated"];

/// A field selector that spares the API server from sending most of the Events that `Logs` would drop.
pub fn event_selector(is_for_watch: bool) -> String {
    let unwatched = RETROSPECTIVE.iter().chain(COMPLAINTS).filter(|_| is_for_watch);
    ROUTINE.iter().chain(unwatched).map(|reason| format!("reason!={reason}")).collect::<Vec<_>>().join(",")
}

/// Whether a witness that sees the objects change has any use for it.
pub fn explains_deaths(event: &ObservedEvent) -> bool {
    EXPLAINING.contains(&event.reason.as_str()) || Announced::in_event(event).is_some()
}

/// Whether the kubelet stopped a container in order to start it again.
pub fn is_restart(event: &ObservedEvent) -> bool {
    event.reason == ObservedEvent::KILLING && !event.message.starts_with("Stopping container")
}

/// The times of the first and the last record of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Coverage {
    pub from: Time,
    pub to: Time,
}

impl Coverage {
    fn extend(known: &mut Option<Self>, at: Time) {
        let Self { from, to } = known.unwrap_or(Self { from: at, to: at });
        *known = Some(Self { from: from.min(at), to: to.max(at) });
    }
}

/// Events and audited calls, in any order and with any repeats.
#[derive(Default)]
pub struct Logs {
    events: Map<(Key, Uid, Name, Time, String), ObservedEvent>,
    complaints: Map<(Name, Key), Vec<ObservedEvent>>,
    pub(crate) calls: Vec<Call>,
    seen_calls: Set<(Key, Time, String)>,
    /// By name, the groups with their terminations, oldest first.
    pub(crate) groups: Map<Name, NodeGroup>,
    pub activities_cover: Option<Coverage>,
    pub events_cover: Option<Coverage>,
    pub audit_covers: Option<Coverage>,
}

impl Logs {
    pub fn add(&mut self, entry: LogEntry) {
        match entry {
            LogEntry::Event(event) => self.add_event(event),
            LogEntry::OtherRequest(at) => Coverage::extend(&mut self.audit_covers, at),
            LogEntry::Termination(name, termination) => {
                Coverage::extend(&mut self.activities_cover, termination.at);
                let group = self
                    .groups
                    .entry(name.clone())
                    .or_insert_with(|| NodeGroup { name, ..NodeGroup::default() });
                let place =
                    group.departures.binary_search_by_key(&(termination.at, &termination.instance), |own| {
                        (own.at, &own.instance)
                    });
                if let Err(place) = place {
                    group.departures.insert(place, termination);
                }
            }
            LogEntry::Call(call) => {
                Coverage::extend(&mut self.audit_covers, call.from);
                if self.seen_calls.insert((call.key.clone(), call.from, call.caller.user.clone())) {
                    self.calls.push(call);
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.end().is_none()
    }

    /// The time of the newest record.
    pub fn end(&self) -> Option<Time> {
        [self.events_cover, self.audit_covers, self.activities_cover]
            .into_iter()
            .flatten()
            .map(|coverage| coverage.to)
            .max()
    }

    /// The last Event of each reason that tells of trouble with the object of this name.
    pub fn complaints(&self, kind: Kind, key: &Key) -> &[ObservedEvent] {
        self.complaints.get(&(kind.name().into(), key.clone())).map_or(&[], Vec::as_slice)
    }

    pub fn all_complaints(&self) -> impl Iterator<Item = &ObservedEvent> {
        self.complaints.values().flatten()
    }

    /// Oldest first.
    pub(crate) fn events(&self) -> Vec<&ObservedEvent> {
        let mut events: Vec<_> = self.events.values().collect();
        events.sort_by_key(|event| event.at);
        events
    }

    fn add_event(&mut self, event: ObservedEvent) {
        Coverage::extend(&mut self.events_cover, event.at);
        if COMPLAINTS.contains(&event.reason.as_str()) || is_restart(&event) {
            return self.add_complaint(event);
        }
        if !explains_deaths(&event) && !RETROSPECTIVE.contains(&event.reason.as_str()) {
            return;
        }
        if [ObservedEvent::JOB_DEADLINE, ObservedEvent::JOB_BACKOFF_LIMIT].contains(&event.reason.as_str()) {
            self.add_complaint(event.clone());
        }
        // A repeat may be about another pod of the same name, another scaling, or a pod that was already terminating.
        let first = event.first.filter(|_| event.reason != ObservedEvent::KILLING);
        for event in first.map(|at| ObservedEvent { at, ..event.clone() }).into_iter().chain([event]) {
            let ObservedEvent { key, uid, reason, at, message, .. } = event.clone();
            self.events.insert((key, uid, reason, at, message), event);
        }
    }

    fn add_complaint(&mut self, event: ObservedEvent) {
        let known = self.complaints.entry((event.kind.clone(), event.key.clone())).or_default();
        // The first word tells a liveness probe from a readiness probe, and a pull from its outcome.
        let topic = |event: &ObservedEvent| match event.is_about(Kind::Pod) {
            true => (event.reason.clone(), event.message.split(' ').next().map(Name::from)),
            false => (event.reason.clone(), None),
        };
        match known.iter_mut().find(|other| topic(other) == topic(&event)) {
            Some(other) if event.reason == ObservedEvent::FAILED_DRAINING && other.uid == event.uid => {
                // Each of a drain's messages is an Event of its own, and the first tells when it began.
                let first = Some(other.began().min(event.began()));
                *other = ObservedEvent { first, ..std::cmp::max_by_key(other.clone(), event, |own| own.at) };
            }
            Some(other) if other.at <= event.at => *other = event,
            Some(_) => {}
            None => known.push(event),
        }
    }
}
