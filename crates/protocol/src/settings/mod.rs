//! Settings by their flag names. One table serves `run`, `--set` and scenarios.

mod actors;
mod autoscaler;
mod election;
mod guard;
mod values;

use std::net::SocketAddr;
use std::time::Duration;

use holdfast_model::text::suggestion;
use holdfast_model::{Meta, Name};

pub use self::actors::{ActorSettings, DESCHEDULING_INTERVAL, NODE_FAILS_AT_CPU};
pub use self::autoscaler::{AutoscalerSettings, Bounds, Expander, NamedGroup, Provider, TagFilter};
pub use self::election::ElectionSettings;
pub use self::guard::{GuardMode, GuardSettings};
pub use self::values::{boolean, object_name, socket_address};
use self::values::{duration, interval, millionths, period, up_to, webhook, word};
use crate::Policy;
use crate::behaviour::Behaviour;
use crate::{Assumption, Topic};

// The names that explanations quote.
pub const GRACE: &str = "node-monitor-grace-period";
pub const STARTUP_GRACE: &str = "node-startup-grace-period";
pub const NOT_READY_TOLERATION: &str = "default-not-ready-toleration-seconds";
pub const UNREACHABLE_TOLERATION: &str = "default-unreachable-toleration-seconds";

/// The denominator of the settings that are shares.
pub const MILLION: u32 = 1_000_000;

/// What the webhook does with other programs' evictions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WebhookMode {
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

/// The values of all settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub behaviour: Behaviour,
    pub namespaces: Namespaces,
    pub election: ElectionSettings,
    pub metrics_address: Option<SocketAddr>,
    pub preemption_wait: Duration,
    pub preemption_breaks_budgets: bool,
    pub preemption_search_steps: u32,
    pub preemption_scale_up_wait: Duration,
    pub percentage_of_nodes_to_score: u32,
    pub node_monitor_period: Duration,
    pub node_monitor_grace_period: Duration,
    pub node_startup_grace_period: Duration,
    /// The time from one node's NoExecute taint to the next in its zone; `None` for a rate of 0.
    pub node_eviction_interval: Option<Duration>,
    pub secondary_node_eviction_interval: Option<Duration>,
    pub large_cluster_size_threshold: u32,
    /// In millionths.
    pub unhealthy_zone_threshold: u32,
    pub eviction_webhook: WebhookMode,
    pub recommender_interval: Duration,
    pub recommender_name: Name,
    /// In millionths.
    pub recommendation_margin: u32,
    pub pod_min_cpu_millicores: u32,
    pub pod_min_memory_mb: u32,
    pub min_replicas: u32,
    /// In millionths.
    pub eviction_tolerance: u32,
    pub prometheus_address: Option<Name>,
    pub autoscaler: AutoscalerSettings,
    pub actors: ActorSettings,
    pub guard: GuardSettings,
    /// 0 for no limit.
    pub terminated_pod_gc_threshold: u32,
    pub default_not_ready_toleration_seconds: u32,
    pub default_unreachable_toleration_seconds: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            behaviour: Behaviour::of(Policy::Holdfast),
            namespaces: Namespaces::default(),
            election: ElectionSettings::default(),
            metrics_address: None,
            preemption_wait: Duration::from_secs(60),
            preemption_breaks_budgets: true,
            preemption_search_steps: 500_000,
            preemption_scale_up_wait: Duration::ZERO,
            percentage_of_nodes_to_score: 0,
            node_monitor_period: Duration::from_secs(5),
            node_monitor_grace_period: Duration::from_secs(50),
            node_startup_grace_period: Duration::from_secs(60),
            node_eviction_interval: Some(Duration::from_secs(10)),
            secondary_node_eviction_interval: Some(Duration::from_secs(100)),
            large_cluster_size_threshold: 50,
            unhealthy_zone_threshold: 550_000,
            eviction_webhook: WebhookMode::Off,
            recommender_interval: Duration::from_secs(60),
            recommender_name: Name::new_static("default"),
            recommendation_margin: 150_000,
            pod_min_cpu_millicores: 25,
            pod_min_memory_mb: 250,
            min_replicas: 2,
            eviction_tolerance: 500_000,
            prometheus_address: None,
            autoscaler: AutoscalerSettings::default(),
            actors: ActorSettings::default(),
            guard: GuardSettings::default(),
            terminated_pod_gc_threshold: 12_500,
            default_not_ready_toleration_seconds: 300,
            default_unreachable_toleration_seconds: 300,
        }
    }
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
    /// Accepted with a warning, for which `help` gives the reason.
    NoEffect,
}

const SIMULATOR: &str = "the simulator";
const NO_RATE_LIMIT: &str = "holdfast bounds its requests in flight, not their rate";

const SERVES_METRICS: Component = Component::Holdfast(|settings, text| {
    socket_address(text).map(|address| settings.metrics_address = Some(address))
});

pub fn all() -> impl Iterator<Item = &'static Setting> {
    SETTINGS.iter().chain(election::SETTINGS).chain(of_autoscaler()).chain(guard::SETTINGS)
}

pub fn of_autoscaler() -> impl Iterator<Item = &'static Setting> {
    autoscaler::SETTINGS.iter().chain(autoscaler::IGNORED).chain(actors::SETTINGS)
}

const SETTINGS: &[Setting] = &[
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
    Setting {
        name: "preemption-wait",
        help: "Wait for a terminating pod that is due to be gone within this time, rather than preempt [default: 60s]",
        home: Component::Holdfast(|settings, text| {
            duration(text).map(|wait| settings.preemption_wait = wait)
        }),
    },
    Setting {
        name: "preemption-breaks-budgets",
        help: "Let preemption break a PodDisruptionBudget as a last resort [default: true]",
        home: Component::Holdfast(|settings, text| {
            boolean(text).map(|value| settings.preemption_breaks_budgets = value)
        }),
    },
    Setting {
        name: "preemption-search-steps",
        help: "The work bound of one search for victims [default: 500000]",
        home: Component::Holdfast(|settings, text| {
            up_to(u32::MAX, text).map(|steps| settings.preemption_search_steps = steps)
        }),
    },
    Setting {
        name: "preemption-scale-up-wait",
        help: "Let a pod wait this long for a node that the autoscaler adds, rather than preempt [default: 0s]",
        home: Component::Holdfast(|settings, text| {
            duration(text).map(|wait| settings.preemption_scale_up_wait = wait)
        }),
    },
    Setting {
        name: "percentage-of-nodes-to-score",
        help: "Stop looking once this share of the nodes fits; 0 chooses by cluster size [default: 0]",
        home: Component::Holdfast(|settings, text| {
            up_to(100, text).map(|share| settings.percentage_of_nodes_to_score = share)
        }),
    },
    Setting {
        name: GRACE,
        help: "How long a node may be silent before it is declared unreachable [default: 50s]",
        home: Component::Holdfast(|settings, text| {
            period(text).map(|grace| settings.node_monitor_grace_period = grace)
        }),
    },
    Setting {
        name: STARTUP_GRACE,
        help: "The same for a node that has never posted a status [default: 60s]",
        home: Component::Holdfast(|settings, text| {
            period(text).map(|grace| settings.node_startup_grace_period = grace)
        }),
    },
    Setting {
        name: "node-eviction-rate",
        help: "How many nodes a second get a NoExecute taint, in each zone [default: 0.1]",
        home: Component::Holdfast(|settings, text| {
            interval(text).map(|gap| settings.node_eviction_interval = gap)
        }),
    },
    Setting {
        name: "secondary-node-eviction-rate",
        help: "The same in a large zone that is unhealthy [default: 0.01]",
        home: Component::Holdfast(|settings, text| {
            interval(text).map(|gap| settings.secondary_node_eviction_interval = gap)
        }),
    },
    Setting {
        name: "large-cluster-size-threshold",
        help: "In an unhealthy zone of up to this many nodes, none gets a NoExecute taint [default: 50]",
        home: Component::Holdfast(|settings, text| {
            up_to(u32::MAX, text).map(|nodes| settings.large_cluster_size_threshold = nodes)
        }),
    },
    Setting {
        name: "unhealthy-zone-threshold",
        help: "A zone is unhealthy when this share of its nodes, and at least 3, are not Ready [default: 0.55]",
        home: Component::Holdfast(|settings, text| {
            millionths(text).map(|share| settings.unhealthy_zone_threshold = share)
        }),
    },
    Setting {
        name: "eviction-webhook",
        help: "What to do with other programs' evictions: off, record, or enforce the DisruptionLimit [default: off]",
        home: Component::Holdfast(|settings, text| {
            webhook(text).map(|mode| settings.eviction_webhook = mode)
        }),
    },
    Setting {
        name: "node-monitor-period",
        help: "How long a node that reports not ready waits for others to do so, before it is tainted [default: 5s]",
        home: Component::Holdfast(|settings, text| {
            period(text).map(|period| settings.node_monitor_period = period)
        }),
    },
    Setting {
        name: "recommender-interval",
        help: "How often metrics are read, and pods are sized by them [default: 1m]",
        home: Component::Holdfast(|settings, text| {
            // At longer ones, every sample would come after a gap.
            let gap = Some(period(text)?).filter(|gap| gap.as_secs() <= 15 * 60);
            gap.map(|gap| settings.recommender_interval = gap).ok_or("expected 15m at most".to_owned())
        }),
    },
    Setting {
        name: "recommender-name",
        help: "Recommend for the VerticalPodAutoscalers that name this recommender [default: default]",
        home: Component::Holdfast(|settings, text| word(text).map(|name| settings.recommender_name = name)),
    },
    Setting {
        name: "recommendation-margin-fraction",
        help: "The share that a recommendation adds to what is used [default: 0.15]",
        home: Component::Holdfast(|settings, text| {
            millionths(text).map(|share| settings.recommendation_margin = share)
        }),
    },
    Setting {
        name: "pod-recommendation-min-cpu-millicores",
        help: "The least CPU that is recommended for a pod [default: 25]",
        home: Component::Holdfast(|settings, text| {
            up_to(u32::MAX, text).map(|least| settings.pod_min_cpu_millicores = least)
        }),
    },
    Setting {
        name: "pod-recommendation-min-memory-mb",
        help: "The least memory that is recommended for a pod, in MiB [default: 250]",
        home: Component::Holdfast(|settings, text| {
            up_to(u32::MAX, text).map(|least| settings.pod_min_memory_mb = least)
        }),
    },
    Setting {
        name: "min-replicas",
        help: "No pod of a workload with fewer live pods is disrupted for a resize [default: 2]",
        home: Component::Holdfast(|settings, text| {
            up_to(u32::MAX, text).map(|pods| settings.min_replicas = pods)
        }),
    },
    Setting {
        name: "eviction-tolerance",
        help: "The share of a workload that may be down for resizes; holdfast takes 0.1 at most [default: 0.5]",
        home: Component::Holdfast(|settings, text| {
            millionths(text).map(|share| settings.eviction_tolerance = share)
        }),
    },
    Setting {
        name: "prometheus-address",
        help: "The URL of a Prometheus, from which a workload without history gets its past use",
        home: Component::Holdfast(|settings, text| {
            word(text).map(|url| settings.prometheus_address = Some(url))
        }),
    },
    no_effect(
        "updater-interval",
        "pods are updated in the recommender's round, so recommender-interval rules",
    ),
    no_effect("eviction-rate-limit", "the DisruptionLimit paces evictions"),
    no_effect("storage", "history is always kept in checkpoints; prometheus-address adds a backfill"),
    Setting {
        name: "terminated-pod-gc-threshold",
        help: "How many finished pods are kept; 0 for all [default: 12500]",
        home: Component::Elsewhere("kube-controller-manager's pod garbage collector", |settings, text| {
            up_to(u32::MAX, text).map(|pods| settings.terminated_pod_gc_threshold = pods)
        }),
    },
    Setting {
        name: NOT_READY_TOLERATION,
        help: "How long new pods tolerate a node that is not ready [default: 300]",
        home: Component::Elsewhere("kube-apiserver", |settings, text| {
            up_to(u32::MAX, text).map(|seconds| settings.default_not_ready_toleration_seconds = seconds)
        }),
    },
    Setting {
        name: UNREACHABLE_TOLERATION,
        help: "How long new pods tolerate a node that is unreachable [default: 300]",
        home: Component::Elsewhere("kube-apiserver", |settings, text| {
            up_to(u32::MAX, text).map(|seconds| settings.default_unreachable_toleration_seconds = seconds)
        }),
    },
    no_effect(
        "pod-eviction-timeout",
        "Kubernetes dropped it; a pod's tolerationSeconds rules, which default-not-ready-toleration-seconds and \
         default-unreachable-toleration-seconds fill in",
    ),
    no_effect("kube-api-qps", NO_RATE_LIMIT),
    no_effect("kube-api-burst", NO_RATE_LIMIT),
];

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
        match setting.home {
            Component::Holdfast(assign) | Component::Elsewhere(_, assign) => assign(self, value.trim())
                .map(|()| None)
                .map_err(|problem| format!("{name}: {problem}, found {value:?}")),
            Component::NoEffect => Ok(Some(
                Topic::DeadSetting
                    .assume(format!("{name} has no effect: {}", setting.help))
                    .about([format!("Setting/{name}")]),
            )),
        }
    }
}
