//! Keeps holdfast's taint on the nodes of the moves under way, and on no other.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::karpenter::CONSOLIDATING;
use holdfast_model::{Effect, Name, Node, Set, Taint, Time};
use holdfast_protocol::{Action, Loop};

use super::moving::ActiveMove;
use crate::context::LoopContext;
use crate::wake_up::WakeUp;

const RETRY_AFTER: Duration = Duration::from_secs(5);

/// The nodes that have the taint.
#[derive(Default)]
pub(super) struct Taints {
    tainted: Set<Name>,
    retry_at: Time,
    is_writing: bool,
}

pub(super) fn effect_on(node: &Node) -> Option<Effect> {
    node.taints.iter().find(|taint| taint.key == CONSOLIDATING).map(|taint| taint.effect)
}

impl Taints {
    pub(super) fn on_node(&mut self, before: Option<&Arc<Node>>, after: Option<&Arc<Node>>) {
        before.into_iter().for_each(|node| _ = self.tainted.swap_remove(node.meta.name()));
        // One that is being deleted may as well keep it.
        let tainted = after.filter(|node| effect_on(node).is_some() && node.meta.deletion.is_none());
        self.tainted.extend(tainted.map(|node| node.meta.name().clone()));
    }

    pub(super) fn on_failure(&mut self, now: Time) {
        self.retry_at = now + RETRY_AFTER;
    }

    pub(super) fn are_lifted(&self) -> bool {
        self.tainted.is_empty() && !self.is_writing
    }

    pub(super) fn write(&mut self, context: &mut LoopContext, moves: &[ActiveMove], wake_up: &mut WakeUp) {
        let mut wanted: holdfast_model::Map<&Name, Option<Effect>> =
            self.tainted.iter().map(|name| (name, None)).collect();
        wanted.extend(moves.iter().flat_map(ActiveMove::taints));
        self.is_writing = false;
        for (name, effect) in wanted {
            let Some(node) = context.view.store().named::<Node>(name).cloned() else { continue };
            let is_open = context.writes.is_open(&node.meta.uid);
            if effect_on(&node) != effect && !is_open && wake_up.has_come(context.now, self.retry_at) {
                let others = node.taints.iter().filter(|taint| taint.key != CONSOLIDATING).cloned();
                let taints = others.chain(effect.map(|effect| Taint::new(CONSOLIDATING, effect))).collect();
                context.writes.send(
                    context.now,
                    Loop::Consolidation,
                    node.reference(),
                    Action::SetTaints(taints),
                );
            }
            self.is_writing |= context.writes.is_open(&node.meta.uid);
        }
    }
}
