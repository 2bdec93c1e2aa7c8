//! A NodePool's budgets: how many of its nodes may be disrupted at once.

use std::time::Duration;

use crate::{IntOrPercent, Schedule, Time, named};

named! {
    /// Why a node is disrupted, where that could wait.
    DisruptionReason {
        Empty = "Empty",
        Drifted = "Drifted",
        Underutilized = "Underutilized",
    }
}

/// An entry of `spec.disruption.budgets`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeBudget {
    pub nodes: IntOrPercent,
    /// Empty for all.
    pub reasons: Vec<DisruptionReason>,
    /// It holds for this long after each time of the schedule. `None` for always.
    pub window: Option<(Schedule, Duration)>,
}

impl Default for NodeBudget {
    fn default() -> Self {
        Self { nodes: IntOrPercent::Percent(10), reasons: Vec::new(), window: None }
    }
}

impl NodeBudget {
    /// `None` if it has no say now. One with a schedule that is not understood allows nothing.
    pub fn allows(&self, now: Time, reason: DisruptionReason, nodes: usize) -> Option<usize> {
        let allowed = Some(self.nodes.rounded_up(nodes));
        match self.opens(now) {
            _ if !self.reasons.is_empty() && !self.reasons.contains(&reason) => None,
            None if self.window.is_some() => Some(0),
            opens => allowed.filter(|_| opens <= Some(now)),
        }
    }

    /// When it next begins or ceases to hold.
    pub fn next_change(&self, now: Time) -> Option<Time> {
        let (opens, (_, duration)) = (self.opens(now)?, self.window.as_ref()?);
        Some(if opens <= now { opens + *duration } else { opens })
    }

    /// The start of the first window that has not closed.
    fn opens(&self, now: Time) -> Option<Time> {
        let (schedule, duration) = self.window.as_ref()?;
        schedule.after(now - *duration)
    }
}
