//! The programs that end pods and nodes, and the traces that each leaves. The traces are taken from its source or,
//! for a cloud's own, from that cloud's manual.

pub use holdfast_model::karpenter::KARPENTER;
use holdfast_model::{Kind, Taint};
use holdfast_protocol::behaviour::actors::ActorNames;
use holdfast_protocol::evidence::{Call, Caller, ObservedEvent};
use holdfast_protocol::{Attribution, Cause, Certainty};

use self::Proof::{Context, Intent, Outcome};

/// A program, and how to know it. In a pattern, `*` stands for any text.
pub(crate) struct Program {
    /// The actor of the deaths that it causes.
    pub(crate) name: &'static str,
    /// The component that its Events name.
    reporters: &'static [&'static str],
    /// Patterns of its user in an audit log.
    users: &'static [&'static str],
    /// Patterns of its user agent, which tells programs that share their credentials apart.
    agents: &'static [&'static str],
    /// The taints with which it announces a drain, each with the cause of the evictions that follow.
    taints: &'static [(&'static str, Cause)],
    announcements: &'static [Announcement],
    /// What its eviction of a pod comes to, where nothing says more.
    pub(crate) evicts_for: Cause,
    /// The same for its delete of a pod.
    pub(crate) deletes_for: Cause,
    /// The same for its delete of a node.
    pub(crate) removes_nodes_for: Cause,
    /// It also removes pods that have already ended in another way.
    pub(crate) clears_away: bool,
}

/// An Event in which a program tells what it does to a pod or a node.
pub(crate) struct Announcement {
    about: Kind,
    reason: &'static str,
    message: &'static str,
    pub(crate) proof: Proof,
    pub(crate) cause: Cause,
    /// Empty where the program does not say why, or says it in the Event's own words.
    pub(crate) why: &'static str,
    /// Another Event of the program may say what is behind it.
    pub(crate) is_vague: bool,
}

/// What an Event shows of the object that it is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Proof {
    /// Its termination has begun.
    Outcome,
    /// The program is about to end it, which can fail.
    Intent,
    /// It explains an end, and is no sign of one.
    Context,
}

const fn on_pod(reason: &'static str, message: &'static str, proof: Proof, cause: Cause) -> Announcement {
    Announcement { about: Kind::Pod, reason, message, proof, cause, why: "", is_vague: false }
}

const fn on_node(reason: &'static str, message: &'static str, proof: Proof, cause: Cause) -> Announcement {
    Announcement { about: Kind::Node, ..on_pod(reason, message, proof, cause) }
}

impl Announcement {
    const fn because(self, why: &'static str) -> Self {
        Self { why, ..self }
    }

    const fn vague(self) -> Self {
        Self { is_vague: true, ..self }
    }
}

const fn program(name: &'static str) -> Program {
    Program {
        name,
        reporters: &[],
        users: &[],
        agents: &[],
        taints: &[],
        announcements: &[],
        evicts_for: Cause::Eviction,
        deletes_for: Cause::Deleted,
        removes_nodes_for: Cause::Deleted,
        clears_away: false,
    }
}

/// A controller of kube-controller-manager, which has a service account of its own or else shares the manager's user.
macro_rules! controller {
    ($name:expr, $client:literal, $deletes_for:ident $(, $field:ident: $value:expr)*) => {
        Program {
            users: &[concat!("system:serviceaccount:kube-system:", $client)],
            agents: &[concat!("kube-*/", $client)],
            deletes_for: Cause::$deletes_for,
            $($field: $value,)*
            ..program($name)
        }
    };
}

pub(crate) const HOLDFAST: &str = "holdfast";
pub(crate) const KUBELET: &str = "kubelet";
pub(crate) const GARBAGE_COLLECTOR: &str = "garbage-collector";
pub(crate) const POD_COLLECTOR: &str = "pod-garbage-collector";
pub(crate) const CLOUD_CONTROLLER: &str = "cloud-node-lifecycle-controller";

const UNDERUTILIZED: &str = "Karpenter consolidated the node, as it was Underutilized";
const EMPTY: &str = "Karpenter consolidated the node, as it was Empty";
const DRIFTED: &str = "Karpenter replaced the node, as it had Drifted from its NodePool or NodeClass";
const EXPIRED: &str = "Karpenter replaced the node, as it had expired";
const SPOT: &str = "the cloud was taking the node back (a Spot interruption)";
const STOPPING: &str = "the cloud was stopping or terminating the node's machine";
const UNHEALTHY: &str = "the cloud had found the node's machine unhealthy, or had scheduled its maintenance";

/// The first row that fits counts.
const OF_KARPENTER: &[Announcement] = &[
    on_pod("Evicted", "*: Underutilized", Outcome, Cause::ScaleDown).because(UNDERUTILIZED),
    on_pod("Evicted", "*: Empty", Outcome, Cause::ScaleDown).because(EMPTY),
    on_pod("Evicted", "*: Drifted", Outcome, Cause::Eviction).because(DRIFTED),
    on_pod("Evicted", "*: Forceful Termination", Outcome, Cause::Eviction).because(
        "Karpenter drained the node for a Forceful Termination: it had expired, was interrupted or repaired, or \
         someone had deleted it",
    ).vague(),
    on_pod("Evicted", "*", Outcome, Cause::Eviction).because("Karpenter drained the node").vague(),
    on_pod("Disrupted", "*", Intent, Cause::Deleted)
        .because("Karpenter deleted it despite any budget, as the node's terminationGracePeriod was running out"),
    on_node("D*Terminating", "*: Underutilized*", Outcome, Cause::ScaleDown).because(UNDERUTILIZED),
    on_node("D*Terminating", "*: Consolidation*", Outcome, Cause::ScaleDown).because("Karpenter consolidated the node"),
    on_node("D*Terminating", "*: Empt*", Outcome, Cause::ScaleDown).because(EMPTY),
    on_node("D*Terminating", "*: Drift*", Outcome, Cause::Eviction).because(DRIFTED),
    on_node("D*Terminating", "*: Expiration*", Outcome, Cause::Eviction).because(EXPIRED),
    on_node("SpotInterrupted", "*", Outcome, Cause::Cloud).because(SPOT),
    on_node("CapacityReservationInstanceInterrupted", "*", Outcome, Cause::Cloud)
        .because("the cloud was taking back the node's reserved capacity"),
    on_node("InstanceStopping", "*", Outcome, Cause::Cloud).because(STOPPING).vague(),
    on_node("InstanceTerminating", "Instance is*", Outcome, Cause::Cloud).because(STOPPING).vague(),
    on_node("InstanceUnhealthy", "*", Outcome, Cause::Cloud).because(UNHEALTHY),
];

const OF_KUBELET: &[Announcement] = &[
    on_pod("Evicted", "*", Outcome, Cause::NodePressure),
    on_pod("Preempting", "*", Outcome, Cause::Preemption),
    on_pod("DeadlineExceeded", "*", Outcome, Cause::Failed),
    on_pod("OutOf*", "*", Outcome, Cause::Failed),
];

/// Since 0.25 the reason is the name of the strategy.
const OF_DESCHEDULER: &[Announcement] = &[
    on_pod("Descheduled", "*", Outcome, Cause::Eviction),
    on_pod("*", "pod evict*descheduler", Outcome, Cause::Eviction),
];

const OF_TERMINATION_HANDLER: &[Announcement] = &[
    // It tells every pod of the node, also those that a drain leaves alone.
    on_pod("PodEviction", "*", Context, Cause::Eviction)
        .because("the node termination handler drained the node")
        .vague(),
    on_node("*", "Spot I*", Context, Cause::Cloud).because(SPOT),
    on_node("*", "ASG Lifecycle Termination*", Context, Cause::Cloud).because(STOPPING),
    on_node("*", "EC2 State Change*", Context, Cause::Cloud).because(STOPPING),
    on_node("*", "AWS Health*", Context, Cause::Cloud).because(UNHEALTHY),
    on_node("ScheduledEvent", "*", Context, Cause::Cloud).because(UNHEALTHY),
];

const PROGRAMS: &[Program] = &[
    Program {
        reporters: &[KARPENTER],
        users: &["system:serviceaccount:*karpenter"],
        agents: &["karpenter/*"],
        taints: &[("karpenter.sh/disrupted", Cause::Eviction), ("karpenter.sh/disruption", Cause::Eviction)],
        announcements: OF_KARPENTER,
        ..program(KARPENTER)
    },
    Program {
        reporters: &["sigs.k8s.io.descheduler"],
        users: &["system:serviceaccount:*descheduler", "system:serviceaccount:*descheduler-sa"],
        agents: &["descheduler/*"],
        announcements: OF_DESCHEDULER,
        ..program("descheduler")
    },
    Program {
        users: &["system:cluster-autoscaler", "system:serviceaccount:*cluster-autoscaler"],
        agents: &["cluster-autoscaler/*"],
        evicts_for: Cause::ScaleDown,
        deletes_for: Cause::ScaleDown,
        removes_nodes_for: Cause::ScaleDown,
        ..program(ActorNames::STOCK.autoscaler)
    },
    Program {
        users: &[
            "system:serviceaccount:*vpa-updater",
            "system:serviceaccount:*vertical-pod-autoscaler-updater",
        ],
        evicts_for: Cause::Resize,
        ..program(ActorNames::STOCK.vertical)
    },
    Program {
        reporters: &[holdfast_codec::AUTOSCALER_REPORTER],
        announcements: &[on_node(
            holdfast_protocol::AutoscalerEvent::Consolidated.name(),
            "*",
            Outcome,
            Cause::ScaleDown,
        )],
        ..program(holdfast_protocol::AUTOSCALER)
    },
    // All of holdfast's loops share one client.
    Program { agents: &["holdfast/*"], deletes_for: Cause::Unknown, ..program(HOLDFAST) },
    Program {
        users: &["system:serviceaccount:*argo-rollouts"],
        agents: &["rollouts-controller/*"],
        evicts_for: Cause::Owner,
        ..program("argo-rollouts")
    },
    Program {
        reporters: &["aws-node-termination-handler"],
        users: &["system:serviceaccount:*node-termination-handler"],
        agents: &["node-termination-handler/*"],
        taints: &[
            ("aws-node-termination-handler/spot-itn", Cause::Cloud),
            ("aws-node-termination-handler/scheduled-maintenance", Cause::Cloud),
            ("aws-node-termination-handler/asg-lifecycle-termination", Cause::Cloud),
        ],
        announcements: OF_TERMINATION_HANDLER,
        ..program("aws-node-termination-handler")
    },
    Program { users: &["system:serviceaccount:*kured"], agents: &["kured/*"], ..program("kured") },
    Program { users: &["eks:node-manager"], ..program("eks:node-manager") },
    Program { users: &["service-*@container-engine-robot.iam.gserviceaccount.com"], ..program("gke") },
    Program {
        taints: &[("cloud.google.com/impending-node-termination", Cause::Cloud)],
        ..program("gke-maintenance-handler")
    },
    Program {
        reporters: &["upgrader"],
        users: &["aksService"],
        announcements: &[
            on_node("Drain", "Draining node*", Context, Cause::Eviction)
                .because("AKS drained the node to upgrade it"),
            on_node("Upgrade", "Deleting node*", Outcome, Cause::Eviction).because("AKS upgraded the node"),
        ],
        ..program("aks")
    },
    Program {
        reporters: &["machineconfigdaemon"],
        users: &["system:serviceaccount:*machine-config-controller"],
        announcements: &[on_node("Drain", "Draining node*", Context, Cause::Eviction)
            .because("OpenShift drained the node to update its configuration")],
        ..program("machine-config-operator")
    },
    Program { agents: &["* cluster-api-controller-manager *"], ..program("cluster-api") },
    Program { reporters: &[KUBELET], announcements: OF_KUBELET, ..program(KUBELET) },
    Program {
        users: &["system:kube-scheduler"],
        agents: &["kube-scheduler/*"],
        deletes_for: Cause::Preemption,
        ..program(ActorNames::STOCK.scheduler)
    },
    Program {
        users: &["system:cloud-controller-manager", "system:serviceaccount:*cloud-controller-manager"],
        agents: &["*cloud-controller-manager/*"],
        removes_nodes_for: Cause::Cloud,
        ..program(CLOUD_CONTROLLER)
    },
    controller!(ActorNames::STOCK.lifecycle, "node-controller", Taint),
    controller!(ActorNames::STOCK.lifecycle, "taint-eviction-controller", Taint),
    controller!("device-taint-eviction-controller", "device-taint-eviction-controller", Taint),
    controller!("replicaset-controller", "replicaset-controller", Owner),
    controller!("replication-controller", "replication-controller", Owner),
    controller!("job-controller", "job-controller", Owner),
    controller!("statefulset-controller", "statefulset-controller", Owner, clears_away: true),
    controller!("daemonset-controller", "daemon-set-controller", Owner, clears_away: true),
    controller!(GARBAGE_COLLECTOR, "generic-garbage-collector", Owner, clears_away: true),
    controller!(POD_COLLECTOR, "pod-garbage-collector", NodeLost, clears_away: true),
    controller!("namespace-controller", "namespace-controller", Deleted, clears_away: true),
];

fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let fits_after = |text: &str| text.char_indices().any(|(at, _)| matches(rest, &text[at..]));
    text.strip_prefix(start).is_some_and(|text| rest.is_empty() || fits_after(text))
}

/// An Event that the table knows, with what it means.
#[derive(Clone, Copy)]
pub(crate) struct Announced<'a> {
    pub(crate) program: &'static Program,
    pub(crate) what: &'static Announcement,
    pub(crate) event: &'a ObservedEvent,
}

impl<'a> Announced<'a> {
    pub(crate) fn in_event(event: &'a ObservedEvent) -> Option<Self> {
        let fits = |what: &&Announcement| {
            event.is_about(what.about)
                && matches(what.reason, &event.reason)
                && matches(what.message, &event.message)
        };
        let mut reporting =
            PROGRAMS.iter().filter(|program| program.reporters.contains(&event.reporter.as_str()));
        reporting
            .find_map(|program| Some(Self { program, what: program.announcements.iter().find(fits)?, event }))
    }

    pub(crate) fn attribution(self, certainty: Certainty) -> Attribution {
        let Self { program: Program { name, .. }, what, event } = self;
        let why = match what.why {
            "" => format!("{name} reports {}: {}", event.reason, event.message),
            why => why.to_owned(),
        };
        Attribution::new(what.cause, certainty, name, why).after([event.step_with_object()])
    }
}

impl Program {
    pub(crate) fn of_call(call: &Call) -> Option<&'static Self> {
        let program = Self::of_caller(&call.caller)?;
        // The cloud controller's node lifecycle has the same service account as the taint eviction controller.
        let is_clouds = call.kind == Kind::Node && program.name == ActorNames::STOCK.lifecycle;
        if is_clouds { Self::named(CLOUD_CONTROLLER) } else { Some(program) }
    }

    /// The user counts before the user agent, which any client can choose.
    fn of_caller(caller: &Caller) -> Option<&'static Self> {
        let has = |patterns: &[&str], text: &str| patterns.iter().any(|pattern| matches(pattern, text));
        let by_agent =
            || PROGRAMS.iter().find(|own| caller.agent.as_ref().is_some_and(|agent| has(own.agents, agent)));
        PROGRAMS.iter().find(|own| has(own.users, caller.principal())).or_else(by_agent)
    }

    pub(crate) fn of_taint(taint: &Taint) -> Option<(&'static Self, Cause)> {
        let cause = |own: &Self| Some(own.taints.iter().find(|(key, _)| taint.key == *key)?.1);
        PROGRAMS.iter().find_map(|own| Some((own, cause(own)?)))
    }

    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        PROGRAMS.iter().find(|own| own.name == name)
    }

    /// Whether `actor` is this program, or one of its loops.
    pub(crate) fn is(&self, actor: &str) -> bool {
        actor.split('/').next() == Some(self.name)
    }
}
