//! The watches of objects, which can be restarted together.

use holdfast_kube::watch::Need;
use holdfast_model::{Kind, Map, Name};
use tokio::sync::mpsc::{self, Receiver};
use tokio::task::JoinSet;

use super::BACKLOG;
use super::subscription::{Feed, subscribe};
use crate::message::{Message, TaskContext};

/// One watch for each kind, and the channel that they all send to.
pub(super) struct Watches {
    /// Closed until `begin` is called.
    pub(super) receiver: Receiver<Message>,
    kinds: Map<Kind, Need>,
    /// ConfigMaps are watched only here.
    autoscaler_namespace: Name,
    tasks: JoinSet<()>,
}

impl Watches {
    pub(super) fn new(kinds: Map<Kind, Need>, autoscaler_namespace: Name) -> Self {
        Self { receiver: mpsc::channel(1).1, kinds, autoscaler_namespace, tasks: JoinSet::new() }
    }

    /// Starts all watches. Returns whether earlier ones were stopped, whose queued messages are dropped.
    pub(super) fn begin(&mut self, context: &TaskContext) -> bool {
        let (messages, receiver) = mpsc::channel(BACKLOG);
        let (context, earlier) =
            (TaskContext { messages, ..context.clone() }, std::mem::take(&mut self.tasks));
        self.receiver = receiver;
        for (&kind, &need) in &self.kinds {
            let namespace = if kind == Kind::ConfigMap { self.autoscaler_namespace.as_str() } else { "" };
            self.tasks.spawn(subscribe(context.clone(), Feed::Objects(kind, namespace.into()), need));
        }
        !earlier.is_empty()
    }
}
