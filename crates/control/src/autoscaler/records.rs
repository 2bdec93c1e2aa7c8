//! Keeps the journal and the status in the autoscaler's ConfigMap.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::autoscaler::{Backoff, ConfigMap, GroupJournal, Journal};
use holdfast_model::{Key, Kind, Meta, Name, Reference, Store, Time, backoff};
use holdfast_protocol::{Action, AutoscalerEvent, AutoscalerStatus, Event, EventKind, Loop, Reply, Settings};

use crate::context::LoopContext;
use crate::wake_up::WakeUp;
use crate::writes::WriteResult;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(60);
/// People watch the time in the status to see that the autoscaler is alive.
const HEARTBEAT_EVERY: Duration = Duration::from_secs(60);

/// The journal and the status, and how far they have been saved to the ConfigMap.
#[derive(Default)]
pub(super) struct Records {
    pub(super) journal: Journal,
    pub(super) status: Arc<AutoscalerStatus>,
    is_loaded: bool,
    /// Why the journal cannot be read or written.
    error: Option<Name>,
    /// The status that was last sent, and when.
    saved: Option<(Arc<AutoscalerStatus>, Time)>,
    failures: u32,
    retry_at: Time,
}

pub(super) fn key(settings: &Settings) -> Key {
    Key::new(&settings.autoscaler.namespace, &settings.autoscaler.status_config_map)
}

fn reference(context: &LoopContext) -> Reference {
    let unmade = Meta { uid: "autoscaler-status".into(), ..Meta::named(key(&context.settings)) };
    let stored = context.view.store().get::<ConfigMap>(&unmade.key);
    Reference::new(Kind::ConfigMap, stored.map_or(&unmade, |map| &map.meta))
}

/// An Event about the cluster as a whole, which cluster-autoscaler puts on its ConfigMap.
pub(super) fn emit_cluster_event(context: &mut LoopContext, event: AutoscalerEvent, note: String) {
    emit_event(context, event, reference(context), note);
}

pub(super) fn emit_event(context: &mut LoopContext, event: AutoscalerEvent, about: Reference, note: String) {
    context.output.events.push(Event::new(EventKind::Autoscaler(event), about, note));
}

fn stored<'a>(store: &'a Store, settings: &Settings) -> Option<&'a Result<Journal, Name>> {
    store.get::<ConfigMap>(&key(settings))?.journal.as_ref()
}

impl Records {
    pub(super) fn group(&self, group: &Name) -> Option<&GroupJournal> {
        self.journal.groups.get(group)
    }

    pub(super) fn of(&mut self, group: &Name) -> &mut GroupJournal {
        self.journal.groups.entry(group.clone()).or_default()
    }

    pub(super) fn error(&self) -> Option<&Name> {
        self.error.as_ref()
    }

    /// Loads the journal that an earlier process saved. One that cannot be read is not overwritten.
    pub(super) fn load(&mut self, context: &LoopContext) {
        if self.is_loaded || !context.settings.behaviour.autoscaler.survives_restart {
            return;
        }
        match stored(context.view.store(), &context.settings) {
            Some(Err(why)) => {
                self.error = Some(format!("its key {} cannot be read: {why}", Journal::KEY).into())
            }
            journal => {
                if let Some(Ok(journal)) = journal {
                    self.journal = journal.clone();
                }
                (self.is_loaded, self.error) = (true, None);
            }
        }
    }

    /// Whether this part of the group's journal has been saved. Always true if nothing survives a restart.
    pub(super) fn is_stored<T: PartialEq>(
        &self,
        context: &LoopContext,
        group: &Name,
        part: impl Fn(&GroupJournal) -> T,
    ) -> bool {
        let part_of = |journal: &Journal| journal.groups.get(group).map(&part);
        !context.settings.behaviour.autoscaler.survives_restart
            || matches!(stored(context.view.store(), &context.settings), Some(Ok(stored)) if part_of(stored) == part_of(&self.journal))
    }

    pub(super) fn save(&mut self, context: &mut LoopContext, wake_up: &mut WakeUp) {
        let (now, target) = (context.now, reference(context));
        if !self.is_loaded || context.writes.is_open(&target.uid) {
            return;
        }
        let is_current = matches!(stored(context.view.store(), &context.settings), Some(Ok(stored)) if *stored == self.journal);
        let saved_at = self.saved.as_ref().filter(|(status, _)| is_current && *status == self.status);
        match saved_at.map(|(_, at)| *at + HEARTBEAT_EVERY) {
            Some(stale_at) if now < stale_at => context.output.tidy_at = Some(stale_at),
            _ if wake_up.has_come(now, self.retry_at) => {
                let (journal, status) = (Arc::new(self.journal.clone()), self.status.clone());
                self.saved = Some((status.clone(), now));
                let action = Action::SaveAutoscaler { journal, status };
                context.writes.send(now, Loop::Autoscaler, target, action);
            }
            _ => {}
        }
    }

    pub(super) fn on_change(&mut self, now: Time) {
        (self.failures, self.retry_at) = (0, now);
        self.error.take_if(|_| self.is_loaded);
    }

    /// A create request ends here even if it succeeds, and the watch then delivers the object.
    pub(super) fn on_ending(&mut self, now: Time, ending: &WriteResult) {
        self.failures += 1;
        self.retry_at = now + backoff(self.failures, FIRST_RETRY, MAX_RETRY);
        if ending.reply != Reply::Done {
            self.saved = None;
        }
        if let (Reply::Refused(why), false) = (&ending.reply, ending.was_lost()) {
            self.error = Some(format!("it cannot be written: {why}").into());
        }
    }
}

/// Why the group is in backoff, and until when.
pub(super) fn backed_off(journal: &GroupJournal, now: Time) -> Option<(&Name, Time)> {
    let Backoff { since, seconds, why } = journal.backoff.as_ref()?;
    Some((why, *since + Duration::from_secs(*seconds))).filter(|(_, until)| now < *until)
}
