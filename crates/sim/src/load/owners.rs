//! Links the input's pods to their owners, and makes stand-ins for the owners that it lacks, so that
//! no pod is created twice and one that dies is replaced.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::custom::{CustomKind, ROLLOUT, Replacement, deployment_name, display_name};
use holdfast_model::storage::Claim;
use holdfast_model::{
    DaemonSet, Deployment, Job, Key, Kind, Labels, Meta, Name, Owner, Phase, Pod, PodSpec, PodVolume,
    RollingUpdate, Selector, StatefulSet, Strategy, Template, Uid, Variant, Workload, digest, well_known,
};
use holdfast_protocol::Topic;

use super::Start;
use super::stand_ins::class_like;
use crate::actors::revision_of;
use crate::assumptions::Guesses;

const STAND_IN: &str = "not in the input, so a stand-in keeps as many pods as it has now, like its newest";

const ROLLOUT_HASH: &str = "rollouts-pod-template-hash";
const NO_ROLLOUT: &str = "its newest pods are taken to match its template, so no rollout begins";

pub(super) fn link(start: &mut Start, guesses: &mut Guesses) {
    let mut families: BTreeMap<(Name, Key, Vec<Key>), Vec<Arc<Pod>>> = BTreeMap::new();
    for pod in start.api.store().all::<Pod>().filter(|pod| !pod.mirror) {
        let is_replaced = |owner: &&Owner| {
            CustomKind::named(&owner.kind).is_none_or(|kind| kind.replacement != Replacement::Never)
        };
        if let Some(owner) = pod.meta.owner.as_ref().filter(is_replaced) {
            // An owner that we do not know may give each pod its own claims, and its replacement the same.
            let is_unknown = Kind::named(&owner.kind).is_none() && reading_of(start, &pod.meta).is_none();
            let claims = if is_unknown { pod.claims().collect() } else { Vec::new() };
            let family = (owner.kind.clone(), pod.meta.key.sibling(&owner.name), claims);
            families.entry(family).or_default().push(pod.clone());
        }
    }
    for ((kind, key, _), mut pods) in families {
        pods.sort_by_key(|pod| Reverse((pod.is_active(), pod.meta.created)));
        let kind = Kind::named(&kind).filter(|kind| *kind != Kind::Deployment);
        let reading = reading_of(start, &pods[0].meta).filter(|owner| owner.kind() != Kind::Deployment);
        let owner = match kind.and_then(|kind| start.api.store().workload(kind, &key)).or(reading).cloned() {
            Some(owner) => taking_over(start, &owner, &pods, guesses),
            None => stand_in(start, &key, &pods, guesses),
        };
        for pod in pods {
            let needs_revision = matches!(owner.kind(), Kind::StatefulSet | Kind::DaemonSet)
                && pod.meta.labels.get(well_known::REVISION_HASH).is_none();
            if needs_revision || pod.meta.owner != Some(owner.as_owner()) {
                start.api.edit_pod(&pod, |pod| {
                    pod.meta.owner = Some(owner.as_owner());
                    if needs_revision {
                        pod.meta.labels =
                            pod.meta.labels.with(well_known::REVISION_HASH, &revision_of(&owner.template));
                    }
                });
            }
        }
    }
    link_replica_sets(start, guesses);
}

/// The workload that the object's owner is read as, if that is a custom resource of the input.
fn reading_of<'a>(start: &'a Start, meta: &Meta) -> Option<&'a Arc<Workload>> {
    let owner = meta.owner.as_ref().filter(|owner| Kind::named(&owner.kind).is_none())?;
    let names = [
        (Kind::Deployment, deployment_name(&owner.kind, &owner.name)),
        (Kind::StatefulSet, owner.name.clone()),
        (Kind::DaemonSet, owner.name.clone()),
    ];
    let mut found = names
        .into_iter()
        .filter_map(|(kind, name)| start.api.store().workload(kind, &meta.key.sibling(&name)));
    found.find(|workload| {
        !workload.template.is_guessed
            && workload.stands_in_for().is_some_and(|custom| custom.kind == owner.kind)
    })
}

/// Fills in what an owner must agree on with the pods that it already has. The hash that a real
/// controller gave its template cannot be recomputed, so the newest pod's is taken for it.
fn taking_over(start: &mut Start, owner: &Workload, pods: &[Arc<Pod>], guesses: &mut Guesses) -> Workload {
    let mut owner = owner.clone();
    if let Some(revision) = pods.iter().find_map(|pod| pod.meta.labels.get(well_known::REVISION_HASH))
        && owner.template.revision.is_none()
    {
        owner.template.revision = Some(revision.clone());
        guesses.add(Topic::InitialState, format!("{}/{}", owner.kind(), owner.meta.name()), NO_ROLLOUT);
    }
    if !matches!(owner.kind(), Kind::Job | Kind::DaemonSet) {
        owner.replicas =
            owner.replicas.or(pods.iter().filter(|pod| !pod.is_finished()).count().try_into().ok());
    }
    start.api.put(owner.clone());
    owner
}

/// `pods` has the newest first.
fn stand_in(start: &mut Start, key: &Key, pods: &[Arc<Pod>], guesses: &mut Guesses) -> Workload {
    let (newest, active) = (&pods[0], pods.iter().filter(|pod| pod.is_active()).count() as u32);
    let unnamed = Owner { kind: Name::default(), name: key.name.clone(), uid: Uid::default() };
    let named = newest.meta.owner.clone().unwrap_or(unnamed);
    let shared =
        |(key, value): &&(Name, Name)| pods.iter().all(|pod| pod.meta.labels.get(key) == Some(value));
    let created = pods.iter().filter_map(|pod| pod.meta.created).min();
    let mut workload = Workload {
        meta: Meta { created, ..Meta::named(key.clone()) },
        selector: Selector::of_labels(&newest.meta.labels.iter().filter(shared).cloned().collect::<Labels>()),
        template: template_like(start, newest, key),
        replicas: Some(active),
        min_ready: Duration::ZERO,
        strategy: Strategy::ReplicaSet,
    };
    let mut confines = BTreeSet::new();
    let mut guess = STAND_IN;
    match Kind::named(&named.kind) {
        Some(Kind::ReplicaSet) => workload.meta.owner = deployment_over(start, key, newest),
        Some(Kind::ReplicationController) => workload.strategy = Strategy::ReplicationController,
        Some(Kind::StatefulSet) => confines = shape_stateful_set(&mut workload, pods),
        Some(Kind::DaemonSet) => {
            workload.strategy = Strategy::DaemonSet(DaemonSet { rolling: None, generation: None });
            confines =
                pods.iter().filter_map(|pod| pod.node.as_ref().or(pod.spec.pinned_node())).cloned().collect();
            guess = "not in the input, so a stand-in keeps a pod on the nodes that have one now";
        }
        Some(Kind::Job) => {
            let ended = |phase| pods.iter().filter(|pod| pod.status.phase == phase).count() as u32;
            let (completions, backoff_limit) =
                (Some(active + ended(Phase::Succeeded)), ended(Phase::Failed) + 6);
            workload.strategy =
                Strategy::Job(Job { completions, backoff_limit, finished: active == 0, ..Job::default() });
            guess = "not in the input, so a stand-in sees its unfinished pods through, each in 10 minutes";
        }
        // Any other owner is taken to replace its pods as a ReplicaSet would.
        _ => {
            workload.meta.key = newest.meta.key.clone();
            workload.meta.owner = Some(named.clone());
        }
    }
    workload.meta = start.api.put(workload.clone()).meta().clone();
    start.premises.stand_ins.insert(workload.meta.uid.clone(), confines);
    guesses.add(Topic::MissingObject, format!("{}/{}", named.kind, named.name), guess);
    workload
}

fn template_like(start: &mut Start, pod: &Pod, owner: &Key) -> Template {
    let mut spec = PodSpec::clone(&pod.spec);
    // Admission sets these from the class, so a pod that has them without one needs a class made.
    if spec.priority_class.is_none() && (pod.priority() != 0 || spec.may_preempt == Some(false)) {
        let suffix = if spec.may_preempt == Some(false) { "-never" } else { "" };
        let name = format!("priority-{}{suffix}", pod.priority());
        start.api.put(class_like(pod, &name, pod.priority()));
        spec.priority_class = Some(name.into());
    }
    (spec.priority, spec.may_preempt) = (None, None);
    Template {
        labels: pod.meta.labels.clone(),
        spec: spec.into(),
        node: None,
        digest: digest(owner.name.as_bytes()),
        revision: pod.meta.labels.get(well_known::REVISION_HASH).cloned(),
        is_guessed: true,
        restart: None,
    }
}

/// Returns the names of its pods, if there are gaps between their ordinals.
fn shape_stateful_set(set: &mut Workload, pods: &[Arc<Pod>]) -> BTreeSet<Name> {
    const WIDEST_SPAN: usize = 10_000;
    let ordinals: BTreeSet<usize> = pods.iter().filter_map(|pod| pod.ordinal_in(set.meta.name())).collect();
    let first = ordinals.first().copied().unwrap_or(0);
    let span = ordinals.last().map_or(0, |last| last + 1 - first).min(WIDEST_SPAN);
    let as_template = |volume: &PodVolume| match volume {
        PodVolume::Claim { volume, claim } if *claim == format!("{volume}-{}", pods[0].meta.name()) => {
            Some(Claim { meta: Meta::named(Key::global(volume)), ..Claim::default() })
        }
        _ => None,
    };
    let claim_templates = set.template.spec.volumes.iter().filter_map(as_template).collect();
    set.replicas = Some(span as u32);
    set.strategy = Strategy::StatefulSet(StatefulSet {
        parallel: true,
        partition: None,
        first_ordinal: first as u32,
        claim_templates,
    });
    if ordinals.len() < span {
        pods.iter().map(|pod| pod.meta.name().clone()).collect()
    } else {
        BTreeSet::new()
    }
}

/// A Deployment names its ReplicaSets after itself and the template's hash.
fn deployment_over(start: &Start, set: &Key, pod: &Pod) -> Option<Owner> {
    let (name, suffix) = set.name.rsplit_once('-')?;
    if pod.meta.labels.get(ROLLOUT_HASH).is_some_and(|hash| hash == suffix) {
        return Some(Owner { kind: ROLLOUT.into(), name: name.into(), uid: Uid::default() });
    }
    let selects_it = |deployment: &Arc<Workload>| deployment.selector.matches(&pod.meta.labels);
    let is_sure = pod.meta.labels.get(well_known::TEMPLATE_HASH).is_some_and(|hash| hash == suffix)
        || start.api.store().workload(Kind::Deployment, &set.sibling(name)).is_some_and(selects_it);
    is_sure.then(|| Owner { kind: Kind::Deployment.name().into(), name: name.into(), uid: Uid::default() })
}

fn link_replica_sets(start: &mut Start, guesses: &mut Guesses) {
    let mut families: BTreeMap<Key, Vec<Workload>> = BTreeMap::new();
    let store = start.api.store();
    for set in store.objects(Kind::ReplicaSet).filter_map(Workload::within) {
        let adopts = |deployment: &&Arc<Workload>| {
            deployment.meta.namespace() == set.meta.namespace()
                && deployment.selector.matches(&set.meta.labels)
        };
        let mut deployments = store.objects(Kind::Deployment).filter_map(Workload::within);
        let name = match &set.meta.owner {
            Some(owner) if set.meta.is_owned_by(Kind::Deployment) => Some(&owner.name),
            Some(_) => reading_of(start, &set.meta).map(|deployment| deployment.meta.name()),
            None => deployments.find(adopts).map(|deployment| deployment.meta.name()),
        };
        if let Some(name) = name {
            families.entry(set.meta.key.sibling(name)).or_default().push(Workload::clone(set));
        }
    }
    for (key, mut sets) in families {
        sets.sort_by_key(|set| Reverse((set.wanted() > 0, set.meta.created)));
        let owner = match start.api.store().workload(Kind::Deployment, &key).cloned() {
            Some(deployment) => {
                let has_current = sets.iter().any(|set| set.template.digest == deployment.template.digest);
                let is_stand_in = |set: &&mut Workload| start.premises.stand_ins.contains_key(&set.meta.uid);
                // Another project's controller adds labels of its own to the template.
                if !has_current
                    && deployment.stands_in_for().is_some()
                    && !start.manifests.contains_key(&(Kind::Deployment, key.clone()))
                {
                    sets[0].template.digest = deployment.template.digest;
                } else if let Some(newest) = sets.iter_mut().find(is_stand_in)
                    && !has_current
                {
                    let labels = newest.template.labels.merged(&deployment.template.labels);
                    newest.template = Template { labels, ..deployment.template.clone() };
                    guesses.add(Topic::MissingObject, display_name(Kind::Deployment, &key.name), NO_ROLLOUT);
                }
                let mut completed = Workload::clone(&deployment);
                completed.replicas.get_or_insert(total_replicas(&sets));
                // A Rollout between two revisions may wait for a person, and for any time.
                if let (Strategy::Deployment(settings), Some(_)) =
                    (&mut completed.strategy, deployment.stands_in_for())
                {
                    settings.paused |= sets.iter().filter(|set| set.wanted() > 0).count() > 1;
                }
                if completed != *deployment {
                    start.api.put(completed);
                }
                deployment.as_owner()
            }
            None => {
                guesses.add(Topic::MissingObject, format!("Deployment/{}", key.name), STAND_IN);
                deployment_like(start, key, &sets)
            }
        };
        for mut set in sets {
            set.meta.owner = Some(owner.clone());
            start.api.put(set);
        }
    }
}

fn total_replicas(sets: &[Workload]) -> u32 {
    sets.iter().map(Workload::wanted).sum::<usize>().try_into().unwrap_or(u32::MAX)
}

/// A rollout that is under way stays where it is, since its settings are not known.
fn deployment_like(start: &mut Start, key: Key, sets: &[Workload]) -> Owner {
    let paused = sets.iter().filter(|set| set.wanted() > 0).count() > 1;
    let requirements = sets[0].selector.requirements().iter();
    let mut deployment = Workload {
        meta: Meta::named(key),
        selector: requirements.filter(|each| each.key != well_known::TEMPLATE_HASH).cloned().collect(),
        replicas: Some(total_replicas(sets)),
        strategy: Strategy::Deployment(Deployment {
            rolling: Some(RollingUpdate::DEPLOYMENT),
            paused,
            ..Deployment::default()
        }),
        ..sets[0].clone()
    };
    deployment.meta = start.api.put(deployment.clone()).meta().clone();
    start.premises.stand_ins.insert(deployment.meta.uid.clone(), BTreeSet::new());
    deployment.as_owner()
}
