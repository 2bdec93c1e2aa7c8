//! The result of reading the input files.

use std::fmt;

use holdfast_model::{Key, Kind, Map, Name, Object, Time};
use holdfast_protocol::{Assumption, Topic};

use crate::{GroupSpec, Located, Origin, Program, Scenario};

/// Everything that was read or inferred from the input files.
#[derive(Clone, Debug, Default)]
pub struct Input {
    /// The cluster at time 0, in the order read.
    pub objects: Vec<Located<Object>>,
    /// The cloud at time 0, in the order read.
    pub node_groups: Vec<GroupSpec>,
    /// Where each `NodeGroup` is defined in the input.
    pub group_origins: Map<Name, Origin>,
    pub scenario: Option<Scenario>,
    /// The programs with settings that the cluster runs.
    pub programs: Vec<Program>,
    /// The settings inferred from those programs' flags and from pods' tolerations. The scenario overrides them.
    pub settings: Vec<Located<FoundSetting>>,
    /// The cluster autoscaler's `--namespace`, where its ConfigMaps are.
    pub autoscaler_namespace: Option<Name>,
    /// The kinds that whatever made the input could not list.
    pub forbidden: Vec<Kind>,
    /// The kinds that were skipped, other projects' as `Kind.group`.
    pub skipped_kinds: Vec<String>,
    /// Some of it is a snapshot, which would have the autoscaler's status if there were one.
    pub(crate) has_snapshot: bool,
    /// Its cloud runs the autoscaler outside the cluster, and nothing tells whether that is on.
    pub may_hide_autoscaler: bool,
    /// The inferred groups that are autoscaled within bounds that the input does not tell.
    pub unbounded_groups: Vec<Name>,
    /// The inferred groups that are taken to have AZRebalance on. No object of a cluster shows that.
    pub presumed_rebalancing: Vec<Name>,
    /// The newest creation or status time.
    pub newest_time: Option<Time>,
    /// What was guessed, and what is not modelled.
    pub assumptions: Vec<Assumption>,
}

impl Input {
    pub(crate) fn assume(&mut self, topic: Topic, message: impl Into<String>) {
        self.assumptions.push(topic.assume(message.into()));
    }

    pub(crate) fn assume_of(&mut self, topic: Topic, subject: impl fmt::Display, message: &str) {
        self.assumptions.push(topic.assume_of([subject], message));
    }
    /// Whether Karpenter has launched a node of the input, or has a NodePool in it.
    pub fn has_karpenter(&self) -> bool {
        let is_karpenters = |object: &Located<Object>| {
            let has_label =
                || object.value.meta().labels.iter().any(|(key, _)| key.starts_with("karpenter.sh/"));
            object.value.kind() == Kind::NodePool || (object.value.kind() == Kind::Node && has_label())
        };
        self.skipped_kinds.iter().any(|kind| kind.ends_with(".karpenter.sh"))
            || self.objects.iter().any(is_karpenters)
    }

    pub fn has_node_pool(&self, name: &str) -> bool {
        let mut objects = self.objects.iter().map(|object| &object.value);
        objects.any(|object| object.kind() == Kind::NodePool && object.meta().name() == name)
    }

    pub(crate) fn runs(&self, program: Program) -> bool {
        self.programs.contains(&program)
    }
}

/// A setting that was inferred from the cluster. `Settings::set` accepts it, though it may have no effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FoundSetting {
    pub name: Name,
    pub value: Name,
    pub basis: Basis,
    /// The object from which it was inferred.
    pub kind: Kind,
    pub key: Key,
}

/// The evidence from which a setting was inferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    CommandLine,
    /// A toleration that the API server added to a pod.
    Toleration,
    /// A toleration in the API server's form, on a pod whose template is not in the input.
    LikelyToleration,
}

impl fmt::Display for FoundSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, value, kind, key, .. } = self;
        let object = &key.name;
        write!(f, "{name}={value}, from ")?;
        match self.basis {
            Basis::CommandLine => write!(f, "the command line of {kind}/{object}"),
            Basis::Toleration => write!(f, "a toleration that {kind}/{object} has and its template lacks"),
            Basis::LikelyToleration => {
                write!(f, "a toleration of {kind}/{object} that looks like the API server's")
            }
        }
    }
}
