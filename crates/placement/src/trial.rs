//! Changes that are tried and then rolled back.

use std::ops::Deref;
use std::sync::Arc;

use holdfast_model::{Name, Node, Pod, Uid};

use crate::{Engine, NodeId, Occupancy, PodInfo};

/// The engine with some pods and nodes added, changed or taken away. Dropping it restores the engine.
///
/// A trial change costs what a real one does, and goes through the same code.
pub struct Trial<'e> {
    pub(crate) engine: &'e mut Engine,
    undo: Vec<Undo>,
}

/// One change of a trial, with what is needed to roll it back.
enum Undo {
    Placed(Uid),
    Removed(NodeId, PodInfo),
    Replaced(Name, Option<Arc<Node>>),
}

impl Engine {
    pub fn trial(&mut self) -> Trial<'_> {
        self.rebuild_counts_if_stale();
        self.node_filters.forget_all_if_full();
        Trial { engine: self, undo: Vec::new() }
    }
}

impl Trial<'_> {
    /// Takes a pod off its node, if it is on one.
    pub fn remove(&mut self, uid: &Uid) {
        if let Some((node, pod_info)) = self.engine.remove_pod(uid) {
            self.undo.push(Undo::Removed(node, pod_info));
        }
    }

    /// Puts a pod on a node, whether or not it fits.
    pub fn place(&mut self, pod: &Arc<Pod>, node: NodeId) {
        self.remove(pod.uid());
        let pod_info = self.engine.new_pod_info(pod, Occupancy::Bound);
        self.engine.add_pod(node, pod_info);
        self.undo.push(Undo::Placed(pod.uid().clone()));
    }

    /// Adds a node, or puts it in place of the one of its name, whose pods stay.
    pub fn put_node(&mut self, node: Arc<Node>) -> NodeId {
        let name = node.meta.name();
        let old = self.node_id(name).and_then(|id| self.node_info(id).node.clone());
        self.undo.push(Undo::Replaced(name.clone(), old));
        self.engine.replace_node(name, Some(&node))
    }

    /// Runs `question`, and rolls back what it changed.
    pub fn with_rollback<T>(&mut self, question: impl FnOnce(&mut Self) -> T) -> T {
        let mark = self.undo.len();
        let answer = question(self);
        self.roll_back_to(mark);
        answer
    }

    /// Runs `change`, and rolls it back if it fails.
    pub fn attempt<T, E>(&mut self, change: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let mark = self.undo.len();
        change(self).inspect_err(|_| self.roll_back_to(mark))
    }

    /// Answers `question` as if these pods were gone.
    pub fn without<'u, T>(
        &mut self,
        pods: impl IntoIterator<Item = &'u Uid>,
        question: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.with_rollback(|trial| {
            pods.into_iter().for_each(|uid| trial.remove(uid));
            question(trial)
        })
    }

    fn roll_back_to(&mut self, mark: usize) {
        for undo in self.undo.drain(mark..).rev() {
            match undo {
                Undo::Placed(uid) => {
                    self.engine.remove_pod(&uid);
                }
                Undo::Removed(node, pod_info) => self.engine.add_pod(node, pod_info),
                Undo::Replaced(name, node) => {
                    self.engine.replace_node(&name, node.as_ref());
                }
            }
        }
    }
}

impl Deref for Trial<'_> {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        self.engine
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        self.roll_back_to(0);
    }
}
