//! The steps of a scenario that act through the API, as kubectl would.

use std::collections::BTreeSet;
use std::sync::Arc;

use holdfast_manifest::Target;
use holdfast_model::{Cause, Key, Kind, Meta, Node, Object, Pod, Strategy, Workload};

use crate::api::{Death, Refusal};
use crate::cluster::Cluster;
use crate::load::{Guesses, completed_node};
use crate::script::key_of;

pub(crate) struct Kubectl {
    /// The workloads whose last applied manifest gave `replicas`.
    pub(crate) applied_replicas: BTreeSet<(Kind, Key)>,
}

/// `None` if the target does not exist.
pub(crate) fn find(cluster: &Cluster, target: &Target) -> Option<Object> {
    cluster.api.store().object(target.kind, &key_of(target)).cloned()
}

pub(crate) fn delete(cluster: &mut Cluster, object: &Object) {
    cluster.api.delete(
        object,
        &Death::observed(Cause::Deleted, "kubectl delete", format!("the scenario deleted {object}")),
    );
}

pub(crate) fn scale(cluster: &mut Cluster, workload: &Workload, replicas: u32) {
    if workload.kind() == Kind::StatefulSet {
        cluster.premises.stand_ins.swap_remove(&workload.meta.uid);
    }
    cluster.api.put(Workload { replicas: Some(replicas), ..workload.clone() });
}

impl Kubectl {
    /// Creates or updates each object, classes and quotas before the pods that need them.
    pub(crate) fn apply(&mut self, cluster: &mut Cluster, objects: &[Object]) {
        let mut objects: Vec<&Object> = objects.iter().collect();
        objects.sort_by_key(|object| object.kind());
        let mut guesses = Guesses::default();
        for object in objects {
            if let Err(refusal) = self.apply_one(cluster, object.clone(), &mut guesses) {
                cluster.remarks.warn(
                    "admission-refused",
                    object,
                    format!("applying {object} failed: {refusal}"),
                );
            }
        }
        guesses.add_to(&mut cluster.remarks);
    }

    fn apply_one(
        &mut self,
        cluster: &mut Cluster,
        mut object: Object,
        guesses: &mut Guesses,
    ) -> Result<(), Refusal> {
        let name = (object.kind(), object.key().clone());
        let had_replicas = match &object {
            Object::Workload(workload) if workload.replicas.is_some() => {
                !self.applied_replicas.insert(name.clone())
            }
            _ => self.applied_replicas.remove(&name),
        };
        if let Some(owner) = &mut object.meta_mut().owner
            && let Some(known) = Kind::named(&owner.kind)
                .and_then(|kind| cluster.api.store().workload(kind, &name.1.sibling(&owner.name)))
        {
            *owner = known.as_owner();
        }
        let Some(existing) = cluster.api.store().object(name.0, &name.1).cloned() else {
            if let Object::Node(node) = &object {
                object = completed_node(Node::clone(node), guesses).into();
            }
            return cluster.api.create(object).map(drop);
        };

        let labels = existing.meta().labels.merged(&object.meta().labels);
        match (&mut object, &existing) {
            (Object::Workload(new), Object::Workload(old)) => {
                cluster.premises.stand_ins.swap_remove(&old.meta.uid);
                update_workload(Arc::make_mut(new), old, had_replicas)?;
            }
            (Object::Pod(new), Object::Pod(old)) => *new = updated_pod(new, old)?.into(),
            (Object::Node(new), Object::Node(old)) => {
                let mut node = Node { images: old.images.clone(), ..Node::clone(new) };
                node.meta.labels = labels.clone();
                node.allocatable.fill_from(&old.allocatable);
                *new = completed_node(node, guesses).into();
            }
            (Object::Budget(new), _) => Arc::make_mut(new).status.current = false,
            // What binds a claim to its volume is not the manifest's to change.
            (Object::Claim(_) | Object::Volume(_), _) => object = existing.clone(),
            _ => {}
        }
        *object.meta_mut() = Meta { labels, ..existing.meta().clone() };
        if object != existing {
            cluster.api.put(object);
        }
        Ok(())
    }
}

fn update_workload(new: &mut Workload, old: &Workload, had_replicas: bool) -> Result<(), Refusal> {
    // A field that the last manifest had and this one lacks goes back to its default.
    if !had_replicas {
        new.replicas = new.replicas.or(old.replicas);
    }
    let is_same = new.template.digest == old.template.digest;
    new.template.revision = old.template.revision.clone().filter(|_| is_same);
    match (&mut new.strategy, &old.strategy) {
        (Strategy::Job(_), _) if !is_same => {
            return Err(Refusal("a Job's template cannot be changed".to_owned()));
        }
        (Strategy::Job(new), Strategy::Job(old)) => new.finished = old.finished,
        _ => {}
    }
    Ok(())
}

/// Of a pod's spec, only images can change, gates be lifted and tolerations be added.
fn updated_pod(new: &Pod, old: &Pod) -> Result<Pod, Refusal> {
    let (wanted, mut pod) = (&new.spec, old.clone());
    let spec = Arc::make_mut(&mut pod.spec);
    let keeps_requests = wanted.containers.len() == spec.containers.len()
        && wanted.containers.iter().zip(&spec.containers).all(|(new, old)| {
            new.resources
                .requests
                .iter()
                .all(|(resource, amount)| old.resources.requests.get(resource) == Some(amount))
        });
    let keeps_place = new.node.as_ref().is_none_or(|node| old.node.as_ref() == Some(node))
        && (!spec.gates.is_empty() || spec.node_rules.selector.contains_all(&wanted.node_rules.selector));
    let keeps_class = wanted.priority_class.is_none() || wanted.priority_class == spec.priority_class;
    if !(keeps_requests
        && keeps_place
        && keeps_class
        && wanted.gates.iter().all(|gate| spec.gates.contains(gate)))
    {
        return Err(Refusal("a pod's spec cannot be changed like this; delete the pod first".to_owned()));
    }
    if !spec.gates.is_empty() {
        spec.node_rules = wanted.node_rules.clone();
    }
    spec.gates.clone_from(&wanted.gates);
    let added: Vec<_> = wanted
        .tolerations
        .iter()
        .filter(|toleration| !spec.tolerations.contains(toleration))
        .cloned()
        .collect();
    spec.tolerations.extend(added);
    Ok(pod)
}
