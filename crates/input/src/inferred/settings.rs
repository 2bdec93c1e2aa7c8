//! Settings, from the command lines of the programs that the input runs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use holdfast_model::text::{clipped, some_of};
use holdfast_model::{Name, Object, well_known};
use holdfast_protocol::{Settings, Topic};

use super::ProgramReplica;
use crate::components::command_line::Flag;
use crate::components::program::{CONFIG, DRY_RUN, NAMESPACE, Program};
use crate::{Basis, FoundSetting, Input, Located};

pub(super) fn infer(replicas: Vec<ProgramReplica>, input: &mut Input) {
    let mut by_program: BTreeMap<Program, Vec<ProgramReplica>> = BTreeMap::new();
    let mut hosted = BTreeSet::new();
    for replica in replicas.into_iter().filter(ProgramReplica::is_running) {
        if replica.serves_another_cluster() {
            hosted.insert(replica.object.to_string());
        } else {
            by_program.entry(replica.command_line.program).or_default().push(replica);
        }
    }
    if !hosted.is_empty() {
        let why =
            "not in kube-system, so taken for a part of another control plane, whose flags do not count";
        input.assumptions.push(Topic::Setting.assume(format!("{}: {why}", some_of(&hosted))).about(&hosted));
    }
    for (program, mut replicas) in by_program {
        replicas.sort_by_key(|replica| Reverse(replica.precedence()));
        let Some((chosen, others)) = replicas.split_first() else { continue };
        input.programs.push(program);
        let assume =
            |message| Topic::Setting.assume(message).about(replicas.iter().map(|replica| &replica.object));
        input.assumptions.extend(disagreements(chosen, others).into_iter().map(assume));
        chosen.command_line.flags.iter().for_each(|flag| apply_flag(chosen, flag, input));
    }
}

fn apply_flag(replica: &ProgramReplica, Flag { name, value, path }: &Flag, input: &mut Input) {
    let ProgramReplica { object, command_line, container } = replica;
    let mut assume = |message: &str| input.assume_of(Topic::Setting, object, message);
    match (name.as_str(), Settings::default().set(name, value)) {
        (NAMESPACE, _) => {
            let namespace = if value.contains('$') { object.meta().namespace() } else { value };
            input.autoscaler_namespace = Some(namespace.clone());
        }
        (CONFIG, _) => {
            assume("its --config file is not read, so the scheduler is taken to have the default profile")
        }
        (DRY_RUN, _) if command_line.is_dry_run() => {
            assume("it has --dry-run, but any policy in the input is played")
        }
        // The simulated cloud stands in for any provider.
        (DRY_RUN, _) | ("cloud-provider", Err(_)) => {}
        (_, Err(problem)) => assume(&format!("a flag is ignored, because of {}", clipped(&problem, 300))),
        (_, Ok(_)) => {
            if !replica.repeats(name) {
                input.settings.retain(|earlier| earlier.value.name != *name);
            }
            let (name, value, key) = (name.clone(), value.clone(), object.key().clone());
            let value = FoundSetting { name, value, basis: Basis::CommandLine, kind: object.kind(), key };
            input.settings.push(Located { value, origin: container.join(path.clone()) });
        }
    }
}

fn disagreements(chosen: &ProgramReplica, others: &[ProgramReplica]) -> Vec<String> {
    let flags = others.iter().chain([chosen]).flat_map(|replica| &replica.command_line.flags);
    let names: BTreeSet<&Name> = flags.map(|flag| &flag.name).filter(|name| *name != CONFIG).collect();
    let describe = |replica: &ProgramReplica, name| match replica.values(name).join(" and ") {
        values if values.is_empty() => format!("{} has none", replica.object),
        values => format!("{} has {values}", replica.object),
    };
    let disagreement = |name| {
        let differing = others.iter().filter(|other| other.values(name) != chosen.values(name));
        let rest = some_of(differing.map(|other| describe(other, name)));
        let (program, counted) = (chosen.command_line.program, describe(chosen, name));
        let message =
            format!("The replicas of {program} disagree on {name}: {counted}, which counts, but {rest}");
        (!rest.is_empty()).then_some(message)
    };
    names.into_iter().map(Name::as_str).filter_map(disagreement).collect()
}

impl ProgramReplica {
    fn values(&self, name: &str) -> Vec<&str> {
        let flags = self.command_line.flags.iter().filter(|flag| flag.name == name);
        flags.map(|flag| flag.value.as_str()).collect()
    }

    /// Whether each use of the flag adds to a list. Of any other flag, the last counts.
    fn repeats(&self, name: &str) -> bool {
        let after = |times| {
            let mut settings = Settings::default();
            self.values(name).repeat(times).iter().for_each(|value| drop(settings.set(name, value)));
            settings
        };
        after(1) != after(2)
    }

    fn is_running(&self) -> bool {
        match &self.object {
            Object::Pod(pod) => !pod.is_finished(),
            Object::Workload(workload) => workload.replicas != Some(0),
            _ => false,
        }
    }

    /// Clusters host each other's control planes, as with vcluster, Gardener and HyperShift.
    fn serves_another_cluster(&self) -> bool {
        let namespace = self.object.meta().namespace();
        let is_ours =
            matches!(namespace.as_str(), well_known::SYSTEM_NAMESPACE | well_known::DEFAULT_NAMESPACE)
                || namespace.starts_with("openshift-kube-")
                || matches!(&self.object, Object::Pod(pod) if pod.mirror);
        self.command_line.program.is_control_plane() && !is_ours
    }

    /// The replica with the greatest value is used. A manifest outranks a dump, since it is applied over it, and a
    /// workload outranks its pods, since they come to match it.
    fn precedence(&self) -> impl Ord + use<> {
        let meta = self.object.meta();
        let is_default = self.command_line.last("recommender-name").is_none_or(|name| name == "default");
        (is_default, meta.uid.is_empty(), self.object.kind().is_workload(), meta.created)
    }
}
