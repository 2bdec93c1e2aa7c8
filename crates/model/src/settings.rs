//! Settings by their flag names. One table serves `run`, `--set` and scenarios.

use std::str::FromStr;
use std::time::Duration;

use crate::parse_duration;
use crate::text::suggestion;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    #[default]
    Holdfast,
    /// Decide as stock Kubernetes does, to predict a cluster that does not run holdfast.
    Stock,
}

impl Policy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Holdfast => "holdfast",
            Self::Stock => "stock",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub policy: Policy,
    pub preemption_wait: Duration,
    pub preemption_breaks_budgets: bool,
    pub preemption_search_steps: u32,
    pub percentage_of_nodes_to_score: u32,
    pub default_not_ready_toleration_seconds: u32,
    pub default_unreachable_toleration_seconds: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: Policy::Holdfast,
            preemption_wait: Duration::from_secs(60),
            preemption_breaks_budgets: true,
            preemption_search_steps: 500_000,
            percentage_of_nodes_to_score: 0,
            default_not_ready_toleration_seconds: 300,
            default_unreachable_toleration_seconds: 300,
        }
    }
}

pub struct Setting {
    pub name: &'static str,
    pub help: &'static str,
    pub home: Home,
}

type Assign = fn(&mut Settings, &str) -> Result<(), String>;

/// Which program a setting belongs to.
#[derive(Clone, Copy)]
pub enum Home {
    Holdfast(Assign),
    /// Simulated, but live it must be given to kube-apiserver.
    ApiServer(Assign),
    /// Accepted with a warning, for which `help` gives the reason.
    NoEffect,
}

const NO_NODE_LIFECYCLE: &str = "it belongs to node lifecycle, which this version does not have";
const NO_AUTOSCALER: &str = "it belongs to the cluster autoscaler, which this version does not have";
const NO_RATE_LIMIT: &str = "holdfast bounds its requests in flight, not their rate";

pub const SETTINGS: &[Setting] = &[
    Setting {
        name: "preemption-wait",
        help: "Wait for a terminating pod that is due to be gone within this time, rather than preempt [default: 60s]",
        home: Home::Holdfast(|settings, text| {
            parse_duration(text)
                .map(|wait| settings.preemption_wait = wait)
                .map_err(|error| error.to_string())
        }),
    },
    Setting {
        name: "preemption-breaks-budgets",
        help: "Let preemption break a PodDisruptionBudget as a last resort [default: true]",
        home: Home::Holdfast(|settings, text| {
            boolean(text).map(|value| settings.preemption_breaks_budgets = value)
        }),
    },
    Setting {
        name: "preemption-search-steps",
        help: "The work bound of one search for victims [default: 500000]",
        home: Home::Holdfast(|settings, text| {
            up_to(u32::MAX, text).map(|steps| settings.preemption_search_steps = steps)
        }),
    },
    Setting {
        name: "percentage-of-nodes-to-score",
        help: "Stop looking once this share of the nodes fits; 0 chooses by cluster size [default: 0]",
        home: Home::Holdfast(|settings, text| {
            up_to(100, text).map(|share| settings.percentage_of_nodes_to_score = share)
        }),
    },
    Setting {
        name: "default-not-ready-toleration-seconds",
        help: "How long new pods tolerate a node that is not ready [default: 300]",
        home: Home::ApiServer(|settings, text| {
            up_to(u32::MAX, text).map(|seconds| settings.default_not_ready_toleration_seconds = seconds)
        }),
    },
    Setting {
        name: "default-unreachable-toleration-seconds",
        help: "How long new pods tolerate a node that is unreachable [default: 300]",
        home: Home::ApiServer(|settings, text| {
            up_to(u32::MAX, text).map(|seconds| settings.default_unreachable_toleration_seconds = seconds)
        }),
    },
    no_effect(
        "pod-eviction-timeout",
        "Kubernetes dropped it; a pod's tolerationSeconds rules, which default-not-ready-toleration-seconds and \
         default-unreachable-toleration-seconds fill in",
    ),
    no_effect("max-empty-bulk-delete", "the cluster autoscaler dropped it; max-scale-down-parallelism rules"),
    no_effect("node-monitor-grace-period", NO_NODE_LIFECYCLE),
    no_effect("scale-down-unneeded-time", NO_AUTOSCALER),
    no_effect("scale-down-delay-type-local", NO_AUTOSCALER),
    no_effect("kube-api-qps", NO_RATE_LIMIT),
    no_effect("kube-api-burst", NO_RATE_LIMIT),
];

const fn no_effect(name: &'static str, help: &'static str) -> Setting {
    Setting { name, help, home: Home::NoEffect }
}

/// Go's spellings, as stock flags take them.
pub fn boolean(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" => Ok(false),
        _ => Err("expected true or false".to_owned()),
    }
}

fn up_to(most: u32, text: &str) -> Result<u32, String> {
    u32::from_str(text)
        .ok()
        .filter(|value| *value <= most)
        .ok_or(format!("expected a whole number from 0 to {most}"))
}

impl Settings {
    /// Returns a warning if the setting has no effect.
    pub fn set(&mut self, name: &str, value: &str) -> Result<Option<String>, String> {
        let names = SETTINGS.iter().map(|setting| setting.name);
        let setting = (SETTINGS.iter().find(|setting| setting.name == name))
            .ok_or_else(|| format!("there is no setting {name:?}{}", suggestion(name, names)))?;
        match setting.home {
            Home::Holdfast(assign) | Home::ApiServer(assign) => assign(self, value.trim())
                .map(|()| None)
                .map_err(|problem| format!("{name}: {problem}, found {value:?}")),
            Home::NoEffect => Ok(Some(format!("{name} has no effect: {}", setting.help))),
        }
    }
}
