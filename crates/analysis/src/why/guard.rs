//! What a node's guard says of it, by the condition and the taint that it has left there.

use holdfast_model::{Name, Node, Object, Phase, Store, Time, well_known};

/// The node guard's condition and taint on a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GuardStatus {
    /// The condition's reason and message. `None` if there is only the taint.
    pub diagnosis: Option<(Name, Name)>,
    pub since: Option<Time>,
    pub is_tainted: bool,
    pub why: String,
}

impl GuardStatus {
    /// A Pending pod gets its node's status. Other pods get none.
    pub(super) fn of(store: &Store, object: &Object) -> Option<Self> {
        match object {
            Object::Node(node) => Self::of_node(node, "it"),
            Object::Pod(pod) if pod.status.phase == Phase::Pending => {
                let node = store.node_of(pod)?;
                Self::of_node(node, &format!("its node {}", node.meta.name()))
            }
            _ => None,
        }
    }

    fn of_node(node: &Node, subject: &str) -> Option<Self> {
        let (condition, taint) = (node.slow_starts.as_ref(), well_known::SLOW_STARTS_TAINT);
        let is_tainted = node.has_taint(taint);
        let marked = format!("the node guard has marked {subject} as sick");
        let why = match (condition, is_tainted) {
            (Some(_), true) => format!("{marked}, and the taint {taint} keeps new pods away"),
            (Some(_), false) => format!("{marked}, but there is no taint to keep new pods away"),
            (None, true) => {
                format!("{subject} has the node guard's taint {taint}, and no condition that says why")
            }
            (None, false) => return None,
        };
        let diagnosis = condition.map(|found| (found.detail.reason.clone(), found.detail.message.clone()));
        Some(Self { diagnosis, since: condition.and_then(|found| found.since), is_tainted, why })
    }
}
