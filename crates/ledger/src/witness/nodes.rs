//! Why a node was removed.

use holdfast_model::{Account, Aspect, Cause, Certainty, Kind, Link, Node, last_heartbeat, outage_chain};

use super::case::{Case, Ending};
use super::evidence::Evidence;
use crate::Notice;

const SCALING_DOWN: &str = "ToBeDeletedByClusterAutoscaler";
/// The taints with which other programs announce that they are removing a node.
const REMOVERS: [(&str, &str); 3] = [
    (SCALING_DOWN, "the cluster autoscaler"),
    ("karpenter.sh/disrupted", "Karpenter"),
    ("node.cloudprovider.kubernetes.io/shutdown", "the cloud controller"),
];

pub(super) fn vanished() -> Account {
    let why = "it went while holdfast was not watching, and left no evidence of how";
    Account::new(Cause::Unknown, Certainty::Unknown, Account::NOBODY_KNOWN, why)
}

pub(super) fn account(case: &Case, node: &Node, evidence: &Evidence) -> Account {
    let account = if node.taints.iter().any(|taint| taint.key == SCALING_DOWN) {
        Account::inferred(
            Cause::ScaleDown,
            "cluster-autoscaler",
            "the cluster autoscaler had tainted it for removal",
        )
    } else if case.ending == Ending::Vanished {
        vanished()
    } else {
        Account::observed(
            Cause::Deleted,
            Account::NOBODY_KNOWN,
            "its Node object was deleted; only the audit log sees by whom",
        )
    };
    account.after(history(node, evidence))
}

/// The state that a node was last in.
pub(super) fn history(node: &Node, evidence: &Evidence) -> Vec<Link> {
    let outage = node.condition(Aspect::Ready).filter(|_| !node.is_ready()).map(|ready| {
        outage_chain(node.meta.name(), ready, last_heartbeat(&evidence.store, node), evidence.grace)
    });
    signs_of_removal(node).chain(outage.into_iter().flatten()).collect()
}

pub(super) fn signs_of_removal(node: &Node) -> impl Iterator<Item = Link> {
    let name = node.meta.name();
    let cordon = (node.unschedulable == Some(true)).then(|| Link::new(None, format!("{name} is cordoned")));
    let announcements = node.taints.iter().filter_map(move |taint| {
        let (_, remover) = REMOVERS.iter().find(|(key, _)| taint.key == *key)?;
        Some(Link::new(taint.added, format!("{remover} taints {name} with {}", taint.key)))
    });
    cordon.into_iter().chain(announcements)
}

pub(super) fn with_notices(account: Account, case: &Case, evidence: &Evidence) -> Account {
    let mut notices = evidence.notices(Kind::Node.name(), case.object.key(), Notice::INSTANCE_GONE);
    let Some(notice) = notices.find(|notice| case.coincides_with(notice.at)) else { return account };
    let link = Link::new(notice.at, &notice.message);
    // After a scale-down too, it is the cloud controller that removes the object.
    if account.cause == Cause::ScaleDown {
        return account.after([link]);
    }
    let why = "its machine no longer existed, so the cloud controller deleted it";
    Account::observed(Cause::Cloud, "cloud-node-lifecycle-controller", why).after(account.chain).after([link])
}
