//! The descheduler's `DeschedulerPolicy`, and what it reads of pods.

use holdfast_model::descheduler::{
    Balancer, DeschedulerHints, DeschedulerPolicy, DeschedulerProfile, DuplicatesArgs, Evictor,
    NamespaceFilter, PriorityThreshold, Protection, SpreadArgs, Thresholds, UtilisationArgs,
};
use holdfast_model::text::suggestion;
use holdfast_model::{Name, Resource, Selector};
use holdfast_protocol::settings::MILLION;

use super::constraints::selector;
use super::volume_source;
use crate::field::Field;

const VERSION: &str = "descheduler/v1alpha2";
const EVICTOR: &str = "DefaultEvictor";
const MODELLED: [&str; 3] = [Balancer::DUPLICATES, Balancer::LOW_UTILISATION, Balancer::SPREAD];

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
    let mut balancers = Vec::new();
    let deschedulers = enabled("deschedule").map(|plugin| (plugin, false));
    for (plugin, is_balance) in deschedulers.chain(enabled("balance").map(|plugin| (plugin, true))) {
        let name = plugin.required_word();
        if !MODELLED.contains(&name.as_str()) {
            field.note(format!("{name} is not simulated, and evicts nothing{}", suggestion(&name, MODELLED)));
        } else if !is_balance {
            plugin.fail(format!("expected {name} under plugins.balance"));
        } else if let Some(config) = config(&name) {
            balancers.extend(balancer(&name, config.get("args")));
        } else {
            plugin.fail(format!("expected an entry for {name} in pluginConfig"));
        }
    }
    // An absent field reads as one that has no arguments.
    let arguments = config(EVICTOR).unwrap_or(field).get("args");
    DeschedulerProfile { evictor: evictor(arguments), balancers }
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

fn balancer(name: &str, args: Field<'_>) -> Option<Balancer> {
    match name {
        Balancer::DUPLICATES => {
            args.with_known_keys("apiVersion kind namespaces excludeOwnerKinds");
            let namespaces = namespaces(args.get("namespaces"));
            let excluded_owner_kinds = args.get("excludeOwnerKinds").words();
            Some(Balancer::Duplicates(DuplicatesArgs { namespaces, excluded_owner_kinds }))
        }
        Balancer::LOW_UTILISATION => utilisation(args).map(Balancer::LowUtilisation),
        _ => Some(Balancer::Spread(spread(args))),
    }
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
