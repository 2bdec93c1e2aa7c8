//! A scenario, checked against the cluster before anything runs.

use std::collections::BTreeSet;
use std::time::Duration;

use holdfast_input::{
    Expectation, GroupSpec, Input, InputError, Located, Origin, Part, Scenario, Scope, Step, Target, Verb,
};
use holdfast_model::text::{counted, many_of, some_of, suggestion};
use holdfast_model::{Key, Kind, Map, Name, Node, Object, Strategy, Workload, format_duration, well_known};
use holdfast_protocol::Topic;

use crate::actors::GENERATED_SUFFIX_LENGTH;
use crate::api::{all_objects, key_of, kind_and_key};
use crate::assumptions::Guesses;
use crate::load::{Start, caveats};

/// Over three times the largest cluster that Kubernetes supports.
pub(crate) const MAX_PODS: usize = 500_000;

/// A scenario's steps and expectations, checked against the cluster.
pub(crate) struct Script {
    /// `None` to run until the cluster settles.
    pub(crate) duration: Option<Duration>,
    /// Every target has its namespace.
    pub(crate) steps: Vec<Located<Step>>,
    pub(crate) expectations: Vec<Expectation>,
    /// What `whatif` applies once the cluster has settled.
    pub(crate) action: Option<Vec<Verb>>,
}

impl Script {
    pub(crate) fn new(
        scenario: Scenario,
        duration: Option<Duration>,
        start: &mut Start,
    ) -> Result<Self, InputError> {
        let duration = duration.or(scenario.duration);
        let store = start.api.store();
        let stored = all_objects(store).map(kind_and_key);
        let mut names = Names {
            known: std::mem::take(&mut start.named).into_iter().chain(stored).collect(),
            namespace: scenario.namespace.unwrap_or(Name::new_static(well_known::DEFAULT_NAMESPACE)),
            stateful_sets: Map::default(),
            groups: start.node_groups.clone(),
            may_launch: start.node_groups.iter().any(|group| group.bounds.is_some() || group.rebalances),
        };
        let mut zones: BTreeSet<Name> = store.all::<Node>().filter_map(|node| node.zone().cloned()).collect();
        zones.extend(start.node_groups.iter().flat_map(|group| group.zones.clone()));
        let mut guesses = Guesses::default();

        store.workloads().for_each(|workload| names.add_members(workload));

        let mut steps = scenario.steps;
        for Located { value: step, origin } in &mut steps {
            match &mut step.verb {
                Verb::Apply(objects) => {
                    for object in objects.iter() {
                        names.known.insert(kind_and_key(object));
                        match object {
                            Object::Workload(workload) => names.add_members(workload),
                            Object::Node(node) => zones.extend(node.zone().cloned()),
                            _ => {}
                        }
                        caveats(object, start.api.settings(), &start.premises, &mut guesses);
                    }
                }
                Verb::ApplyGroups(groups) => {
                    zones.extend(groups.iter().flat_map(|group| group.zones.clone()));
                    names.groups.extend(groups.iter().cloned());
                    names.may_launch = true;
                }
                Verb::ScaleGroup(group, _) => {
                    names.check_group(group, origin)?;
                    names.may_launch = true;
                }
                Verb::Terminate(node, _) => {
                    names.resolve(node, origin)?;
                    names.may_launch = true;
                }
                Verb::Scale(target, replicas) => {
                    names.resolve(target, origin)?;
                    if let Some(set) = names.stateful_sets.get(&key_of(target))
                        && target.kind == Kind::StatefulSet
                    {
                        names.add_members(&Workload { replicas: Some(*replicas), ..set.clone() });
                    }
                }
                Verb::Delete(target) | Verb::Usage(target, _) => {
                    names.expect_generated(target);
                    names.resolve(target, origin)?;
                }
                Verb::Degrade(node, how) => {
                    names.resolve(node, origin)?;
                    if let Some(pod) = &mut how.multiplier {
                        names.expect_generated(pod);
                        names.resolve(pod, origin)?;
                    }
                }
                Verb::Drain(target)
                | Verb::Fail(Part::Node(target) | Part::Runtime(target))
                | Verb::Recover(Part::Node(target) | Part::Runtime(target)) => {
                    names.resolve(target, origin)?
                }
                Verb::Fail(Part::Zone(zone)) | Verb::Recover(Part::Zone(zone)) if !zones.contains(zone) => {
                    let known = if zones.is_empty() {
                        "no node has a zone label".to_owned()
                    } else {
                        format!("expected one of {}", many_of(&zones))
                    };
                    return Err(origin.error(format!("there is no zone/{zone}; {known}")));
                }
                Verb::Fail(_) | Verb::Recover(_) | Verb::Restart(_) | Verb::RestartGuards => {}
            }
        }
        let mut expectations = Vec::new();
        for Located { value: mut expectation, origin } in scenario.expectations {
            match &mut expectation.of {
                Scope::Cluster => {}
                Scope::Object(target) => names.resolve(target, &origin)?,
                Scope::Group(group) => names.check_group(group, &origin)?,
            }
            expectations.push(expectation);
        }

        guesses.add_to(&mut start.remarks);
        if let Some(end) = duration
            && let late @ 1.. = steps.iter().filter(|step| step.value.at > end).count()
        {
            let (end, steps) = (format_duration(end), counted(late, "step"));
            let message = format!("The run ends at {end}, before {steps} of the scenario");
            start.remarks.assume(Topic::Scenario, message);
        }
        Ok(Self { duration, steps, expectations, action: None })
    }

    pub(crate) fn verbs(&self) -> impl Iterator<Item = &Verb> {
        self.steps.iter().map(|step| &step.value.verb).chain(self.action.iter().flatten())
    }

    pub(crate) fn applied(&self) -> impl Iterator<Item = &Object> {
        self.verbs().flat_map(applied_by)
    }

    pub(crate) fn last_step(&self) -> Duration {
        self.steps.last().map_or(Duration::ZERO, |step| step.value.at)
    }
}

fn applied_by(verb: &Verb) -> &[Object] {
    if let Verb::Apply(objects) = verb { objects } else { &[] }
}

/// The objects that exist at time 0 or are applied by some point in the script.
struct Names {
    /// That of `-n`, or `default`.
    namespace: Name,
    known: BTreeSet<(Kind, Key)>,
    stateful_sets: Map<Key, Workload>,
    groups: Vec<GroupSpec>,
    /// Whether the groups may have other nodes than those of time 0.
    may_launch: bool,
}

impl Names {
    /// The names of a StatefulSet's pods and claims are known before they exist.
    fn add_members(&mut self, set: &Workload) {
        let Strategy::StatefulSet(settings) = &set.strategy else { return };
        let key = &set.meta.key;
        for ordinal in (settings.first_ordinal as usize..).take(set.wanted()) {
            let pod = format!("{}-{ordinal}", key.name);
            for template in &settings.claim_templates {
                let claim = key.sibling(&format!("{}-{pod}", template.meta.name()));
                self.known.insert((Kind::PersistentVolumeClaim, claim));
            }
            self.known.insert((Kind::Pod, key.sibling(&pod)));
        }
        self.stateful_sets.insert(key.clone(), set.clone());
    }

    /// A pod with a generated name, as an earlier run with the same seed showed it, can be looked
    /// for only when its step comes.
    fn expect_generated(&mut self, target: &Target) {
        let generates =
            |kind: &Kind| target.kind == Kind::Pod && kind.is_workload() && *kind != Kind::StatefulSet;
        let has_suffix =
            target.name.rsplit_once('-').is_some_and(|(_, suffix)| suffix.len() == GENERATED_SUFFIX_LENGTH);
        let owners = Kind::ALL.iter().copied().filter(generates).flat_map(|kind| self.of_kind(kind));
        let owners =
            owners.filter(|owner| has_suffix && target.name.starts_with(&format!("{}-", owner.name)));
        let pods: Vec<_> = owners.map(|owner| (Kind::Pod, owner.sibling(&target.name))).collect();
        self.known.extend(pods);
    }

    fn check_group(&self, name: &Name, origin: &Origin) -> Result<(), InputError> {
        if self.groups.iter().any(|group| group.name == *name) {
            return Ok(());
        }
        let hint = suggestion(name, self.groups.iter().map(|group| group.name.as_str()));
        Err(origin.error(format!(
            "there is no nodegroup/{name}; expected one from the input or from an earlier step{hint}"
        )))
    }

    /// Such a node can be looked for only when its time comes.
    fn may_be_launched(&self, target: &Target) -> bool {
        let is_named_so = |group: &GroupSpec| group.number_of(&target.name).is_some();
        target.kind == Kind::Node && self.may_launch && self.groups.iter().any(is_named_so)
    }

    /// Without a namespace, a target is in the scenario's or else in the only namespace that has it.
    fn resolve(&self, target: &mut Target, origin: &Origin) -> Result<(), InputError> {
        let given = target.namespace.take();
        let (wanted, default) =
            if target.kind.is_namespaced() { (given, self.namespace.as_str()) } else { (None, "") };
        let likeliest = Key::new(wanted.as_deref().unwrap_or(default), &target.name);
        if self.known.contains(&(target.kind, likeliest.clone())) || self.may_be_launched(target) {
            target.namespace = Some(likeliest.namespace.clone());
            return Ok(());
        }
        let namespaces: BTreeSet<_> = (self.of_kind(target.kind).filter(|key| key.name == target.name))
            .map(|key| &key.namespace)
            .filter(|namespace| wanted.as_ref().is_none_or(|wanted| wanted == *namespace))
            .collect();
        match namespaces.first() {
            Some(only) if namespaces.len() == 1 => target.namespace = Some((*only).clone()),
            Some(_) => {
                let namespaces = some_of(namespaces);
                let message =
                    format!("{target} is in namespaces {namespaces}; expected `namespace:` to say which");
                return Err(origin.error(message));
            }
            None => {
                let place = wanted.map(|namespace| format!(" in namespace {namespace}")).unwrap_or_default();
                let names = self.of_kind(target.kind).map(|key| key.name.as_str());
                let hint = suggestion(&target.name, names.filter(|name| *name != target.name));
                return Err(origin.error(format!("there is no {target}{place}; expected an object from the input or from an earlier step{hint}")));
            }
        }
        Ok(())
    }

    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Key> {
        let from_first = self.known.range((kind, Key::default())..);
        from_first.take_while(move |(other, _)| *other == kind).map(|(_, key)| key)
    }
}

/// Refuses input that asks for more pods than can be simulated, counting each workload at its largest.
pub(crate) fn check_size(input: &Input, scenario: &Scenario) -> Result<(), InputError> {
    let initial = input.objects.iter().map(|located| (&located.value, &located.origin));
    let steps = scenario.steps.iter();
    let applied =
        steps.flat_map(|step| applied_by(&step.value.verb).iter().map(|object| (object, &step.origin)));
    let all: Vec<(&Object, &Origin)> = initial.chain(applied).collect();
    let nodes = all.iter().filter(|(object, _)| object.kind() == Kind::Node).count()
        + input.node_groups.iter().map(GroupSpec::starting_size).sum::<usize>();
    let written = all.iter().filter_map(|&(object, origin)| {
        let pods = match object {
            Object::Pod(pod) if pod.meta.owner.is_none() => 1,
            Object::Workload(workload) => match &workload.strategy {
                Strategy::DaemonSet(_) => nodes,
                // A dumped Job may have any number of completions, and makes only so many pods at a time.
                Strategy::Job(_) if !workload.meta.uid.is_empty() => workload.wanted(),
                // Finished pods stay.
                Strategy::Job(job) => job.completions.map_or(workload.wanted(), |count| count as usize),
                Strategy::CronJob(cron) => cron.job.completions.map_or(workload.wanted(), |count| count as usize),
                _ => workload.wanted(),
            },
            Object::HorizontalAutoscaler(autoscaler) => {
                let target = autoscaler.target.as_ref()?;
                let loads_it = |step: &Located<Step>| matches!(&step.value.verb, Verb::Usage(loaded, _) if loaded.name == target.name);
                let has_load = scenario.steps.iter().any(loads_it);
                let pods = if has_load { autoscaler.max_replicas } else { autoscaler.min_replicas };
                return Some(((Kind::named(&target.kind)?, object.key().sibling(&target.name)), pods as usize, origin));
            }
            _ => return None,
        };
        // A Deployment's pods are not counted again for its ReplicaSet.
        let (kind, key) = match &object.meta().owner {
            Some(owner) if object.meta().is_owned_by(Kind::Deployment) => {
                (Kind::Deployment, object.key().sibling(&owner.name))
            }
            _ => (object.kind(), object.key().clone()),
        };
        Some(((kind, key), pods, origin))
    });
    let scaled = scenario.steps.iter().filter_map(|step| {
        let Verb::Scale(target, replicas) = &step.value.verb else { return None };
        let namespace = target.namespace.as_ref().or(scenario.namespace.as_ref());
        let namespace = namespace.map_or(well_known::DEFAULT_NAMESPACE, Name::as_str);
        Some(((target.kind, Key::new(namespace, &target.name)), *replicas as usize, &step.origin))
    });
    let (mut largest, mut total) = (Map::<(Kind, Key), usize>::default(), 0);
    for (name, pods, origin) in written.chain(scaled) {
        let known = largest.entry(name).or_default();
        total += pods.saturating_sub(*known);
        *known = pods.max(*known);
        if total > MAX_PODS {
            return Err(origin.error(format!(
                "this brings the cluster to {total} pods; expected at most {MAX_PODS}, the simulator's limit"
            )));
        }
    }
    Ok(())
}
