//! One run: the cluster, the cloud, the loops and the script, in the order of virtual time.

mod cloud;
mod history;
mod kube_scheduler;
mod process;
mod process_faults;
mod rehearsal;
mod script;

use std::time::Duration;

use holdfast_control::EnabledLoops;
use holdfast_input::{InputError, Located, Step};
use holdfast_model::catalog::InstanceCatalog;
use holdfast_model::vertical::VerticalAutoscaler;
use holdfast_model::{Change, DisruptionLimit, Kind, Name, Object, Store, Time, TimerQueue, well_known};
use holdfast_protocol::{EvictionAnswer, Input, Loop};

use self::history::History;
use self::kube_scheduler::KubeScheduler;
use self::process::Process;
use self::process_faults::ProcessFaults;
use crate::actors::{Cluster, Context};
use crate::api::Leases;
use crate::assumptions::{CronRuns, Premises};
use crate::cloud::Cloud;
use crate::doubt::Doubt;
use crate::guards::{self, Guards};
use crate::link::Link;
use crate::promises::Checker;
use crate::report::{Ending, Report};
use crate::simulation::{Options, Simulation, Starter};
use crate::steps::Kubectl;
use crate::whatif::doubts;

/// The cluster has settled when nothing has changed for this long and no timer is pending.
const QUIET_PERIOD: Duration = Duration::from_secs(30 * 60);
const PROGRESS_EVERY: Duration = Duration::from_secs(5);
/// How long after the last step a run without a duration is given to settle.
const MAX_SETTLING_TIME: Duration = Duration::from_secs(24 * 3600);

impl Simulation {
    /// Fails only if a step names something that is gone by its time.
    pub fn run(&self, seed: u64) -> Result<Report, InputError> {
        let loops = self.needed_loops();
        let report = World::new(self, seed, &self.starter(loops.clone()), &loops).run()?;
        let mut doubts = doubts::of_capacity(&self.start.premises, &report, |_| true);
        // A pod that nothing here could place says so itself.
        doubts.retain(|doubt| {
            report.failures() == 0 && matches!(doubt, Doubt::GroupBounds(_) | Doubt::Karpenter(_))
        });
        Ok(doubts::with_doubts(report, doubts))
    }

    /// Runs other loops than holdfast's own, such as ones that a test has broken on purpose.
    pub fn run_with(&self, seed: u64, starter: &Starter<'_>) -> Result<Report, InputError> {
        World::new(self, seed, starter, &self.enabled_loops()).run()
    }
}

/// The whole state of one run.
struct World<'a> {
    simulation: &'a Simulation,
    starter: &'a Starter<'a>,
    seed: u64,
    began: Time,
    /// `None` to run until the cluster settles.
    duration: Option<Duration>,
    on_progress: Option<fn(Duration)>,
    last_step: Time,
    last_change: Time,
    cluster: Cluster,
    cloud: Cloud,
    processes: Vec<Process>,
    /// Only where holdfast is the second scheduler.
    kube_scheduler: Option<KubeScheduler>,
    leases: Leases,
    process_faults: ProcessFaults,
    guards: Guards,
    checker: Checker,
    kubectl: Kubectl,
    steps: TimerQueue<&'a Located<Step>>,
    /// While the API server is down, the steps that wait for it.
    outage: Option<Vec<&'a Located<Step>>>,
    /// When metrics are next read.
    reading_at: Time,
    history: History,
    /// The run is only to tell whether the autoscaler removes a node.
    stops_at_scale_down: bool,
}

impl<'a> World<'a> {
    fn new(simulation: &'a Simulation, seed: u64, starter: &'a Starter<'a>, loops: &EnabledLoops) -> Self {
        let Simulation { start, settings, options: Options { faults, replicas, .. }, .. } = simulation;
        let began = start.api.now;
        let mut steps = TimerQueue::default();
        for step in &simulation.script.steps {
            steps.add(began + step.value.at, step);
        }
        let cron_runs = match (&simulation.script.action, simulation.script.duration) {
            (Some(_), _) => CronRuns::WhenApplied,
            (None, Some(_)) if !simulation.options.runs_cron_jobs_once => CronRuns::OnSchedule,
            (None, _) => CronRuns::Once,
        };
        let open_ended = if simulation.script.action.is_some() {
            QUIET_PERIOD
        } else {
            MAX_SETTLING_TIME - QUIET_PERIOD * 2
        };
        let horizon =
            began + simulation.script.duration.unwrap_or(simulation.script.last_step() + open_ended);
        let catalog = InstanceCatalog::in_force(start.api.store());
        let spares_underutilized =
            simulation.script.action.is_some() && !catalog.is_some_and(|catalog| catalog.has_prices());
        let mut api = start.api.clone();
        api.transcript = simulation.options.records_transcript.then(Vec::new);
        let cluster = Cluster::new(Context::new(
            api,
            start.remarks.clone(),
            Premises {
                cron_runs,
                horizon,
                keeps_nodes: simulation.options.keeps_nodes,
                spares_underutilized,
                ..start.premises.clone()
            },
            seed,
        ));
        let history = History::new(simulation, &cluster);
        let guard_options = guards::options(settings);
        let link =
            |index: usize| Link::new(seed ^ (index as u64) << 48, loops.watched(settings), settings, *faults);
        Self {
            simulation,
            starter,
            seed,
            began,
            duration: simulation.script.duration,
            on_progress: simulation.options.on_progress,
            last_step: began + simulation.script.last_step().max(faults.until.unwrap_or_default()),
            last_change: began,
            cluster,
            cloud: Cloud::new(began, &start.node_groups, start.api.store(), settings),
            processes: (0..*replicas.max(&1)).map(|index| Process::new(link(index), began)).collect(),
            kube_scheduler: None,
            leases: Leases::default(),
            process_faults: ProcessFaults::new(faults, began, seed),
            checker: Checker::new(simulation, loops, guard_options.as_ref()),
            guards: Guards::new(guard_options, start.api.store(), *faults, seed),
            kubectl: Kubectl { last_applied: start.manifests.clone() },
            steps,
            outage: None,
            reading_at: began,
            history,
            stops_at_scale_down: false,
        }
    }

    fn run(mut self) -> Result<Report, InputError> {
        self.start_cluster();
        let (end, ending) = self.play()?;
        Ok(self.into_report(end, ending))
    }

    fn start_cluster(&mut self) {
        // The controllers have done their first work before the scheduler looks.
        self.dispatch_changes();
        self.run_cluster();
        self.cluster.finish_starting();
        self.history.symptoms.on_disturbance(self.began);
        self.kubectl.apply(&mut self.cluster, &self.simulation.start.updates);
        self.dispatch_changes();
        let start = || KubeScheduler::start(&self.cluster.cx.api, &self.simulation.settings, self.seed);
        self.kube_scheduler = self.simulation.has_two_schedulers().then(start);
    }

    /// Returns when the run ends, and how.
    fn play(&mut self) -> Result<(Time, Ending), InputError> {
        let mut limit =
            self.duration.map_or(self.last_step + MAX_SETTLING_TIME, |duration| self.began + duration);
        let mut told_at = self.began;
        while let Some(now) = self.next_time().filter(|now| *now <= limit) {
            if let Some(tell) = self.on_progress.filter(|_| told_at + PROGRESS_EVERY <= now) {
                told_at = now;
                tell(Duration::from_secs(now.since(self.began).as_secs()));
            }
            self.history.monitor.iter_mut().for_each(|monitor| monitor.on_idle(&self.cluster, Some(now)));
            self.cluster.cx.api.now = now;
            while let Some(step) = self.steps.pop_due(now) {
                self.take_step(step)?;
            }
            self.run_process_faults();
            (0..self.processes.len()).for_each(|index| self.serve_requests(index));
            self.run_kube_scheduler();
            self.run_cloud();
            self.run_nodes();
            self.run_cluster();
            (0..self.processes.len()).for_each(|index| self.run_process(index));
            self.read_metrics();
            let is_scaling = self.processes.iter().any(|process| process.is_running(Loop::Autoscaler));
            self.checker.set_synced(now, is_scaling && self.outage.is_none() && self.cloud.is_up);
            if self.stops_at_scale_down && self.has_scaled_down() {
                limit = now;
            }
            if self.duration.is_none()
                && let Some(at) = self.give_up_at()
            {
                limit = limit.min(at);
            }
        }

        let settled_at = self.quiet_since();
        Ok(match self.duration {
            Some(_) => (limit, Ending::TimeUp),
            None if self.next_time().is_some() => (limit, Ending::Unsettled),
            None => (limit.min(settled_at + QUIET_PERIOD), Ending::Settled(settled_at.since(self.began))),
        })
    }

    fn has_scaled_down(&self) -> bool {
        self.history
            .disruptions
            .iter()
            .any(|death| death.attribution.cause == holdfast_protocol::Cause::ScaleDown)
    }

    fn now(&self) -> Time {
        self.cluster.now()
    }

    fn next_time(&self) -> Option<Time> {
        let cluster = if self.outage.is_none() { self.cluster.next_time() } else { None };
        let times = [
            self.steps.next_time(),
            cluster,
            self.cloud.next_time(),
            self.processes.iter().filter_map(Process::next_time).min(),
            self.kube_scheduler.as_ref().and_then(KubeScheduler::next_time),
            self.process_faults.next_time(),
            self.cluster.hosts.next_time(),
            self.guards.next_time(),
        ];
        let next = times.into_iter().flatten().min();
        // Readings and elections go on for as long as the run does, and do not make it longer.
        let goes_on = |at: &Time| {
            next.is_some()
                || self.duration.is_some()
                || *at <= self.quiet_since() + QUIET_PERIOD
                || has_paced_rollout(self.cluster.store())
        };
        let routine =
            self.processes.iter().filter_map(Process::next_election_time).chain(self.next_reading()).min();
        next.into_iter().chain(routine.filter(goes_on)).min().map(|time| time.max(self.now()))
    }

    fn quiet_since(&self) -> Time {
        self.last_change.max(self.last_step).max(self.cluster.cx.last_usage_change())
    }

    /// When to stop, if more time would bring nothing but further rounds of a loop.
    fn give_up_at(&self) -> Option<Time> {
        let last_input = self.last_step.max(self.cluster.cx.last_usage_change());
        let at = self.history.symptoms.give_up_at(last_input, QUIET_PERIOD)?;
        (!self.cluster.drains.wait_out_grace(&self.cluster.cx)).then_some(at)
    }

    /// One that is due while the loops or the API server are down waits for them.
    fn next_reading(&self) -> Option<Time> {
        let is_wanted = holdfast_control::has_autoscaled_pods(self.cluster.store());
        let is_possible = self.processes.iter().any(Process::is_answering) && self.outage.is_none();
        (is_wanted && is_possible).then_some(self.reading_at)
    }

    fn read_metrics(&mut self) {
        let (now, interval) = (self.now(), self.simulation.settings.recommender_interval);
        if self.next_reading().is_none_or(|at| now < at) {
            return;
        }
        // Metrics are collected on a beat of their own, which no restart shifts.
        let collected_at = now.last_tick(self.began, interval);
        self.reading_at = collected_at + interval;
        let usage = if self.cluster.cx.has_metrics {
            Ok(self.cluster.metrics.samples(&self.cluster.cx, collected_at))
        } else {
            Err(Name::new_static("metrics.k8s.io is unavailable"))
        };
        for process in self.processes.iter_mut().filter(|process| process.is_answering()) {
            process.link.send_usage(now, Input::Usage(usage.clone()));
        }
    }

    /// What happens on the machines goes on while the API server is down.
    fn run_nodes(&mut self) {
        if self.cluster.hosts.advance_hosts(&mut self.cluster.cx) {
            self.last_change = self.now();
            self.dispatch_changes();
        }
        while self.guards.step(&mut self.cluster, &mut self.checker, self.outage.is_none()) {
            self.dispatch_changes();
        }
    }

    fn run_cluster(&mut self) {
        while self.outage.is_none() && self.cluster.step() {
            for eviction in std::mem::take(&mut self.cluster.cx.webhook_calls.unsent) {
                self.call_webhook(eviction);
            }
            self.dispatch_changes();
        }
    }

    fn answer(&mut self, id: u64, answer: EvictionAnswer) {
        let is_granted = answer == EvictionAnswer::Granted;
        if let Some(victim) = self.cluster.on_answer(id, answer)
            && is_granted
        {
            self.checker.on_granted(&self.cluster.cx.api, &victim);
        }
        self.dispatch_changes();
    }

    /// Tells everyone what has changed in the API, and what that in turn changes at once.
    fn dispatch_changes(&mut self) {
        let now = self.now();
        while let changes @ [_, ..] = self.cluster.cx.api.take_changes().as_slice() {
            for change in changes {
                if !is_bookkeeping(change) {
                    self.last_change = now;
                }
                self.checker.on_change(&self.cluster.cx.api, change);
                self.processes.iter_mut().for_each(|process| process.link.notify(now, change));
                self.kube_scheduler.iter_mut().for_each(|scheduler| scheduler.link.notify(now, change));
                self.cluster.on_change(change);
                self.guards.on_change(now, change);
                self.history.bill.on_change(now, self.cluster.store(), change);
                self.history.symptoms.on_change(now, change);
                self.history.workloads.on_change(&self.cluster, change);
                self.history.monitor.iter_mut().for_each(|monitor| monitor.on_change(&self.cluster, change));
            }
        }
        for node in self.cluster.cx.take_contact_changes() {
            self.history.workloads.on_contact(&self.cluster, &node);
            self.history.symptoms.outages.on_contact(&self.cluster, &node);
            self.history.monitor.iter_mut().for_each(|monitor| monitor.on_node(&self.cluster, &node));
        }
        self.guards.notice_hosts(&mut self.cluster);
        let deaths = self.cluster.cx.api.take_deaths();
        self.history.symptoms.on_deaths(&mut self.cluster, &self.cloud, &deaths);
        self.history.disruptions.extend(deaths);
    }
}

/// A cluster has settled though heartbeats, the loops' own records and recommendations still move.
fn is_bookkeeping(change: &Change) -> bool {
    change.latest().map(Object::kind).is_some_and(|kind| {
        matches!(kind, Kind::ConfigMap | Kind::Lease | Kind::DisruptionLimit)
            || matches!(kind, Kind::VerticalPodAutoscaler | Kind::VerticalPodAutoscalerCheckpoint)
    })
}

/// Whether pods wait for their turn to be resized, which time alone will bring.
fn has_paced_rollout(store: &Store) -> bool {
    let mut holds =
        store.all::<VerticalAutoscaler>().filter_map(|vpa| vpa.status.condition(well_known::UPDATE_HELD));
    DisruptionLimit::pausing(store).is_none()
        && holds.any(|hold| hold.detail.reason == well_known::HELD_BY_LIMIT)
}
