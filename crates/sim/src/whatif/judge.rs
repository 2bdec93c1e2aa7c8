//! Tells what an action is to blame for from what was wrong anyway.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::timeline::holder_of;
use holdfast_model::autoscaler::SafeToEvict;
use holdfast_model::custom::{CustomKind, Replacement, display_name};

use holdfast_model::text::{counted, some_of};
use holdfast_model::vertical::{UpdateMode, VerticalAutoscaler};
use holdfast_model::{
    Kind, Map, Name, Owner, Pod, PodSpec, Set, Store, Strategy, Uid, Workload, format_duration, well_known,
};
use holdfast_protocol::behaviour::Behaviour;
use holdfast_protocol::{Cause, Disruption, Finding, Loop, Rule, Severity, Topic};

use super::outages::{is_down, outages};
use super::situation::{AffectedPod, Holder, Situation, Trouble};
use super::{Action, Baseline, verdict};
use crate::actors::NodeDrain;
use crate::judgement::{Grade, Judgement, Outage};
use crate::report::{Ending, Report};

/// The rules of the simulated cluster whose findings mean that the action failed.
const FATAL: [Rule; 3] = [Rule::DrainBlocked, Rule::DrainUnfinished, Rule::JobFailed];
const START_TIMES: &str = "A pod is ready 1 to 2 s after it is placed, plus its probes' initial delay, and takes its whole \
                           grace period to stop. Image pulls, volume attachment and slow starts add to the times given";

/// All that a run knows beyond its report.
pub(crate) struct Rehearsal<'a> {
    pub(crate) action: &'a Action,
    /// The nodes that the action was about.
    pub(crate) nodes: Vec<Name>,
    /// The pods that were at work on them.
    pub(crate) pods_hit: Vec<Arc<Pod>>,
    /// Whether the action left every object as it was.
    pub(crate) was_idle: bool,
    /// What the API server refused of the action.
    pub(crate) refusals: Vec<Finding>,
    pub(crate) drains: Vec<NodeDrain>,
    pub(crate) baseline: Baseline,
    pub(crate) after: Situation,
}

/// What the action is to blame for.
pub(super) struct Harm<'a> {
    pub(super) outages: Vec<Outage>,
    pub(super) troubles: Vec<(&'a Holder, Trouble, Vec<&'a AffectedPod>)>,
    /// Bare pods that are gone.
    pub(super) lost: Vec<&'a Holder>,
    /// Workloads that end with fewer pods for any other reason.
    pub(super) short: Vec<&'a Holder>,
}

/// Takes out of the report what would have happened anyway, and adds the judgement and its findings.
pub(crate) fn judge(mut report: Report, rehearsal: &Rehearsal<'_>) -> Report {
    rehearsal.baseline.subtract_from(&mut report);

    let harm = rehearsal.harm();
    let fatal = report.findings.extract_if(.., |finding| FATAL.contains(&finding.rule));
    let as_error = |finding| Finding { severity: Severity::Error, ..finding };
    let mut findings: Vec<Finding> = fatal.chain(rehearsal.refusals.iter().cloned()).map(as_error).collect();
    findings.extend(rehearsal.findings_of(&harm, &report));
    findings.extend(rehearsal.leftovers_of_drain(&report.cluster));
    findings.extend(rehearsal.revisions_at_zero(&report.cluster));
    findings.extend(rehearsal.caveats(&report.cluster, &Behaviour::of(report.policy)));
    report.findings.extend(findings.iter().cloned());
    report.findings.sort();

    let is_preempted = |disruption: &Disruption| disruption.attribution.cause == Cause::Preemption;
    let needs_a_look = !report.findings.is_empty()
        || !report.breaches.is_empty()
        || report.disruptions.iter().any(is_preempted)
        || report.ending == Ending::Unsettled
        || rehearsal.baseline.situation.restless_since.is_some();
    let grade = match report.errors() + report.failures() {
        0 if needs_a_look => Grade::Warning,
        0 => Grade::Ok,
        _ => Grade::Failed,
    };
    let ends: Option<Vec<_>> = rehearsal.drains.iter().map(|drain| drain.finished).collect();
    let drained_after = ends.and_then(|ends| ends.into_iter().max()).map(|end| end.since(report.began));
    let verdict = verdict::sentence(rehearsal, &harm, &report, drained_after);

    let before = rehearsal.what_was_wrong();
    report.assumptions.splice(..0, before.iter().map(|problem| Topic::EarlierProblem.assume(problem)));
    if !report.disruptions.is_empty() || report.timeline.workloads.iter().any(|track| track.steps.len() > 1) {
        report.assumptions.push(Topic::Controller.assume(START_TIMES));
    }
    if !rehearsal.drains.is_empty() && report.cluster.objects(Kind::PodDisruptionBudget).len() == 0 {
        let message = "The input has no PodDisruptionBudget, so none holds the drain up";
        report.assumptions.push(Topic::MissingObject.assume(message));
    }
    let is_blamed: Set<_> = harm.troubles.iter().flat_map(|(.., pods)| pods).map(|pod| &pod.key).collect();
    let waited_before =
        rehearsal.baseline.situation.waiting.iter().filter(|key| !is_blamed.contains(key)).cloned().collect();
    let unplaced = is_blamed.into_iter().cloned().collect();
    let (drains, outages) = (rehearsal.drains.clone(), harm.outages);
    let judgement = Judgement {
        grade,
        verdict,
        drains,
        drained_after,
        outages,
        before,
        waited_before,
        unplaced,
        findings,
    };
    Report { judgement: Some(judgement), ..report }
}

impl Rehearsal<'_> {
    /// Whether it is shorter of pods, at its best, than it was before at its worst.
    fn is_worse_off(&self, holder: &Holder) -> bool {
        self.after.shortfalls(holder).min().unwrap_or(0)
            > self.baseline.situation.shortfalls(holder).max().unwrap_or(0)
    }

    fn harm(&self) -> Harm<'_> {
        let mut troubles = Vec::new();
        for ((holder, trouble), pods) in &self.after.troubles {
            let earlier: Set<_> =
                self.baseline.situation.affected_pods(holder, *trouble).iter().map(|pod| &pod.uid).collect();
            let new: Vec<_> = pods.iter().filter(|pod| !earlier.contains(&pod.uid)).collect();
            let has_grown =
                pods.len() > earlier.len() || self.action.changes(&holder.namespace, &holder.object);
            let lasts = self.after.lately(holder).len() <= 1 || self.is_worse_off(holder);
            if !new.is_empty() && has_grown && lasts {
                troubles.push((holder, *trouble, new));
            }
        }
        let explained: Set<&Holder> = troubles.iter().map(|(holder, ..)| *holder).collect();
        let services =
            self.after.tracks.iter().filter(|(_, track)| !track.is_batch).map(|(holder, _)| holder);
        let worse_off = services.filter(|holder| !explained.contains(holder) && self.is_worse_off(holder));
        let (lost, short) = worse_off
            .partition(|holder| holder.is_pod() && self.baseline.situation.tracks.contains_key(*holder));
        Harm { outages: outages(&self.baseline, &self.after), troubles, lost, short }
    }

    fn findings_of(&self, harm: &Harm<'_>, report: &Report) -> Vec<Finding> {
        let mut findings = Vec::new();
        // The longest comes first, and speaks for a workload that has several.
        let mut told = Set::default();
        for outage in harm.outages.iter().filter(|outage| told.insert(Holder::of(outage))) {
            let (holder, from) = (Holder::of(outage), format_duration(outage.from.since(report.began)));
            let (severity, length) = match outage.length() {
                Some(length) => (Severity::Warning, format_duration(length)),
                None => (Severity::Error, "good".to_owned()),
            };
            let message = format!("{holder} has no ready pod for {length}, from {from}");
            findings.push(Finding { severity, rule: Rule::WorkloadAtZero, object: holder.object, message });
        }
        for (holder, trouble, pods) in &harm.troubles {
            let (names, why) = (some_of(pods.iter().map(|pod| &pod.key.name)), &pods[0].why);
            let count = counted(pods.len(), "pod");
            let who =
                if holder.is_pod() { holder.to_string() } else { format!("{count} of {holder} ({names})") };
            let (rule, message) = match trouble {
                Trouble::Unplaced => (Rule::PodUnplaced, format!("no place for {who}: {why}")),
                Trouble::Stranded => (Rule::PodStranded, format!("no replacement for {who}: {why}")),
                Trouble::Outdated => (
                    Rule::RolloutStalled,
                    format!("the rollout of {holder} stalls, with {count} of the old template left"),
                ),
            };
            findings.push(Finding::error(rule, &holder.object, message));
        }
        let force =
            if self.drains.is_empty() { "" } else { "; kubectl drain evicts such a pod only with --force" };
        for pod in &harm.lost {
            let message = format!("{pod} has no owner, so nothing brings it back{force}");
            findings.push(Finding::warning(Rule::PodNotReplaced, &pod.object, message));
        }
        for holder in &harm.short {
            let Some(count) = self.after.last(holder) else { continue };
            let mut all = report.findings.iter().chain(&self.baseline.findings);
            let cause = all.find(|finding| finding.object == holder.object);
            let cause = cause.map(|finding| format!(": {}", finding.message)).unwrap_or_default();
            let wanted = counted(count.wanted, "pod");
            let message = format!("{holder} ends with {} of {wanted} ready{cause}", count.ready);
            findings.push(Finding::error(Rule::WorkloadShort, &holder.object, message));
        }
        findings
    }

    /// Only one revision of a blue-green Rollout serves, so the pods of the other are no cover for it.
    fn revisions_at_zero(&self, store: &Store) -> BTreeSet<Finding> {
        let mut hit: Map<&Uid, (&Arc<Workload>, usize)> = Map::default();
        for set in self.pods_hit.iter().filter_map(|pod| store.owner_of(&pod.meta)) {
            hit.entry(&set.meta.uid).or_insert((set, 0)).1 += 1;
        }
        let awaits_promotion = |set: &Workload| {
            let strategy = store.owner_of(&set.meta).map(|rollout| &rollout.strategy);
            matches!(strategy, Some(Strategy::Deployment(settings)) if settings.keeps_old_pods && settings.paused)
        };
        let lost = hit.into_values().filter(|(set, count)| *count >= set.wanted() && awaits_promotion(set));
        let finding = |(set, _): (&Arc<Workload>, usize)| {
            let holder = Holder::new(set.meta.namespace(), holder_of(store, set.kind(), &set.meta));
            let message = format!(
                "{holder} is between two revisions, and all pods of {} are on those nodes; if that one is active, it can be at zero meanwhile",
                set.meta.name()
            );
            Finding::warning(Rule::WorkloadAtZero, holder.object, message)
        };
        lost.map(finding).collect()
    }

    /// The data that evicted pods leave on the drained nodes, and the pods that come back to them.
    fn leftovers_of_drain(&self, store: &Store) -> BTreeSet<Finding> {
        let mut findings = BTreeSet::new();
        if self.drains.is_empty() {
            return findings;
        }
        let holder = |pod: &Pod| Holder::new(pod.meta.namespace(), holder_of(store, Kind::Pod, &pod.meta));
        let evicted = self.pods_hit.iter().filter(|pod| store.pod(&pod.meta.key, pod.uid()).is_none());
        for pod in evicted
            .clone()
            .filter(|pod| !pod.goes_with_its_node() && pod.spec.hints.safe_to_evict != Some(SafeToEvict::Yes))
        {
            // What a webhook adds is scratch space for its sidecar.
            let written = store
                .owner_of(&pod.meta)
                .map(|owner| &owner.template.spec)
                .filter(|spec| spec.containers.len() < pod.spec.containers.len());
            let is_injected = |spec: &&Arc<PodSpec>| spec.hints.local_volume.is_none();
            let Some(volume) =
                pod.spec.hints.local_volume.as_ref().filter(|_| written.filter(is_injected).is_none())
            else {
                continue;
            };
            let holder = holder(pod);
            let message =
                format!("{holder} leaves the data of its emptyDir or hostPath volume {volume} behind");
            findings.insert(Finding::warning(Rule::DataLeftBehind, holder.object, message));
        }
        let runs_once = |owner: &Owner| {
            CustomKind::named(&owner.kind).is_some_and(|kind| kind.replacement == Replacement::Never)
        };
        for pod in evicted.filter(|pod| pod.meta.owner.as_ref().is_some_and(runs_once)) {
            let holder = holder(pod);
            let message = format!("{holder} loses a pod that is at work, and may fail");
            findings.insert(Finding::warning(Rule::PodNotReplaced, holder.object, message));
        }
        let is_new =
            |pod: &&Arc<Pod>| pod.is_active() && self.pods_hit.iter().all(|old| old.uid() != pod.uid());
        for pod in store.all::<Pod>().filter(|pod| !pod.goes_with_its_node()) {
            let Some(node) = pod.node.as_ref().filter(|node| self.nodes.contains(node) && is_new(&pod))
            else {
                continue;
            };
            let holder = holder(pod);
            let message = format!(
                "a new pod of {holder} is back on {node}, because it tolerates the cordon, so the node is not empty"
            );
            findings.insert(Finding::warning(Rule::PodReturns, holder.object, message));
        }
        findings
    }

    /// Warnings that the answer may not be to the question that was meant.
    fn caveats(&self, store: &Store, behaviour: &Behaviour) -> Vec<Finding> {
        let has_vpas = store.objects(Kind::VerticalPodAutoscaler).len() > 0;
        let idle = |what: &str| {
            let message = format!("the input has no {what}, so that loop has nothing to act on");
            vec![Finding::warning(Rule::NothingToRestart, "Cluster", message)]
        };
        match self.action {
            Action::Restart(Some(Loop::Vertical)) if !has_vpas => idle("VerticalPodAutoscaler"),
            // No input shows what the recommender holds in memory, and the evictions can come hours later.
            Action::Restart(None | Some(Loop::Vertical)) if !behaviour.runs_holdfast => {
                let vpas = store.all::<VerticalAutoscaler>();
                let updating = vpas.filter(|vpa| !matches!(vpa.mode, UpdateMode::Off | UpdateMode::Initial));
                let keys: Vec<_> = updating.map(|vpa| &vpa.meta.key).collect();
                let message = format!(
                    "stock's recommender comes back without the day's memory peaks, so the targets of {} can drop. Their \
                     pods are then resized or evicted once they are 12 hours old, which this run may not show",
                    some_of(&keys)
                );
                if keys.is_empty() {
                    vec![]
                } else {
                    vec![Finding::warning(Rule::RestartLosesPeaks, "Cluster", message)]
                }
            }
            Action::Restart(Some(Loop::Autoscaler)) if self.was_idle => idle("node group with bounds"),
            Action::Restart(Some(Loop::Consolidation)) if store.objects(Kind::NodePool).len() == 0 => {
                idle("NodePool")
            }
            Action::Scale(kind, key, asked) => {
                let now = store.workload(*kind, key).map_or(*asked as usize, |workload| workload.wanted());
                let object = display_name(*kind, &key.name);
                let message = format!("{object} does not stay at {asked}: its controller takes it to {now}");
                if now == *asked as usize {
                    vec![]
                } else {
                    vec![Finding::warning(Rule::ScaleOverridden, object, message)]
                }
            }
            Action::Lose(_) => (store.in_namespace::<Pod>(well_known::SYSTEM_NAMESPACE))
                .filter(|pod| pod.mirror && pod.meta.name().starts_with("kube-apiserver"))
                .filter_map(|pod| pod.node.as_ref().filter(|node| self.nodes.contains(node)))
                .map(|node| {
                    let message = format!(
                        "{node} runs an API server; the answer holds only if the control plane outlives it"
                    );
                    Finding::warning(Rule::ControlPlaneLost, format!("Node/{node}"), message)
                })
                .collect(),
            _ => Vec::new(),
        }
    }

    fn what_was_wrong(&self) -> Vec<String> {
        let mut facts = Vec::new();
        if self.baseline.situation.restless_since.is_some() {
            facts.push(format!(
                "the cluster had not settled after {}; the deaths and short outages that it kept having are left out",
                format_duration(self.baseline.waited)
            ));
        }
        if !self.baseline.disruptions.is_empty() {
            let causes: BTreeSet<_> =
                self.baseline.disruptions.iter().map(|death| death.attribution.cause.name()).collect();
            let count = counted(self.baseline.disruptions.len(), "disruption");
            facts.push(format!("the cluster had {count} of its own ({})", some_of(causes)));
        }
        if self.baseline.would_scale_down {
            facts.push("the autoscaler had nodes to remove, so all scale-downs are left out".to_owned());
        }
        let down = self.down_before();
        if !down.is_empty() {
            facts.push(format!("{} had no ready pod: {}", counted(down.len(), "workload"), some_of(down)));
        }
        for ((holder, trouble), pods) in &self.baseline.situation.troubles {
            let (count, why) = (counted(pods.len(), "pod"), &pods[0].why);
            facts.push(match trouble {
                Trouble::Unplaced if holder.is_pod() => format!("{holder} was Pending: {why}"),
                Trouble::Unplaced => format!("{holder} had {count} Pending: {why}"),
                Trouble::Stranded => format!("{holder} had {count} stranded: {why}"),
                Trouble::Outdated => format!("the rollout of {holder} had not finished"),
            });
        }
        facts.extend(self.baseline.findings.iter().map(|finding| finding.message.clone()));
        facts.into_iter().map(|fact| format!("Before the action, {fact}")).collect()
    }

    pub(super) fn down_before(&self) -> Vec<&Holder> {
        let services = self
            .baseline
            .situation
            .tracks
            .iter()
            .filter(|(holder, track)| !track.is_batch && !holder.is_pod());
        services.filter(|(_, track)| track.last().is_some_and(is_down)).map(|(holder, _)| holder).collect()
    }
}
