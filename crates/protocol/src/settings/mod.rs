//! Settings by their flag names. One table serves `run`, `--set` and scenarios.

mod actors;
mod autoscaler;
mod election;
mod guard;
mod table;
mod values;

use std::net::SocketAddr;
use std::time::Duration;

use holdfast_model::text::suggestion;
use holdfast_model::{Meta, Name};

pub use self::actors::{ActorSettings, DESCHEDULING_INTERVAL, NODE_FAILS_AT_CPU};
pub use self::autoscaler::{AutoscalerSettings, Bounds, Expander, NamedGroup, Provider, TagFilter};
pub use self::election::ElectionSettings;
pub use self::guard::{GuardMode, GuardSettings};
use self::table::settings;
pub use self::values::{boolean, object_name, socket_address};
use self::values::{
    duration, interval, millionths, percentage, period, sampling_period, webhook, whole, word,
};
use crate::behaviour::Behaviour;
use crate::{Assumption, Policy, Topic};

// The names that explanations quote.
pub const GRACE: &str = "node-monitor-grace-period";
pub const STARTUP_GRACE: &str = "node-startup-grace-period";
pub const NOT_READY_TOLERATION: &str = "default-not-ready-toleration-seconds";
pub const UNREACHABLE_TOLERATION: &str = "default-unreachable-toleration-seconds";

/// The denominator of the settings that are shares.
pub const MILLION: u32 = 1_000_000;

/// What the webhook does with other programs' evictions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WebhookMode {
    #[default]
    Off,
    Record,
    Enforce,
}

/// The namespaces whose pods the loops may place, size and end. With none, all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Namespaces(pub Vec<Name>);

impl Namespaces {
    pub fn cover(&self, object: &Meta) -> bool {
        self.0.is_empty() || self.0.contains(object.namespace())
    }
}

settings! {
    /// The values of all settings.
    Settings at |all| all => {
        behaviour: Behaviour = Behaviour::HOLDFAST,
        namespaces: Namespaces = Namespaces::default(),
        metrics_address: Option<SocketAddr> = None,
        election: ElectionSettings = ElectionSettings::default(),
        autoscaler: AutoscalerSettings = AutoscalerSettings::default(),
        actors: ActorSettings = ActorSettings::default(),
        guard: GuardSettings = GuardSettings::default(),
    }
    of HOLDFAST {
        preemption_wait: Duration = duration("60s"), "preemption-wait", "Wait for a terminating pod that is due to be gone within this time, rather than preempt";
        preemption_breaks_budgets: bool = boolean("true"), "preemption-breaks-budgets", "Let preemption break a PodDisruptionBudget as a last resort";
        preemption_search_steps: u32 = whole("500000"), "preemption-search-steps", "The work bound of one search for victims";
        preemption_scale_up_wait: Duration = duration("0s"), "preemption-scale-up-wait", "Let a pod wait this long for a node that the autoscaler adds, rather than preempt";
        percentage_of_nodes_to_score: u32 = percentage("0"), "percentage-of-nodes-to-score", "Stop looking once this share of the nodes fits; 0 chooses by cluster size";
        node_monitor_grace_period: Duration = period("50s"), GRACE, "How long a node may be silent before it is declared unreachable";
        node_startup_grace_period: Duration = period("60s"), STARTUP_GRACE, "The same for a node that has never posted a status";
        /// The time from one node's NoExecute taint to the next in its zone; `None` for a rate of 0.
        node_eviction_interval: Option<Duration> = interval("0.1"), "node-eviction-rate", "How many nodes a second get a NoExecute taint, in each zone";
        secondary_node_eviction_interval: Option<Duration> = interval("0.01"), "secondary-node-eviction-rate", "The same in a large zone that is unhealthy";
        large_cluster_size_threshold: u32 = whole("50"), "large-cluster-size-threshold", "In an unhealthy zone of up to this many nodes, none gets a NoExecute taint";
        /// In millionths.
        unhealthy_zone_threshold: u32 = millionths("0.55"), "unhealthy-zone-threshold", "A zone is unhealthy when this share of its nodes, and at least 3, are not Ready";
        eviction_webhook: WebhookMode = webhook("off"), "eviction-webhook", "What to do with other programs' evictions: off, record, or enforce the DisruptionLimit";
        node_monitor_period: Duration = period("5s"), "node-monitor-period", "How long a node that reports not ready waits for others to do so, before it is tainted";
        /// In millionths.
        eviction_cost: u32 = millionths("0.6"), "eviction-cost", "What consolidation must save for each eviction, as a share of what the mean pod costs";
        consolidate_after: Duration = duration("5m"), "consolidate-after", "A node is consolidated once every plan for this long has had it go";
        recommender_interval: Duration = sampling_period("1m"), "recommender-interval", "How often metrics are read, and pods are sized by them";
        assume_cluster_can_grow: bool = boolean("false"), "assume-cluster-can-grow", "Let other pods take the room that a Guaranteed pod's lowered limit frees, because a node can always be added";
        recommender_name: Name = word("default"), "recommender-name", "Recommend for the VerticalPodAutoscalers that name this recommender";
        /// In millionths.
        recommendation_margin: u32 = millionths("0.15"), "recommendation-margin-fraction", "The share that a recommendation adds to what is used";
        pod_min_cpu_millicores: u32 = whole("25"), "pod-recommendation-min-cpu-millicores", "The least CPU that is recommended for a pod";
        pod_min_memory_mb: u32 = whole("250"), "pod-recommendation-min-memory-mb", "The least memory that is recommended for a pod, in MiB";
        min_replicas: u32 = whole("2"), "min-replicas", "No pod of a workload with fewer live pods is disrupted for a resize";
        /// In millionths.
        eviction_tolerance: u32 = millionths("0.5"), "eviction-tolerance", "The share of a workload that may be down for resizes; holdfast takes 0.1 at most";
        prometheus_address: Option<Name> = word(), "prometheus-address", "The URL of a Prometheus, from which a workload without history gets its past use";
    } and [
        no_effect(
            "updater-interval",
            "pods are updated in the recommender's round, so recommender-interval rules",
        ),
        no_effect("eviction-rate-limit", "the DisruptionLimit paces evictions"),
        no_effect("storage", "history is always kept in checkpoints; prometheus-address adds a backfill"),
    ]
    of POD_COLLECTOR {
        /// 0 for no limit.
        terminated_pod_gc_threshold: u32 = whole("12500"), "terminated-pod-gc-threshold", "How many finished pods are kept; 0 for all";
    }
    of API_SERVER {
        default_not_ready_toleration_seconds: u32 = whole("300"), NOT_READY_TOLERATION, "How long new pods tolerate a node that is not ready";
        default_unreachable_toleration_seconds: u32 = whole("300"), UNREACHABLE_TOLERATION, "How long new pods tolerate a node that is unreachable";
    } and [
        no_effect(
            "pod-eviction-timeout",
            "Kubernetes dropped it; a pod's tolerationSeconds rules, which default-not-ready-toleration-seconds and \
             default-unreachable-toleration-seconds fill in",
        ),
        no_effect("kube-api-qps", NO_RATE_LIMIT),
        no_effect("kube-api-burst", NO_RATE_LIMIT),
    ]
}

/// The definition of one setting: its flag name, its help text and its parser.
pub struct Setting {
    pub name: &'static str,
    pub help: &'static str,
    pub home: Component,
}

/// Parses a setting's text, and stores the value.
type Assign = fn(&mut Settings, &str) -> Result<(), String>;

/// Which program a setting belongs to.
#[derive(Clone, Copy)]
pub enum Component {
    Holdfast(Assign),
    /// Simulated, but live it must be given to this program.
    Elsewhere(&'static str, Assign),
    /// Simulated under the stock policy, and otherwise as `NoEffect`.
    Stock(Assign),
    /// Accepted with a warning, for which `help` gives the reason.
    NoEffect,
}

/// The program that must be given a setting in a live cluster, if that is not holdfast.
type Program = Option<&'static str>;

const HOLDFAST: Program = None;
const SIMULATOR: Program = Some("the simulator");
const API_SERVER: Program = Some("kube-apiserver");
const POD_COLLECTOR: Program = Some("kube-controller-manager's pod garbage collector");
const NO_RATE_LIMIT: &str = "holdfast bounds its requests in flight, not their rate";

const SERVES_METRICS: Component = Component::Holdfast(|settings, text| {
    socket_address(text).map(|address| settings.metrics_address = Some(address))
});

pub fn all() -> impl Iterator<Item = &'static Setting> {
    SCOPE.iter().chain(SETTINGS).chain(election::SETTINGS).chain(of_autoscaler()).chain(guard::SETTINGS)
}

pub fn of_autoscaler() -> impl Iterator<Item = &'static Setting> {
    autoscaler::SETTINGS.iter().chain(autoscaler::IGNORED).chain(actors::SETTINGS)
}

/// These have no row, because the first adds to its field, and the others share one.
const SCOPE: &[Setting] = &[
    Setting {
        name: "namespaces",
        help: "Place, size and end only the pods of these namespaces, separated by commas [default: all]",
        home: Component::Holdfast(|settings, text| {
            let names: Result<Vec<_>, _> = text.split(',').map(|name| object_name(name.trim())).collect();
            names.map(|names| settings.namespaces.0.extend(names))
        }),
    },
    Setting {
        name: "metrics-address",
        help: "Serve /metrics, /healthz and /readyz here, as IP:PORT or :PORT [default: nowhere]",
        home: SERVES_METRICS,
    },
    Setting { name: "address", help: "cluster-autoscaler's name for metrics-address", home: SERVES_METRICS },
];

impl Setting {
    const fn new(program: Program, name: &'static str, help: &'static str, assign: Assign) -> Self {
        let home = match program {
            Some(program) => Component::Elsewhere(program, assign),
            None => Component::Holdfast(assign),
        };
        Self { name, help, home }
    }
}

const fn no_effect(name: &'static str, help: &'static str) -> Setting {
    Setting { name, help, home: Component::NoEffect }
}

impl Settings {
    /// The defaults, under this policy.
    pub fn under(policy: Policy) -> Self {
        Self { behaviour: Behaviour::of(policy), ..Self::default() }
    }

    /// Returns a warning if the setting has no effect.
    pub fn set(&mut self, name: &str, value: &str) -> Result<Option<Assumption>, String> {
        let names = all().map(|setting| setting.name);
        let setting = (all().find(|setting| setting.name == name))
            .ok_or_else(|| format!("there is no setting {name:?}{}", suggestion(name, names)))?;
        if let Component::Holdfast(assign) | Component::Elsewhere(_, assign) | Component::Stock(assign) =
            setting.home
        {
            assign(self, value.trim()).map_err(|problem| format!("{name}: {problem}, found {value:?}"))?;
        }
        let is_dead = match setting.home {
            Component::Holdfast(_) | Component::Elsewhere(..) => false,
            Component::Stock(_) => self.behaviour.runs_holdfast,
            Component::NoEffect => true,
        };
        let warning = || Topic::DeadSetting.assume(format!("{name} has no effect: {}", setting.help));
        Ok(is_dead.then(|| warning().about([format!("Setting/{name}")])))
    }
}
