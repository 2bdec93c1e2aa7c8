//! Where the gate differs between policies.

use super::switches::switches;

switches! {
    /// The switches of the gate.
    GateBehaviour {
        /// The pause and `preemption-breaks-budgets` can hold a termination.
        reviews_terminations: bool { holdfast: true, stock: false },
        /// Disruptions are recorded in the `DisruptionLimit`, and those that can wait are refused while it is spent.
        enforces_limit: bool { holdfast: true, stock: false },
        /// No victim of a preemption is deleted while a resize is in flight.
        holds_victims_during_resizes: bool { holdfast: true, stock: false },
        /// How much a PodDisruptionBudget is taken to allow.
        budget_counting: BudgetCounting { holdfast: BudgetCounting::Live, stock: BudgetCounting::Status },
    }
}

/// Where the allowance of a PodDisruptionBudget comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BudgetCounting {
    /// Its status, capped by a count of the healthy pods in view.
    Live,
    /// Its status alone, as kube-scheduler reads it. That lags behind recent terminations.
    Status,
}
