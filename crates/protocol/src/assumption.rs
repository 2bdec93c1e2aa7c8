//! What an answer takes for granted where its input is silent, or is not modelled.

use std::collections::BTreeSet;
use std::fmt;

use holdfast_model::text::many_of;
use serde::Serialize;

/// A guess or a gap that an answer rests on. Its output form is its message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Assumption {
    #[serde(skip)]
    pub topic: Topic,
    /// Each as `Kind/name`. Empty if it touches the whole cluster.
    #[serde(skip)]
    pub objects: BTreeSet<String>,
    pub message: String,
}

/// What an assumption is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    /// How the files were read or combined.
    Input,
    /// An object that is referred to, but is not in the input or could not be listed.
    MissingObject,
    /// A kind or a field that is in the input, but has no part in the answer.
    NotModelled,
    /// A setting that was inferred, overridden or left at its default.
    Setting,
    /// A setting that Kubernetes no longer has.
    DeadSetting,
    NodeGroup,
    /// What a node or a pod goes on doing from the state in which the input shows it.
    InitialState,
    /// What was wrong before the action that is judged.
    EarlierProblem,
    Storage,
    /// Where a simulated controller or kubelet is simpler than the real one.
    Controller,
    /// Which steps of a scenario are taken, and when.
    Scenario,
    /// What the ledger, the audit log or the cluster can no longer tell.
    Evidence,
}

impl Topic {
    pub fn assume(self, message: impl Into<String>) -> Assumption {
        Assumption { topic: self, objects: BTreeSet::new(), message: message.into() }
    }

    /// The message begins with the objects' names.
    pub fn assume_of(
        self,
        objects: impl IntoIterator<Item: ToString>,
        what: impl fmt::Display,
    ) -> Assumption {
        let objects: Vec<String> = objects.into_iter().map(|object| object.to_string()).collect();
        self.assume(format!("{}: {what}", many_of(&objects))).about(objects)
    }
}

impl Assumption {
    #[must_use]
    pub fn about(mut self, objects: impl IntoIterator<Item: ToString>) -> Self {
        self.objects.extend(objects.into_iter().map(|object| object.to_string()));
        self
    }
}

impl fmt::Display for Assumption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
