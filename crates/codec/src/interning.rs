//! Lets objects share the parts that are equal, as the specs and labels of one template's pods are.

use std::hash::Hash;
use std::sync::Arc;

use holdfast_model::{Labels, Meta, Name, Node, Object, Pod, PodSpec, Set};

/// A pool that is smaller than this is never swept.
const FIRST_SWEEP: usize = 256;
/// Names have no reference count to read, so all are dropped once there are this many.
const MAX_NAMES: usize = 8192;

/// Interns pod specs, labels and names. Values that no object uses any more are dropped.
#[derive(Default)]
pub struct Interner {
    specs: Pool<Arc<PodSpec>>,
    labels: Pool<Labels>,
    names: Set<Name>,
}

impl Interner {
    /// Interns the object's parts, which does not change its value. An object that has clones is skipped.
    pub fn share(&mut self, object: &mut Object) {
        match object {
            Object::Pod(pod) => Arc::get_mut(pod).into_iter().for_each(|pod| self.share_pod(pod)),
            Object::Node(node) => Arc::get_mut(node).into_iter().for_each(|node| self.share_node(node)),
            Object::Workload(workload) => {
                if let Some(workload) = Arc::get_mut(workload) {
                    self.share_meta(&mut workload.meta);
                    self.share_labels(&mut workload.template.labels);
                    self.share_spec(&mut workload.template.spec);
                }
            }
            _ => {}
        }
    }

    fn share_pod(&mut self, pod: &mut Pod) {
        self.share_meta(&mut pod.meta);
        self.share_spec(&mut pod.spec);
        pod.node.iter_mut().for_each(|name| self.share_name(name));
    }

    fn share_node(&mut self, node: &mut Node) {
        self.share_meta(&mut node.meta);
        node.images.iter_mut().for_each(|(name, _)| self.share_name(name));
        for condition in &mut node.conditions {
            self.share_name(&mut condition.detail.reason);
            self.share_name(&mut condition.detail.message);
        }
    }

    fn share_meta(&mut self, meta: &mut Meta) {
        self.share_labels(&mut meta.labels);
        if let Some(owner) = &mut meta.owner {
            self.share_name(&mut owner.name);
        }
    }

    fn share_spec(&mut self, spec: &mut Arc<PodSpec>) {
        match self.specs.known.get(spec) {
            Some(known) => *spec = known.clone(),
            None => self.specs.add(spec.clone(), |pooled| Arc::strong_count(pooled) > 1),
        }
    }

    fn share_labels(&mut self, labels: &mut Labels) {
        if let Some(known) = self.labels.known.get(labels) {
            *labels = known.clone();
            return;
        }
        // No two nodes have the same labels, but all have the same keys.
        let with_shared_key = |(mut key, value): (Name, Name)| {
            self.share_name(&mut key);
            (key, value)
        };
        *labels = labels.iter().cloned().map(with_shared_key).collect();
        self.labels.add(labels.clone(), Labels::has_clones);
    }

    fn share_name(&mut self, name: &mut Name) {
        if !name.is_heap_allocated() {
            return;
        }
        if let Some(known) = self.names.get(name) {
            *name = known.clone();
            return;
        }
        if self.names.len() == MAX_NAMES {
            self.names.clear();
        }
        self.names.insert(name.clone());
    }
}

/// A set of interned values, which is swept whenever it has doubled in size.
#[derive(Default)]
struct Pool<T> {
    known: Set<T>,
    in_use_at_last_sweep: usize,
}

impl<T: Eq + Hash> Pool<T> {
    fn add(&mut self, part: T, is_in_use: fn(&T) -> bool) {
        if self.known.len() >= FIRST_SWEEP.max(2 * self.in_use_at_last_sweep) {
            self.known.retain(is_in_use);
            self.in_use_at_last_sweep = self.known.len();
        }
        self.known.insert(part);
    }
}

#[cfg(test)]
mod tests {
    use holdfast_model::{Kind, Variant};
    use serde_json::json;

    use super::*;
    use crate::from_api;

    fn shared_pod(sharing: &mut Interner, name: &str, template: usize) -> Arc<Pod> {
        let (mut pod, _) = from_api(
            Kind::Pod,
            &json!({
                "metadata": {"name": name, "labels": {format!("app.kubernetes.io/revision-{template}"): "yes"}},
                "spec": {"nodeName": name, "containers": [{"name": "main", "image": format!("web:{template}")}]},
            }),
        );
        let before = format!("{pod:?}");
        sharing.share(&mut pod);
        assert_eq!(format!("{pod:?}"), before);
        Pod::within(&pod).unwrap().clone()
    }

    #[test]
    fn a_templates_pods_share_its_parts_for_as_long_as_one_lives() {
        let mut sharing = Interner::default();
        let first = shared_pod(&mut sharing, "a", 0);
        for template in 1..MAX_NAMES + 100 {
            assert_ne!(shared_pod(&mut sharing, "passing", template).spec, first.spec);
        }
        let second = shared_pod(&mut sharing, "b", 0);
        assert!(Arc::ptr_eq(&first.spec, &second.spec));
        assert!(std::ptr::eq(
            first.meta.labels.iter().next().unwrap(),
            second.meta.labels.iter().next().unwrap()
        ));
        assert!(sharing.specs.known.len().max(sharing.labels.known.len()) <= FIRST_SWEEP);
        assert!(sharing.names.len() <= MAX_NAMES);
    }
}
