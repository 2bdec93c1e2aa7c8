//! The simulated cluster: an API server, workload controllers and kubelets in virtual time, with the
//! real control loops running against them.
//!
//! Internal to holdfast, with no stable interface. It never touches the network.

mod actors;
pub mod api;
mod assumptions;
mod cloud;
mod expectations;
mod faults;
mod guards;
mod link;
mod load;
mod nodes;
mod promises;
mod report;
mod script;
mod spread;
mod steps;
mod symptoms;
mod timeline;
pub mod whatif;
mod world;

use std::time::Duration;

use holdfast_control::{Control, EnabledLoops, Replica};
use holdfast_input::{GroupSpec, Input, InputError, Verb};
use holdfast_model::{Kind, Name, Object, Store, Time, well_known};
use holdfast_protocol::{Assumption, Loops, Policy, Settings};

pub use crate::actors::{Blocker, Footprint, Leaked, NodeDrain, Resized, SlowStart};
use crate::assumptions::SCHEDULER_NAMES;
pub use crate::cloud::{GroupState, ScaleUp};
pub use crate::faults::Faults;
pub use crate::guards::Episode;
use crate::load::Start;
pub use crate::load::new_nodes;
pub use crate::report::{Checked, Ending, NodeState, PodState, Report};
use crate::script::Script;
pub use crate::spread::{Frequency, Range, RunStatistics};
pub use crate::timeline::{Allowance, ClusterMetrics, Count, NodeStatus, Steps, Timeline, Track};
use crate::world::World;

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
}

/// Starts the loops, at time 0 and after each restart, from the settings and a seed.
pub type Starter<'a> = dyn Fn(&Settings, u64) -> Box<dyn Loops> + 'a;

/// A cluster at time 0 and a script, ready to be run with any number of seeds.
pub struct Simulation {
    start: Start,
    script: Script,
    policy: Policy,
    settings: Settings,
    /// The names of those that were given.
    given: Vec<Name>,
    faults: Faults,
    replicas: usize,
    records_metrics: bool,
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
        Ok(Self {
            start,
            script,
            policy: options.policy,
            settings,
            given,
            faults: options.faults,
            replicas: options.replicas,
            records_metrics: options.records_metrics,
        })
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

    pub fn has_steps(&self) -> bool {
        !self.script.steps.is_empty()
    }

    /// Time 0, the cluster then, and what had to be guessed of it.
    pub fn start(&self) -> (Time, &Store, impl Iterator<Item = &Assumption>) {
        (self.start.api.now, self.start.api.store(), self.start.remarks.assumptions.values())
    }

    /// Fails only if a step names something that is gone by its time.
    pub fn run(&self, seed: u64) -> Result<Report, InputError> {
        self.in_world(seed, |world| world.run())
    }

    fn in_world<T>(&self, seed: u64, play: impl FnOnce(World<'_>) -> T) -> T {
        let mut enabled_loops = self.enabled_loops();
        // With nothing to size, that loop and its watches would only cost time.
        enabled_loops.vertical.take_if(|_| !self.has_vertical_autoscalers());
        enabled_loops.autoscaler = self.has_work_for_autoscaler();
        let starter = |settings: &Settings, seed| -> Box<dyn Loops> {
            let (settings, enabled_loops) = (settings.clone(), enabled_loops.clone());
            match self.replicas {
                0 => Box::new(Control::new(settings, enabled_loops, seed)),
                _ => Box::new(Replica::new(settings, enabled_loops, Some(replica_identity(seed)), seed)),
            }
        };
        play(World::new(self, seed, &starter, &enabled_loops))
    }

    /// Runs other loops than holdfast's own, such as ones that a test has broken on purpose.
    pub fn run_with(&self, seed: u64, starter: &Starter<'_>) -> Result<Report, InputError> {
        World::new(self, seed, starter, &self.enabled_loops()).run()
    }

    pub fn enabled_loops(&self) -> EnabledLoops {
        let mut enabled_loops = all_loops();
        if self.has_two_schedulers() {
            enabled_loops.scheduler_names = vec![well_known::HOLDFAST_SCHEDULER.into()];
        }
        enabled_loops
    }

    /// A real holdfast serves one name, so where the input has both, the other is kube-scheduler's.
    fn has_two_schedulers(&self) -> bool {
        let store = self.start.api.store();
        let applied = || {
            self.script.verbs().flat_map(|verb| match verb {
                Verb::Apply(objects) => objects.as_slice(),
                _ => &[],
            })
        };
        let is_named = |name: &&str| {
            let stored = Kind::ALL.iter().flat_map(|kind| store.objects(*kind));
            stored.chain(&self.start.updates).chain(applied()).any(|object| match object {
                Object::Pod(pod) => pod.spec.scheduler == *name,
                Object::Workload(workload) => workload.template.spec.scheduler == *name,
                _ => false,
            })
        };
        SCHEDULER_NAMES.iter().all(is_named)
    }

    /// A group that only stands for a number of nodes gives it none.
    fn has_work_for_autoscaler(&self) -> bool {
        let applied = self.script.verbs().flat_map(|verb| match verb {
            Verb::ApplyGroups(groups) => groups.as_slice(),
            _ => &[],
        });
        let is_work = |group: &GroupSpec| group.bounds.is_some() || group.rebalances || group.hook.is_some();
        self.start.node_groups.iter().chain(applied).any(is_work)
    }

    fn has_vertical_autoscalers(&self) -> bool {
        let kind = Kind::VerticalPodAutoscaler;
        let applies_one = |verb: &Verb| matches!(verb, Verb::Apply(objects) if objects.iter().any(|object| object.kind() == kind));
        self.start.api.store().objects(kind).len() > 0 || self.script.verbs().any(applies_one)
    }
}

pub fn real_loops(settings: &Settings, seed: u64) -> Box<dyn Loops> {
    Box::new(Control::new(settings.clone(), all_loops(), seed))
}

/// The name under which the process that was started with this seed stands for election.
pub fn replica_identity(seed: u64) -> Name {
    format!("replica-{seed:x}").into()
}

pub fn all_loops() -> EnabledLoops {
    EnabledLoops {
        scheduler_names: SCHEDULER_NAMES.map(Name::new_static).into(),
        node_lifecycle: true,
        vertical: Some(Name::new_static(OWN_NAMESPACE)),
        autoscaler: true,
    }
}
