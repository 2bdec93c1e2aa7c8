//! The input of a run, loaded and checked. `world` runs it.

use std::time::Duration;

use holdfast_control::{Control, EnabledLoops, PoolScope, Replica};
use holdfast_input::{GroupSpec, Input, InputError, Verb};
use holdfast_model::{Kind, Name, Object, Store, Time, well_known};
use holdfast_protocol::{Assumption, Loops, Policy, Settings};

use crate::api::all_objects;
use crate::assumptions::SCHEDULER_NAMES;
use crate::faults::Faults;
use crate::load::{self, Start};
use crate::script::{self, Script};

/// Where the simulated holdfast probes its webhook.
const OWN_NAMESPACE: &str = "holdfast";

/// How a simulation is run, beyond what its input says.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub policy: Policy,
    /// Overrides the scenario's.
    pub duration: Option<Duration>,
    /// Names and values that override the scenario's. Those that `Settings::set` refuses are ignored.
    pub settings: Vec<(Name, Name)>,
    pub faults: Faults,
    /// How many processes stand for election. With none, a single one runs the loops unelected.
    pub replicas: usize,
    /// Whether the timeline is to have all that a report draws. It changes nothing else.
    pub records_metrics: bool,
    /// Whether the report is to have a transcript. It changes nothing else.
    pub records_transcript: bool,
    /// Each CronJob runs at the start, and not by its schedule.
    pub runs_cron_jobs_once: bool,
    /// Karpenter only launches nodes.
    pub keeps_nodes: bool,
    /// Is told, every few simulated seconds, how long the run has lasted.
    pub on_progress: Option<fn(Duration)>,
}

/// Starts the loops, at time 0 and after each restart, from the settings and a seed.
pub type Starter<'a> = dyn Fn(&Settings, u64) -> Box<dyn Loops> + 'a;

/// A cluster at time 0 and a script, ready to be run with any number of seeds.
pub struct Simulation {
    pub(crate) start: Start,
    pub(crate) script: Script,
    pub(crate) options: Options,
    pub(crate) settings: Settings,
    /// The names of the settings that were given.
    given: Vec<Name>,
}

impl Simulation {
    pub fn new(mut input: Input, options: &Options) -> Result<Self, InputError> {
        let scenario = input.scenario.take().unwrap_or_default();
        let mut settings = Settings::under(options.policy);
        let mut given = Vec::new();
        let chosen: Vec<_> = scenario.settings.iter().chain(&options.settings).cloned().collect();
        for (name, value) in load::found_settings(&mut input, &chosen).iter().chain(&chosen) {
            given.push(name.clone());
            input.assumptions.extend(settings.set(name, value).ok().flatten());
        }
        if let Some(namespace) = input.autoscaler_namespace.take() {
            settings.autoscaler.namespace = namespace;
        }
        script::check_size(&input, &scenario)?;
        // The simulated cloud tags this cluster's groups with its name, so it needs one.
        settings.autoscaler.cluster_name.get_or_insert(Name::new_static("simulated"));
        let mut start = load::load(input, &scenario, &settings);
        let script = Script::new(scenario, options.duration, &mut start)?;
        Ok(Self { start, script, options: options.clone(), settings, given })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn was_given(&self, setting: &str) -> bool {
        self.given.iter().any(|name| name == setting)
    }

    /// Whether the input has pods on nodes that it does not have.
    pub fn lacks_nodes(&self) -> bool {
        self.start.premises.has_stand_in_nodes
    }

    /// Whether it has pods, and no manifest that would have to be placed first.
    pub fn is_dump(&self) -> bool {
        self.start.is_dump
    }

    pub fn has_steps(&self) -> bool {
        !self.script.steps.is_empty()
    }

    /// Time 0, the cluster then, and what had to be guessed of it.
    pub fn start(&self) -> (Time, &Store, impl Iterator<Item = &Assumption>) {
        (self.start.api.now, self.start.api.store(), self.start.remarks.assumptions.values())
    }

    pub fn enabled_loops(&self) -> EnabledLoops {
        let mut enabled_loops = all_loops();
        enabled_loops.consolidation = self.settings.behaviour.runs_holdfast && self.has(Kind::NodePool);
        if self.has_two_schedulers() {
            enabled_loops.scheduler_names = vec![well_known::HOLDFAST_SCHEDULER.into()];
        }
        enabled_loops.scheduler_names.extend(self.start.premises.other_schedulers.iter().cloned());
        enabled_loops
    }

    /// Leaves out the loops that have nothing to do, because they and their watches would only cost time.
    pub(crate) fn needed_loops(&self) -> EnabledLoops {
        let loops = self.enabled_loops();
        let vertical = if self.has(Kind::VerticalPodAutoscaler) { loops.vertical } else { None };
        EnabledLoops { vertical, autoscaler: self.has_work_for_autoscaler(), ..loops }
    }

    /// Starts holdfast's own loops, with an election if there are replicas.
    pub(crate) fn starter(&self, loops: EnabledLoops) -> impl Fn(&Settings, u64) -> Box<dyn Loops> {
        move |settings, seed| match self.options.replicas {
            0 => Box::new(Control::new(settings.clone(), loops.clone(), seed)),
            _ => Box::new(Replica::new(settings.clone(), loops.clone(), Some(replica_identity(seed)), seed)),
        }
    }

    /// A real holdfast serves one name, so where the input has both, the other is kube-scheduler's.
    pub(crate) fn has_two_schedulers(&self) -> bool {
        let keeps_stock = self.settings.actors.keeps_kube_scheduler && self.settings.behaviour.runs_holdfast;
        keeps_stock
            || SCHEDULER_NAMES.iter().all(|name| {
                let given = all_objects(self.start.api.store()).chain(&self.start.updates);
                given.chain(self.script.applied()).any(|object| match object {
                    Object::Pod(pod) => pod.spec.scheduler == *name,
                    Object::Workload(workload) => workload.template.spec.scheduler == *name,
                    _ => false,
                })
            })
    }

    /// A group that only stands for a number of nodes gives it none.
    pub(crate) fn has_work_for_autoscaler(&self) -> bool {
        let applied = self.script.verbs().flat_map(|verb| match verb {
            Verb::ApplyGroups(groups) => groups.as_slice(),
            _ => &[],
        });
        let is_work = |group: &GroupSpec| group.bounds.is_some() || group.rebalances || group.hook.is_some();
        self.start.node_groups.iter().chain(applied).any(is_work)
    }

    fn has(&self, kind: Kind) -> bool {
        self.start.api.store().objects(kind).chain(self.script.applied()).any(|object| object.kind() == kind)
    }
}

pub fn real_loops(settings: &Settings, seed: u64) -> Box<dyn Loops> {
    Box::new(Control::new(settings.clone(), all_loops(), seed))
}

/// The name under which the process that was started with this seed stands for election.
pub fn replica_identity(seed: u64) -> Name {
    format!("replica-{seed:x}").into()
}

/// Consolidation is left to a simulation that has NodePools.
pub fn all_loops() -> EnabledLoops {
    EnabledLoops {
        scheduler_names: SCHEDULER_NAMES.map(Name::new_static).into(),
        node_lifecycle: true,
        vertical: Some(Name::new_static(OWN_NAMESPACE)),
        autoscaler: true,
        is_only_autoscaler: true,
        consolidation: false,
        node_pools: PoolScope::All,
    }
}
