//! What the autoscaler asks of the cloud.

use std::sync::Arc;

use holdfast_model::text::some_of;
use holdfast_model::{Name, Node};

use crate::RequestId;
use crate::cloud::Instance;

/// A request to the cloud. The driver sends it only once, and ensures that it takes effect within `REQUEST_TIMEOUT` or
/// never.
#[derive(Clone, Debug)]
pub struct CloudCall {
    pub id: RequestId,
    pub group: Name,
    pub action: CloudAction,
}

/// A change that the autoscaler asks the cloud to make to a node group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CloudAction {
    /// Raises the target to this. One that is as high already stays, and the reply is `Done`.
    Grow {
        to: usize,
    },
    /// Lowers the target, and so lets the cloud choose a victim. Only the stock policy does that.
    Shrink {
        to: usize,
    },
    /// Lowers the target to this, or to the number of instances in a fresh read if that is more. Unless scale-in
    /// protection covers the whole group, it is not sent while a launch is known to be under way.
    DecreaseTarget {
        to: usize,
    },
    /// Turns scale-in protection on or off for the instances that the group launches from now on.
    SetNewInstanceProtection {
        is_protected: bool,
    },
    /// Turns scale-in protection on or off for those of these instances that are in service.
    SetInstanceProtection {
        instances: Vec<Name>,
        is_protected: bool,
    },
    /// Terminates this instance and lowers the target by one. If the cloud says that it is leaving or
    /// gone, the reply is `AlreadyLeaving`. The node's note has the reason.
    Terminate {
        instance: Instance,
        node: Option<Arc<Node>>,
    },
    SuspendRebalancing,
    KeepHookAlive {
        hook: Name,
        instance: Instance,
    },
    CompleteHook {
        hook: Name,
        instance: Instance,
    },
}

/// The outcome of a `CloudCall`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CloudReply {
    Done,
    /// No termination was sent, because the instance was leaving or gone.
    AlreadyLeaving,
    /// Nothing was done, and the same call may succeed soon: the cloud is throttling, or was not reached.
    Busy(Name),
    /// Nothing was done, for this reason.
    Refused(Name),
    /// It may have taken effect, or may yet.
    Unknown(Name),
}

impl CloudAction {
    pub fn verb(&self) -> String {
        match self {
            Self::Grow { to } => format!("raise the target to {to}"),
            Self::Shrink { to } | Self::DecreaseTarget { to } => format!("lower the target to {to}"),
            Self::SetNewInstanceProtection { is_protected } => protection("new instances", *is_protected),
            Self::SetInstanceProtection { instances, is_protected } => {
                protection(&some_of(instances), *is_protected)
            }
            Self::Terminate { instance, .. } => format!("terminate {}", instance.id()),
            Self::SuspendRebalancing => "suspend zone rebalancing".to_owned(),
            Self::KeepHookAlive { hook, instance } => format!("keep hook {hook} of {} alive", instance.id()),
            Self::CompleteHook { hook, instance } => format!("complete hook {hook} of {}", instance.id()),
        }
    }
}

fn protection(instances: &str, is_protected: bool) -> String {
    format!("{} {instances} from scale-in", if is_protected { "protect" } else { "stop protecting" })
}

impl CloudReply {
    pub fn problem(&self) -> Option<&Name> {
        match self {
            Self::Done | Self::AlreadyLeaving => None,
            Self::Busy(why) | Self::Refused(why) | Self::Unknown(why) => Some(why),
        }
    }
}
