//! The descheduler's `DeschedulerPolicy`, and what it reads of pods.

use holdfast_model::descheduler::{
    Balancer, DeschedulePlugin, DeschedulerHints, DeschedulerPolicy, DeschedulerProfile, DuplicatesArgs,
    Evictor, NamespaceFilter, NodeAffinityType, PodFilter, PodState, PriorityThreshold, Protection,
    RestartsArgs, SpreadArgs, TaintsArgs, Thresholds, UtilisationArgs,
};
use holdfast_model::text::suggestion;
use holdfast_model::{Name, Resource, Selector};
use holdfast_protocol::settings::MILLION;

use super::constraints::selector;
use super::volume_source;
use crate::field::Field;

const VERSION: &str = "descheduler/v1alpha2";
const EVICTOR: &str = "DefaultEvictor";
const DESCHEDULE: &str = "deschedule";
const BALANCE: &str = "balance";

/// Each strategy of descheduler 0.36, with its extension point.
const STRATEGIES: [(&str, &str); 10] = [
    (DeschedulePlugin::RESTARTS, DESCHEDULE),
    (DeschedulePlugin::TAINTS, DESCHEDULE),
    (DeschedulePlugin::NODE_AFFINITY, DESCHEDULE),
    (DeschedulePlugin::ANTI_AFFINITY, DESCHEDULE),
    ("PodLifeTime", DESCHEDULE),
    ("RemoveFailedPods", DESCHEDULE),
    (Balancer::DUPLICATES, BALANCE),
    (Balancer::LOW_UTILISATION, BALANCE),
    (Balancer::SPREAD, BALANCE),
    ("HighNodeUtilization", BALANCE),
];

const POLICY_FIELDS: &str = "apiVersion kind metadata profiles nodeSelector maxNoOfPodsToEvictPerNode \
    maxNoOfPodsToEvictPerNamespace maxNoOfPodsToEvictTotal gracePeriodSeconds evictionFailureEventNotification \
    metricsCollector metricsProviders";

const EVICTOR_FIELDS: &str = "apiVersion kind nodeSelector labelSelector namespaceLabelSelector \
    priorityThreshold nodeFit minReplicas minPodAge noEvictionPolicy podProtections evictLocalStoragePods \
    evictDaemonSetPods evictSystemCriticalPods ignorePvcPods ignorePodsWithoutPDB evictFailedBarePods";

const UTILISATION_FIELDS: &str = "apiVersion kind thresholds targetThresholds useDeviationThresholds \
    numberOfNodes metricsUtilization evictableNamespaces evictionLimits";

/// Each protection, with its name, its older flag, and whether it is on by default.
const PROTECTIONS: [(Protection, &str, &str, bool); 5] = [
    (Protection::LocalStorage, "PodsWithLocalStorage", "evictLocalStoragePods", true),
    (Protection::DaemonSet, "DaemonSetPods", "evictDaemonSetPods", true),
    (Protection::SystemCritical, "SystemCriticalPods", "evictSystemCriticalPods", true),
    (Protection::WithClaim, "PodsWithPVC", "ignorePvcPods", false),
    (Protection::WithoutBudget, "PodsWithoutPDB", "ignorePodsWithoutPDB", false),
];

/// Reads the hints of a pod, or of a pod template.
pub(super) fn hints(holder: Field<'_>) -> DeschedulerHints {
    let has = |key| holder.value["metadata"]["annotations"].get(key).is_some();
    let is_local = |volume| matches!(volume_source(volume), None | Some(("emptyDir" | "hostPath", _)));
    DeschedulerHints {
        has_local_storage: holder.get("spec").get("volumes").items().any(is_local),
        is_willing: has("descheduler.alpha.kubernetes.io/evict"),
        is_reluctant: has("descheduler.alpha.kubernetes.io/prefer-no-eviction"),
    }
}

/// `None` for another version, which is noted.
pub fn policy(root: Field<'_>) -> Option<DeschedulerPolicy> {
    if root.get("apiVersion").word().is_some_and(|version| version != VERSION) {
        root.note(format!("only {VERSION} is simulated, so this descheduler is left out"));
        return None;
    }
    root.with_known_keys(POLICY_FIELDS);
    Some(DeschedulerPolicy {
        nodes: parsed_selector(root.get("nodeSelector")),
        most_per_node: root.get("maxNoOfPodsToEvictPerNode").count(),
        most_per_namespace: root.get("maxNoOfPodsToEvictPerNamespace").count(),
        most_in_all: root.get("maxNoOfPodsToEvictTotal").count(),
        grace: root.get("gracePeriodSeconds").seconds(),
        profiles: root.get("profiles").items().map(profile).collect(),
    })
}

fn parsed_selector(field: Field<'_>) -> Selector {
    let text = field.text().filter(|text| !text.trim().is_empty());
    text.and_then(|text| text.parse().map_or_else(|why| field.reject(why), Some)).unwrap_or_default()
}

fn profile(field: Field<'_>) -> DeschedulerProfile {
    let configs = field.with_known_keys("name pluginConfig plugins").get("pluginConfig");
    let config = |name: &str| configs.items().find(|config| config.get("name").value == name);
    let plugins = field.get("plugins");
    plugins.with_known_keys("presort sort deschedule balance filter preevictionfilter preEvictionFilter");
    let enabled = |point| plugins.get(point).with_known_keys("enabled disabled").get("enabled").items();
    let mut profile = DeschedulerProfile::default();
    for point in [DESCHEDULE, BALANCE] {
        for plugin in enabled(point) {
            let name = plugin.required_word();
            match (STRATEGIES.iter().find(|(known, _)| name == *known), config(&name)) {
                // A custom build may have it.
                (None, _) => {
                    let hint = suggestion(&name, STRATEGIES.map(|(known, _)| known));
                    field.note(format!("{name} is no strategy of descheduler 0.36, and is left out{hint}"));
                }
                (Some((_, home)), _) if *home != point => {
                    plugin.fail(format!("expected {name} under plugins.{home}"))
                }
                (Some(_), None) => plugin.fail(format!("expected an entry for {name} in pluginConfig")),
                (Some(_), Some(config)) => add_strategy(&mut profile, &name, config),
            }
        }
    }
    // An absent field reads as one that has no arguments.
    DeschedulerProfile { evictor: evictor(config(EVICTOR).unwrap_or(field).get("args")), ..profile }
}

fn add_strategy(profile: &mut DeschedulerProfile, name: &str, config: Field<'_>) {
    let (args, DeschedulerProfile { deschedule_plugins, balancers, .. }) = (config.get("args"), profile);
    let mut deschedule = |plugin, own_keys: &str| {
        args.with_known_keys(format!("apiVersion kind namespaces labelSelector {own_keys}").trim_end());
        let labels = selector(args.get("labelSelector")).unwrap_or_default();
        deschedule_plugins
            .push((plugin, PodFilter { namespaces: namespaces(args.get("namespaces")), labels }));
    };
    match name {
        DeschedulePlugin::RESTARTS => {
            deschedule(restarts(args), "podRestartThreshold includingInitContainers states")
        }
        DeschedulePlugin::TAINTS => {
            deschedule(taints(args), "includePreferNoSchedule includedTaints excludedTaints")
        }
        DeschedulePlugin::NODE_AFFINITY => deschedule(node_affinity(args), "nodeAffinityType"),
        DeschedulePlugin::ANTI_AFFINITY => deschedule(DeschedulePlugin::AntiAffinity, ""),
        Balancer::DUPLICATES => balancers.push(Balancer::Duplicates(duplicates(args))),
        Balancer::LOW_UTILISATION => balancers.extend(utilisation(args).map(Balancer::LowUtilisation)),
        Balancer::SPREAD => balancers.push(Balancer::Spread(spread(args))),
        _ => config.note(format!("{name} is not simulated, and evicts nothing")),
    }
}

fn evictor(args: Field<'_>) -> Evictor {
    args.with_known_keys(EVICTOR_FIELDS);
    let listed = args.get("podProtections").with_known_keys("defaultDisabled extraEnabled config");
    if let Some(config) = listed.get("config").present() {
        config.note("storage classes are not told apart, so every pod with a claim is protected");
    }
    let (off, on) = (listed.get("defaultDisabled").words(), listed.get("extraEnabled").words());
    let holds = |(protection, name, flag, by_default): (Protection, &str, &'static str, bool)| {
        let is_listed = if by_default { &off } else { &on }.contains(&Name::new(name));
        let is_switched = if off.is_empty() && on.is_empty() { args.get(flag).flag() } else { is_listed };
        (by_default != is_switched).then_some(protection)
    };
    let threshold = args.get("priorityThreshold").with_known_keys("name value");
    let policies = [("Preferred", false), ("Mandatory", true)];
    Evictor {
        protections: PROTECTIONS.into_iter().filter_map(holds).collect(),
        pods: selector(args.get("labelSelector")).unwrap_or_default(),
        namespaces: selector(args.get("namespaceLabelSelector")).unwrap_or_default(),
        priority_threshold: (threshold.get("value").int32().map(PriorityThreshold::Value))
            .or_else(|| threshold.get("name").word().map(PriorityThreshold::Class)),
        min_replicas: args.get("minReplicas").count().unwrap_or(0),
        min_age: args.get("minPodAge").duration().unwrap_or_default(),
        must_fit: args.get("nodeFit").flag().then(|| parsed_selector(args.get("nodeSelector"))),
        obeys_reluctance: args.get("noEvictionPolicy").choice(&policies).unwrap_or(false),
    }
}

fn restarts(args: Field<'_>) -> DeschedulePlugin {
    let threshold = args.get("podRestartThreshold").required("a number of restarts");
    let states = [("Running", PodState::Running), ("CrashLoopBackOff", PodState::CrashLoopBackOff)];
    DeschedulePlugin::Restarts(RestartsArgs {
        threshold: threshold.integer_in(1, i32::MAX.into()).unwrap_or(u32::MAX),
        includes_init_containers: args.get("includingInitContainers").flag(),
        states: args.get("states").items().filter_map(|state| state.choice(&states)).collect(),
    })
}

fn taints(args: Field<'_>) -> DeschedulePlugin {
    let included = args.get("includedTaints").present().map(Field::words);
    let excluded = args.get("excludedTaints").words();
    if included.as_ref().is_some_and(|included| !included.is_empty()) && !excluded.is_empty() {
        args.fail("expected includedTaints or excludedTaints, and not both");
    }
    let includes_prefer_no_schedule = args.get("includePreferNoSchedule").flag();
    DeschedulePlugin::Taints(TaintsArgs { includes_prefer_no_schedule, included, excluded })
}

fn node_affinity(args: Field<'_>) -> DeschedulePlugin {
    let types = [
        ("requiredDuringSchedulingIgnoredDuringExecution", NodeAffinityType::Required),
        ("preferredDuringSchedulingIgnoredDuringExecution", NodeAffinityType::Preferred),
    ];
    let listed = args.get("nodeAffinityType");
    if listed.items().next().is_none() {
        listed.reject::<()>("expected a list of at least one type of node affinity");
    }
    // The descheduler starts with a type that it does not know, and passes over it.
    let known = |entry: Field<'_>| {
        let name = entry.required_word();
        let found = types.iter().find(|(known, _)| name == *known).map(|(_, affinity_type)| *affinity_type);
        if found.is_none() {
            entry.note(format!(
                "{name} is unknown, and is ignored{}",
                suggestion(&name, types.map(|(known, _)| known))
            ));
        }
        found
    };
    DeschedulePlugin::NodeAffinity(listed.items().filter_map(known).collect())
}

fn duplicates(args: Field<'_>) -> DuplicatesArgs {
    args.with_known_keys("apiVersion kind namespaces excludeOwnerKinds");
    let excluded_owner_kinds = args.get("excludeOwnerKinds").words();
    DuplicatesArgs { namespaces: namespaces(args.get("namespaces")), excluded_owner_kinds }
}

fn namespaces(field: Field<'_>) -> NamespaceFilter {
    field.only("include exclude");
    NamespaceFilter { include: field.get("include").words(), exclude: field.get("exclude").words() }
}

fn spread(args: Field<'_>) -> SpreadArgs {
    args.with_known_keys("apiVersion kind namespaces labelSelector constraints topologyBalanceNodeFit");
    let kinds = [("DoNotSchedule", true), ("ScheduleAnyway", false)];
    let are_hard: Vec<_> = args.get("constraints").items().filter_map(|kind| kind.choice(&kinds)).collect();
    SpreadArgs {
        namespaces: namespaces(args.get("namespaces")),
        pods: selector(args.get("labelSelector")).unwrap_or_default(),
        enforces_hard: are_hard.is_empty() || are_hard.contains(&true),
        enforces_soft: are_hard.contains(&false),
        must_fit: args.get("topologyBalanceNodeFit").present().is_none_or(Field::flag),
    }
}

fn utilisation(args: Field<'_>) -> Option<UtilisationArgs> {
    args.with_known_keys(UTILISATION_FIELDS);
    if let Some(metrics) = args.get("metricsUtilization").present() {
        metrics.note("LowNodeUtilization by measured use is not simulated, and evicts nothing");
        return None;
    }
    let is_relative = args.get("useDeviationThresholds").flag();
    let (lows, highs) = (args.get("thresholds"), args.get("targetThresholds"));
    if lows.entries().count() == 0 || lows.entries().count() != highs.entries().count() {
        args.fail("expected thresholds and targetThresholds, for the same resources");
    }
    let pair = |(name, field)| {
        let (low, high) = (percentage(field)?, percentage(highs.get(name))?);
        (is_relative || low <= high)
            .then(|| Thresholds { resource: Resource::named(name), low, high })
            .or_else(|| field.reject("expected no more than its entry in targetThresholds"))
    };
    Some(UtilisationArgs {
        thresholds: lows.entries().filter_map(pair).collect(),
        is_relative,
        tolerated_nodes: args.get("numberOfNodes").count().unwrap_or(0),
        most_per_node: args.get("evictionLimits").get("node").count(),
        namespaces: namespaces(args.get("evictableNamespaces").only("exclude")),
    })
}

/// In millionths.
fn percentage(field: Field<'_>) -> Option<u32> {
    let percent = field.value.as_f64().filter(|percent| (0.0..=100.0).contains(percent));
    (percent.map(|percent| (percent * f64::from(MILLION / 100)).round() as u32))
        .or_else(|| field.reject("expected a number from 0 to 100"))
}
