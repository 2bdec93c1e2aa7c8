//! Why a budget refuses an eviction, and goes on refusing it.

use std::sync::Arc;

use holdfast_model::text::{counted, some_of};
use holdfast_model::{Budget, BudgetRule, BudgetStatus, IntOrPercent, Key, Phase, Pod};

use crate::actors::budget::scale_of;
use crate::actors::pod_status::explain_status;
use crate::actors::{Cluster, Context};
use crate::api::EvictionRefusal;

/// A budget that stands in the way of a drain.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Blocker {
    pub budget: Key,
    /// The cause in a few words.
    pub gist: String,
    /// The cause in full, to follow the budget's name.
    pub cause: String,
    /// It would refuse even if every pod had a node and were Ready.
    pub is_inherent: bool,
}

/// `None` if the next try would pass.
pub(super) fn blocker(cluster: &Cluster, refusal: &EvictionRefusal) -> Option<Blocker> {
    let key = match refusal {
        EvictionRefusal::NotFound => return None,
        EvictionRefusal::SeveralBudgets(budgets) => {
            let (first, others) = budgets.split_first()?;
            let gist = format!("it shares a pod with {}", some_of(others.iter().map(|key| &key.name)));
            let cause =
                format!("shares a pod with another budget, and the Eviction API refuses such pods: {gist}");
            return Some(Blocker { budget: first.clone(), gist, cause, is_inherent: true });
        }
        EvictionRefusal::Budget(key) => key,
    };
    let budget = cluster.store().get::<Budget>(key)?;
    let (gist, cause) = match budget.status {
        BudgetStatus { allowed: 1.., .. } => return None,
        BudgetStatus { failure: Some(ref message), .. } => {
            ("its status says SyncFailed".to_owned(), format!("its status says SyncFailed: {message}"))
        }
        BudgetStatus { healthy, desired, .. } if healthy > desired => (
            "it cannot count its pods".to_owned(),
            "unless it gives minAvailable as a number, its pods need an owner that has replicas".to_owned(),
        ),
        BudgetStatus { healthy, desired, .. } => {
            let (gist, awaited) = why_none_to_spare(&cluster.cx, budget);
            let detail = awaited.and_then(|pod| explain_status(pod, cluster));
            let cause = format!("it needs {} and has {healthy}; {gist}", counted(desired, "healthy pod"));
            (gist, cause + &detail.map(|detail| format!(": {detail}")).unwrap_or_default())
        }
    };
    let is_inherent = budget.status.desired >= budget.status.expected;
    Some(Blocker { budget: key.clone(), gist, cause: format!("allows no disruption: {cause}"), is_inherent })
}

/// The cause in a few words, and the pod that the budget waits for.
pub(super) fn why_none_to_spare<'a>(cx: &'a Context, budget: &Budget) -> (String, Option<&'a Arc<Pod>>) {
    let mut pods = cx.api.store().pods_selected(budget.meta.namespace(), &budget.selector);
    pods.retain(|pod| !pod.is_finished());
    // A budget may pick among a workload's pods, as by a label for the primary.
    let is_whole = |pod: &&Arc<Pod>| {
        let owner = cx.api.store().owner_of(&pod.meta);
        owner.is_none_or(|owner| {
            cx.api.unfinished_pods_of(&owner.meta.uid).nth(owner.wanted().saturating_sub(1)).is_some()
        })
    };
    let is_picky =
        pods.first().is_some_and(is_whole) && pods.iter().all(|pod| pod.is_ready() && pod.is_active());
    let full_strength = if is_picky { pods.len() } else { scale_of(cx, &pods).unwrap_or(0).max(pods.len()) };
    if let Some(rule) = budget.rule
        && budget.status.desired >= full_strength
    {
        return (format!("{} leaves none to evict", describe(rule, full_strength)), None);
    }
    let unhealthy = pods.iter().filter(|pod| !pod.is_ready() || pod.is_terminating());
    // A replacement that cannot start says more than the pod that it replaces.
    match unhealthy.min_by_key(|pod| pod.status.phase != Phase::Pending) {
        Some(pod) => (format!("{} {}", pod.meta.name(), pod_problem(pod)), Some(*pod)),
        None => (format!("only {} of {} exist", pods.len(), counted(full_strength, "pod")), None),
    }
}

fn describe(rule: BudgetRule, pods: usize) -> String {
    let of = counted(pods, "pod");
    match rule {
        BudgetRule::MinAvailable(IntOrPercent::Count(count)) => format!("minAvailable {count} of {of}"),
        BudgetRule::MinAvailable(share @ IntOrPercent::Percent(percent)) => {
            format!("minAvailable {percent}% of {of} comes to {}, which", share.rounded_up(pods))
        }
        BudgetRule::MaxUnavailable(share) => format!("maxUnavailable {share}"),
    }
}

pub(super) fn pod_problem(pod: &Arc<Pod>) -> &'static str {
    match pod.status.phase {
        _ if pod.is_terminating() => "does not stop",
        Phase::Pending if pod.node.is_none() => "has nowhere to go",
        Phase::Pending => "cannot start",
        _ => "is not Ready",
    }
}
