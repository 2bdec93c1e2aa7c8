//! The disruption controller: it finds a command, checks it again after a pause, and sees it through.

use std::time::Duration;

use holdfast_model::karpenter::{ClaimStage, DisruptionReason, NodeClaim};
use holdfast_model::{Name, Time};
use holdfast_placement::capacity::Fleet;
use holdfast_protocol::Cause;

use super::candidates::Candidate;
use super::commands::{Command, Methods, within_budgets};
use super::termination::set_tainted;
use super::{Context, Karpenter, POLL_EVERY, emit_event};

const VALIDATED_AFTER: Duration = Duration::from_secs(15);

/// The commands under way.
#[derive(Default)]
pub(super) struct Disruption {
    /// The command that is to be checked again, and when.
    validating: Option<(Command, Time)>,
    /// Those that wait for these NodeClaims to start.
    queue: Vec<(Command, Vec<Name>)>,
    has_started: bool,
}

impl Karpenter {
    pub(super) fn disrupt(&mut self, cx: &mut Context) -> Option<Time> {
        let now = Some(cx.now()).filter(|_| !cx.premises.keeps_nodes)?;
        if !std::mem::replace(&mut self.disruption.has_started, true) {
            // The queue is only in memory, so a start lifts the taints that it had set.
            let fleet = Fleet::of(cx.api.store());
            fleet
                .machines()
                .filter(|machine| machine.claim.meta.deletion.is_none())
                .for_each(|machine| set_tainted(cx, machine.name(), false));
            return Some(now + POLL_EVERY);
        }
        if self.advance_queue(cx) {
            return Some(now);
        }
        if let Some((_, at)) = self.disruption.validating.as_ref().filter(|(_, at)| now < *at) {
            return Some(*at);
        }
        let fleet = Fleet::of(cx.api.store());
        let expected = self.simulate(cx, &fleet, &[]);
        self.nominate(now, &expected);
        let ((candidates, next), validating) =
            (self.candidates(cx, &fleet), self.disruption.validating.take());
        let mut methods = Methods { karpenter: self, cx, fleet: &fleet, candidates: &candidates };
        if let Some((command, _)) = validating {
            let Some(command) = methods.validate(command) else { return Some(now + POLL_EVERY) };
            self.execute(cx, command);
            return Some(now);
        }
        match methods.first_command() {
            Some(command) if command.reason == DisruptionReason::Drifted => {
                self.execute(cx, command);
                Some(now)
            }
            Some(command) => Some(self.disruption.validating.insert((command, now + VALIDATED_AFTER)).1),
            // A node stays nominated for as long as its pod waits, and that wait ends with a change.
            None if !expected.nominated.is_empty()
                && next == Some(self.nominated[&expected.nominated[0]]) =>
            {
                None
            }
            None => next.filter(|at| *at <= cx.premises.horizon).map(|at| at.rounded_up_to(POLL_EVERY)),
        }
    }

    fn execute(&mut self, cx: &mut Context, command: Command) {
        command.candidates.iter().for_each(|candidate| set_tainted(cx, candidate.name(), true));
        let claims = command.replacements.iter().filter_map(|claim| self.create_claim(cx, claim)).collect();
        self.disruption.queue.push((command, claims));
    }

    /// Returns whether any command has ended.
    fn advance_queue(&mut self, cx: &mut Context) -> bool {
        let queue = std::mem::take(&mut self.disruption.queue);
        let before = queue.len();
        for (command, claims) in queue {
            let stages =
                claims.iter().map(|name| cx.api.store().named::<NodeClaim>(name).map(|claim| claim.stage));
            match stages.min().unwrap_or(Some(ClaimStage::Initialized)) {
                None => {
                    command.candidates.iter().for_each(|candidate| set_tainted(cx, candidate.name(), false))
                }
                Some(ClaimStage::Initialized) => {
                    command.candidates.iter().for_each(|candidate| self.remove(cx, candidate, command.reason))
                }
                Some(_) => self.disruption.queue.push((command, claims)),
            }
        }
        self.disruption.queue.len() < before
    }

    fn remove(&mut self, cx: &mut Context, candidate: &Candidate, reason: DisruptionReason) {
        let Some(claim) = cx.api.store().named::<NodeClaim>(candidate.claim.meta.name()).cloned() else {
            return;
        };
        let (cause, why) = match &claim.drift {
            Some(drift) if reason == DisruptionReason::Drifted => {
                (Cause::Eviction, format!("Karpenter replaced the node, as it had Drifted ({drift})"))
            }
            _ => (Cause::ScaleDown, format!("Karpenter consolidated the node, as it was {}", reason.name())),
        };
        emit_event(
            cx,
            candidate.node.reference(),
            "DisruptionTerminating",
            &format!("Disrupting Node: {}", reason.name()),
        );
        self.delete_claim(cx, &claim, cause, reason.name(), why);
    }
}

impl Methods<'_> {
    /// The command, if its nodes may still go and it would come out the same.
    fn validate(&mut self, command: Command) -> Option<Command> {
        let is_chosen = |candidate: &&Candidate| {
            candidate.consolidation.is_some()
                && candidate.is_empty() == (command.reason == DisruptionReason::Empty)
                && command.candidates.iter().any(|chosen| chosen.name() == candidate.name())
        };
        let candidates = within_budgets(
            self.cx.now(),
            self.fleet,
            command.reason,
            self.candidates.iter().filter(is_chosen),
        );
        match command.reason {
            _ if candidates.len() < command.candidates.len() => None,
            DisruptionReason::Underutilized => self
                .consolidate(&candidates)
                .filter(|again| again.replacements.len() == command.replacements.len()),
            _ => Some(command),
        }
    }
}
