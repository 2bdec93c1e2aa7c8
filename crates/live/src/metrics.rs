//! The metrics of `run` and `watch`. Those without `holdfast_` in front have stock's names.

use holdfast_kube::exporter::Gauge;
use holdfast_kube::metrics;
use holdfast_ledger::Tally;
use holdfast_model::autoscaler::RemovalPurpose;
use holdfast_model::{Kind, Name, Time};
use holdfast_protocol::telemetry::{Comparison, Gauges, Observation, QueueGauges};
use holdfast_protocol::{Cause, Certainty, Event, EventKind, GroupStatus, Loop, Rule};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Labels = Vec<(&'static str, String)>;
// Families, so that a loop that does not run here shows nothing, rather than zeros.
type CounterFamily = Family<Labels, Counter>;
type GaugeFamily = Family<Labels, Gauge>;
type HistogramFamily = Family<Labels, Histogram>;

metrics! {
    holdfast_build_info: GaugeFamily = "1, with the version",
    holdfast_in_view: GaugeFamily = "1 while every watch that the work needs is up",
    holdfast_leading: GaugeFamily = "1 for each loop that this replica runs just now",
    holdfast_stock_twin: GaugeFamily = "1 for each loop that rests because stock is doing its work",
    holdfast_findings: CounterFamily = "Warnings of the loops",
    holdfast_gate_terminations: CounterFamily = "Pods that this replica has ended",
    holdfast_limit_allowed: GaugeFamily = "Pods that the DisruptionLimit allows in one window",
    holdfast_limit_remaining: GaugeFamily = "What is left of that",
    holdfast_paused: GaugeFamily = "1 during a pause",
    holdfast_dry_run_decisions: CounterFamily = "Decisions of a dry run, and how they compare with stock's",
    holdfast_terminations: CounterFamily = "Pods and nodes that have ended, whoever ended them",
    holdfast_unknown_cause_ratio: GaugeFamily = "The share of the last hour's terminations whose cause is unknown",
    holdfast_blind_spots: CounterFamily = "Times in which deaths may have gone unseen",
    holdfast_blind_seconds: CounterFamily = "How long those were",
    holdfast_ledger_seen_until_seconds: GaugeFamily = "The Unix time up to which the ledger's file is complete",
    leader_election_master_status: GaugeFamily = "1 for each Lease that this replica leads under",
    scheduler_schedule_attempts: CounterFamily = "Pods that were bound, and tries that found no room",
    scheduler_pending_pods: GaugeFamily = "Pods that wait for a node",
    scheduler_preemption_attempts: CounterFamily = "Tries that went on to look for victims",
    scheduler_preemption_victims: HistogramFamily = "Victims of one preemption" from Family::new_with_constructor(victim_buckets),
    scheduler_pod_scheduling_sli_duration_seconds: HistogramFamily = "From first seeing a pod until it is bound" from Family::new_with_constructor(wait_buckets),
    node_collector_zone_size: GaugeFamily = "Nodes in a zone",
    node_collector_unhealthy_nodes_in_zone: GaugeFamily = "Those that are not Ready",
    node_collector_zone_health: GaugeFamily = "The percentage that are Ready",
    taint_eviction_controller_pod_deletions: CounterFamily = "Pods that were deleted for a taint",
    vpa_updater_evicted_pods: CounterFamily = "Pods that were evicted for their size",
    vpa_updater_in_place_updated_pods: CounterFamily = "Pods that were resized in place",
    cluster_autoscaler_cluster_safe_to_autoscale: GaugeFamily = "1 while enough nodes are Ready",
    cluster_autoscaler_nodes_count: GaugeFamily = "Nodes by state",
    cluster_autoscaler_node_groups_count: GaugeFamily = "Node groups",
    cluster_autoscaler_node_group_min_count: GaugeFamily = "The minimum of a group",
    cluster_autoscaler_node_group_max_count: GaugeFamily = "The maximum of a group",
    cluster_autoscaler_node_group_target_count: GaugeFamily = "The target of a group",
    cluster_autoscaler_unschedulable_pods_count: GaugeFamily = "Pods that no node has room for",
    cluster_autoscaler_unneeded_nodes_count: GaugeFamily = "Nodes whose timer is running",
    cluster_autoscaler_scaled_up_nodes: CounterFamily = "Nodes that were asked for",
    cluster_autoscaler_scaled_down_nodes: CounterFamily = "Nodes that were removed",
    cluster_autoscaler_evicted_pods: CounterFamily = "Pods that were evicted for a scale-down",
}

// Both histograms have stock's buckets.
fn victim_buckets() -> Histogram {
    Histogram::new(exponential_buckets(1.0, 2.0, 7))
}

fn wait_buckets() -> Histogram {
    Histogram::new(exponential_buckets(0.01, 2.0, 20))
}

fn labels(pairs: &[(&'static str, &str)]) -> Labels {
    pairs.iter().map(|(name, value)| (*name, (*value).to_owned())).collect()
}

fn add(counters: &CounterFamily, pairs: &[(&'static str, &str)], count: usize) {
    counters.get_or_create(&labels(pairs)).inc_by(count as u64);
}

fn raise_to(counters: &CounterFamily, pairs: &[(&'static str, &str)], total: u64) {
    let counter = counters.get_or_create(&labels(pairs));
    counter.inc_by(total.saturating_sub(counter.get()));
}

fn set(gauges: &GaugeFamily, pairs: &[(&'static str, &str)], count: impl Into<usize>) {
    gauges.get_or_create(&labels(pairs)).set(count.into() as f64);
}

fn observe(histograms: &HistogramFamily, value: f64) {
    histograms.get_or_create(&Vec::new()).observe(value);
}

/// Leaves the family with one series that has no labels or, for `None`, with none.
fn set_or_clear(gauges: &GaugeFamily, count: Option<impl Into<usize>>) {
    gauges.clear();
    count.into_iter().for_each(|count| set(gauges, &[], count));
}

/// Leaves the family with one series for each of these values of the label.
fn set_all<'a>(gauges: &GaugeFamily, label: &'static str, rows: impl IntoIterator<Item = (&'a str, usize)>) {
    gauges.clear();
    rows.into_iter().for_each(|(value, count)| set(gauges, &[(label, value)], count));
}

/// The metrics of one process, and the methods that update them.
pub(crate) struct MetricsRecorder {
    metrics: Metrics,
    /// Each with its Lease, if it stands for election.
    loops: Vec<(Loop, Option<Name>)>,
    scheduler: Name,
    is_dry_run: bool,
}

impl MetricsRecorder {
    /// The counters start at 0, so that `increase` sees the first of each.
    pub(crate) fn new(loops: Vec<(Loop, Option<Name>)>, scheduler: Name, is_dry_run: bool) -> Self {
        let recorder = Self { metrics: Metrics::default(), loops, scheduler, is_dry_run };
        let all = &recorder.metrics;
        set(&all.holdfast_build_info, &[("version", env!("CARGO_PKG_VERSION"))], true);
        for rule in [Rule::WriteFailed, Rule::CloudCallFailed] {
            add(&all.holdfast_findings, &[("rule", rule.name())], 0);
        }
        recorder.on_leading(&[]);
        recorder.on_conflicts(&[]);
        for (control_loop, _) in &recorder.loops {
            match control_loop {
                _ if is_dry_run => {
                    Comparison::ALL.iter().for_each(|how| recorder.count_comparison(*control_loop, *how, 0))
                }
                Loop::Scheduler => {
                    recorder.count_attempts("scheduled", 0);
                    recorder.count_attempts("unschedulable", 0);
                    add(&all.scheduler_preemption_attempts, &[], 0);
                    recorder.count_terminations(Cause::Preemption, 0);
                }
                Loop::NodeLifecycle => recorder.count_terminations(Cause::Taint, 0),
                Loop::Vertical => {
                    add(&all.vpa_updater_in_place_updated_pods, &[], 0);
                    recorder.count_terminations(Cause::Resize, 0);
                }
                Loop::Consolidation => recorder.count_terminations(Cause::ScaleDown, 0),
                Loop::Autoscaler => {
                    add(&all.cluster_autoscaler_scaled_up_nodes, &[], 0);
                    recorder.count_removals(RemovalPurpose::Empty, 0);
                    recorder.count_removals(RemovalPurpose::Drain, 0);
                    recorder.count_terminations(Cause::ScaleDown, 0);
                }
            }
        }
        recorder
    }

    pub(crate) fn registry(&self) -> Registry {
        self.metrics.register(Registry::default())
    }

    pub(crate) fn on_observation(&self, observation: &Observation) {
        let all = &self.metrics;
        match observation {
            Observation::DryRunDecided(choice) => self.count_comparison(choice.by, choice.comparison, 1),
            // A dry run skips these: they have stock's names, and would be summed with the real ones.
            _ if self.is_dry_run => {}
            Observation::Leads(loops) => self.on_leading(loops),
            Observation::Follows(..) => {}
            Observation::Unschedulable { sought_victims } => {
                self.count_attempts("unschedulable", 1);
                add(&all.scheduler_preemption_attempts, &[], (*sought_victims).into());
            }
            Observation::Bound { waited } => {
                self.count_attempts("scheduled", 1);
                observe(&all.scheduler_pod_scheduling_sli_duration_seconds, waited.as_secs_f64());
            }
            Observation::VictimsChosen(count) => observe(&all.scheduler_preemption_victims, *count as f64),
            Observation::Terminated(cause) => self.count_terminations(*cause, 1),
            Observation::NodesAskedFor(count) => add(&all.cluster_autoscaler_scaled_up_nodes, &[], *count),
            Observation::NodeRemoved(purpose) => self.count_removals(*purpose, 1),
        }
    }

    pub(crate) fn on_event(&self, event: &Event) {
        if event.kind == EventKind::ResizedInPlace {
            add(&self.metrics.vpa_updater_in_place_updated_pods, &[], 1);
        }
    }

    pub(crate) fn on_finding(&self, rule: Rule) {
        add(&self.metrics.holdfast_findings, &[("rule", rule.name())], 1);
    }

    pub(crate) fn on_conflicts(&self, conflicts: &[Loop]) {
        for (which, _) in self.acting_loops() {
            set(&self.metrics.holdfast_stock_twin, &[("loop", which.name())], conflicts.contains(which));
        }
    }

    pub(crate) fn update_ledger(&self, tally: &Tally, seen_until: Option<Time>) {
        let all = &self.metrics;
        let zeros = |cause: Cause| Certainty::ALL.iter().map(move |sure| ((Kind::Pod, cause, *sure), 0));
        let classes = Cause::ALL.iter().copied().flat_map(zeros);
        for ((kind, cause, certainty), total) in classes.chain(tally.totals()) {
            let pairs = [("kind", kind.name()), ("cause", cause.name()), ("certainty", certainty.name())];
            raise_to(&all.holdfast_terminations, &pairs, total);
        }
        all.holdfast_unknown_cause_ratio.get_or_create(&Vec::new()).set(tally.unknown_share());
        raise_to(&all.holdfast_blind_spots, &[], tally.blind_spots);
        raise_to(&all.holdfast_blind_seconds, &[], tally.blind_for.as_secs());
        let seen_until = seen_until.unwrap_or_default().since(Time::default());
        all.holdfast_ledger_seen_until_seconds.get_or_create(&Vec::new()).set(seen_until.as_secs_f64());
    }

    pub(crate) fn update_loops(&self, Gauges { is_synced, limit, queue, zones, autoscaler }: Gauges) {
        let all = &self.metrics;
        set(&all.holdfast_in_view, &[], is_synced);
        if self.is_dry_run {
            return;
        }
        let remaining = limit.as_ref().map(|limit| limit.allowed.saturating_sub(limit.spent));
        set_or_clear(&all.holdfast_limit_allowed, limit.as_ref().map(|limit| limit.allowed));
        set_or_clear(&all.holdfast_limit_remaining, remaining);
        set_or_clear(&all.holdfast_paused, limit.map(|limit| limit.is_paused));
        let queues = queue.into_iter().flat_map(|QueueGauges { active, backing_off, unschedulable }| {
            [("active", active), ("backoff", backing_off), ("unschedulable", unschedulable)]
        });
        set_all(&all.scheduler_pending_pods, "queue", queues);

        let (size, health) = (&all.node_collector_zone_size, &all.node_collector_zone_health);
        let unhealthy = &all.node_collector_unhealthy_nodes_in_zone;
        [size, health, unhealthy].into_iter().for_each(GaugeFamily::clear);
        for zone in zones.iter() {
            let pairs = [("region", zone.region.as_str()), ("zone", zone.zone.as_str())];
            set(size, &pairs, zone.nodes);
            set(unhealthy, &pairs, zone.not_ready);
            set(health, &pairs, 100 * (zone.nodes - zone.not_ready) / zone.nodes.max(1));
        }

        let (status, unschedulable) = autoscaler.unzip();
        let cluster = status.as_ref().map(|status| &status.cluster);
        let is_healthy = cluster.map(|cluster| cluster.is_healthy.value);
        set_or_clear(&all.cluster_autoscaler_cluster_safe_to_autoscale, is_healthy);
        let unneeded = cluster.map(|cluster| cluster.candidates.value);
        set_or_clear(&all.cluster_autoscaler_unneeded_nodes_count, unneeded);
        let states = cluster.map(|cluster| cluster.nodes).into_iter().flat_map(|nodes| {
            let names = ["ready", "unready", "notStarted", "unregistered", "longUnregistered"];
            let counts =
                [nodes.ready, nodes.unready, nodes.not_started, nodes.unregistered, nodes.long_unregistered];
            names.into_iter().zip(counts)
        });
        set_all(&all.cluster_autoscaler_nodes_count, "state", states);
        let pods = unschedulable.map(|pods| ("unschedulable", pods));
        set_all(&all.cluster_autoscaler_unschedulable_pods_count, "type", pods);
        let count = status.as_ref().map(|status| ("autoscaled", status.groups.len()));
        set_all(&all.cluster_autoscaler_node_groups_count, "node_group_type", count);
        let set_by_group = |gauges, count: fn(&GroupStatus) -> usize| {
            let groups = status.iter().flat_map(|status| &status.groups);
            set_all(gauges, "node_group", groups.map(|group| (group.name.as_str(), count(group))));
        };
        set_by_group(&all.cluster_autoscaler_node_group_min_count, |group| group.min);
        set_by_group(&all.cluster_autoscaler_node_group_max_count, |group| group.max);
        set_by_group(&all.cluster_autoscaler_node_group_target_count, |group| group.target);
    }

    /// The loops that can lead or rest. A dry run has none.
    fn acting_loops(&self) -> &[(Loop, Option<Name>)] {
        if self.is_dry_run { &[] } else { &self.loops }
    }

    fn on_leading(&self, leading: &[Loop]) {
        for (which, lease) in self.acting_loops() {
            set(&self.metrics.holdfast_leading, &[("loop", which.name())], leading.contains(which));
            if let Some(lease) = lease {
                set(&self.metrics.leader_election_master_status, &[("name", lease)], leading.contains(which));
            }
        }
    }

    fn count_attempts(&self, result: &str, count: usize) {
        let pairs = [("profile", self.scheduler.as_str()), ("result", result)];
        add(&self.metrics.scheduler_schedule_attempts, &pairs, count);
    }

    fn count_removals(&self, purpose: RemovalPurpose, count: usize) {
        let reason = if purpose == RemovalPurpose::Empty { "empty" } else { "underutilized" };
        add(&self.metrics.cluster_autoscaler_scaled_down_nodes, &[("reason", reason)], count);
    }

    fn count_comparison(&self, by: Loop, comparison: Comparison, count: usize) {
        let pairs = [("loop", by.name()), ("comparison", comparison.name())];
        add(&self.metrics.holdfast_dry_run_decisions, &pairs, count);
    }

    fn count_terminations(&self, cause: Cause, count: usize) {
        let all = &self.metrics;
        add(&all.holdfast_gate_terminations, &[("cause", cause.name())], count);
        match cause {
            Cause::Taint => add(&all.taint_eviction_controller_pod_deletions, &[], count),
            Cause::Resize => add(&all.vpa_updater_evicted_pods, &[], count),
            Cause::ScaleDown => {
                add(&all.cluster_autoscaler_evicted_pods, &[("eviction_result", "succeeded")], count)
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use holdfast_protocol::AutoscalerStatus;
    use prometheus_client::encoding::text::encode;

    use super::*;

    #[test]
    fn a_name_from_the_cloud_stays_inside_its_label_and_a_standby_shows_no_gauge_of_a_loop() {
        let recorder = MetricsRecorder::new(vec![(Loop::Autoscaler, None)], Name::default(), false);
        let text_with = |autoscaler| {
            recorder.update_loops(Gauges { autoscaler, ..Gauges::default() });
            let mut text = String::new();
            encode(&mut text, &recorder.registry()).unwrap();
            text
        };
        let groups = vec![GroupStatus { name: "a\"} 1\nb\\".into(), max: 7, ..GroupStatus::default() }];
        let text = text_with(Some((Arc::new(AutoscalerStatus { groups, ..AutoscalerStatus::default() }), 0)));
        assert!(text.contains(r#"group_max_count{node_group="a\"} 1\nb\\"} 7"#), "{text}");
        assert!(!text_with(None).contains("\ncluster_autoscaler_cluster_safe_to_autoscale"));
    }
}
