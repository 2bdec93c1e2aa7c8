//! Who or what ended a pod, a node, or a container that ran out of memory.

use holdfast_model::autoscaler::{NodeNote, RemovalPurpose};
use holdfast_model::text::some_of;
use holdfast_model::{Key, Kind, Name, Object, Store, Time, Uid, named};

use serde::{Deserialize, Serialize};

use crate::behaviour::actors::ActorNames;

/// The actor name of holdfast's cluster autoscaler.
pub const AUTOSCALER: &str = ActorNames::HOLDFAST.autoscaler;
pub const STOCK_AUTOSCALER: &str = ActorNames::STOCK.autoscaler;

/// What comes before each doubt in an account.
pub(crate) const BUT: &str = "; but ";

named! {
    /// The class of a disruption's cause. Users' scripts depend on these names.
    Cause {
        Preemption = "preemption",
        Taint = "taint",
        Resize = "resize",
        ScaleDown = "scale-down",
        Eviction = "eviction",
        Owner = "owner",
        Deleted = "deleted",
        Oom = "oom",
        NodePressure = "node-pressure",
        NodeLost = "node-lost",
        ZoneRebalance = "zone-rebalance",
        Cloud = "cloud",
        /// Nobody ended it: its containers failed, its deadline passed or its kubelet rejected it.
        Failed = "failed",
        Unknown = "unknown",
    }
}

named! {
    /// How well an attribution is supported, from most to least certain.
    Certainty {
        /// One of our loops did it.
        Decided = "decided",
        /// The actor recorded that it did it.
        Observed = "observed",
        /// It is deduced from indirect evidence.
        Inferred = "inferred",
        Unknown = "unknown",
    }
}

/// One event in the chain that led to a disruption, or would lead to one. Its JSON is part of a LedgerQuery.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CausalStep {
    pub at: Option<Time>,
    pub what: String,
}

impl CausalStep {
    pub fn new(at: impl Into<Option<Time>>, what: impl Into<String>) -> Self {
        Self { at: at.into(), what: what.into() }
    }
}

/// Who ended a pod or a node, why, and how certain that is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attribution {
    pub cause: Cause,
    pub certainty: Certainty,
    pub actor: Name,
    pub why: String,
    /// What came before, oldest first.
    pub chain: Vec<CausalStep>,
}

impl Attribution {
    /// Why the node goes, if that is the autoscaler's decision.
    pub fn of_scale_down(note: &NodeNote, node: &str) -> Option<Self> {
        let removal = note.removal.as_ref().filter(|removal| removal.purpose != RemovalPurpose::Cloud)?;
        let unneeded =
            note.unneeded_since.map(|since| CausalStep::new(since, format!("{node} becomes unneeded")));
        let tainted = CausalStep::new(removal.began, format!("{node} is tainted for removal"));
        let attribution = Self::new(Cause::ScaleDown, Certainty::Decided, AUTOSCALER, &note.why);
        Some(attribution.after(unneeded).after([tainted]))
    }

    /// The actor where nothing names one.
    pub const NOBODY_KNOWN: &str = "unknown";

    /// Makes it `inferred` at most, and says why.
    pub fn doubt(&mut self, because: &str) {
        self.certainty = self.certainty.max(Certainty::Inferred);
        self.why += &format!("{BUT}{because}");
    }

    /// Takes back the words of a doubt that other evidence has lifted.
    pub fn withdraw(&mut self, because: &str) {
        self.why = self.why.replace(&format!("{BUT}{because}"), "");
    }

    /// Whether the cause or the actor is not known.
    pub fn is_unknown(&self) -> bool {
        self.cause == Cause::Unknown || self.actor == Self::NOBODY_KNOWN
    }

    /// For containers that the kubelet has restarted to give them another size.
    pub fn restart(containers: &[Name]) -> Self {
        let containers = some_of(containers.iter().map(|name| format!("container {name}")));
        let why = format!("a resize in place restarted {containers}, as resizePolicy asks");
        Self::observed(Cause::Resize, "kubelet", why)
    }

    /// Adds what the autoscaler that wanted a restart has said of it.
    #[must_use]
    pub fn requested_by(self, certainty: Certainty, actor: &str, note: &str) -> Self {
        Self::new(self.cause, certainty, actor, format!("{}: {note}", self.why))
    }

    pub fn new(cause: Cause, certainty: Certainty, actor: &str, why: impl Into<String>) -> Self {
        Self { cause, certainty, actor: actor.into(), why: why.into(), chain: Vec::new() }
    }

    pub fn observed(cause: Cause, actor: &str, why: impl Into<String>) -> Self {
        Self::new(cause, Certainty::Observed, actor, why)
    }

    pub fn inferred(cause: Cause, actor: &str, why: impl Into<String>) -> Self {
        Self::new(cause, Certainty::Inferred, actor, why)
    }

    #[must_use]
    pub fn after(mut self, steps: impl IntoIterator<Item = CausalStep>) -> Self {
        self.chain.extend(steps);
        self
    }
}

/// A disrupted pod or node, with the names by which a query can select it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    pub kind: Kind,
    pub key: Key,
    pub uid: Uid,
    /// Each as `Kind/name`, nearest first.
    pub owners: Vec<String>,
    /// The pod's node or, for a node, its own name.
    pub node: Option<Name>,
    pub zone: Option<Name>,
}

impl Subject {
    pub fn of(store: &Store, object: &Object) -> Self {
        let meta = object.meta();
        let (name, node) = match object {
            Object::Pod(pod) => (pod.node.as_ref(), pod.node.as_ref().and_then(|name| store.named(name))),
            Object::Node(node) => (Some(meta.name()), Some(node)),
            _ => (None, None),
        };
        Self {
            kind: object.kind(),
            key: meta.key.clone(),
            uid: meta.uid.clone(),
            owners: store.owner_chain(meta),
            node: name.cloned(),
            zone: node.and_then(|node| node.zone()).cloned(),
        }
    }
}

/// The end of a pod, a container or a node, with its attribution.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disruption {
    /// When the termination began or, if that was not seen, when it was noticed.
    pub at: Time,
    pub subject: Subject,
    pub attribution: Attribution,
}
