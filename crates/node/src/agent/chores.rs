//! What is done for the node as a whole.

use std::time::Duration;

use holdfast_model::Time;

use super::calls::{Context, Lane};
use super::classes::Classes;
use super::eviction::Evictor;
use super::images::ImageStore;
use super::pod::Verdict;
use super::protocol::{HostCall, HostInventory, Reply, RuntimeCall};
use super::roster::Roster;
use super::standing::Standing;

/// A container's end is noticed within this time.
const LIST_INTERVAL: Duration = Duration::from_secs(1);
const SURVEY_INTERVAL: Duration = Duration::from_secs(60);
const ROTATION_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Chores {
    pub(super) standing: Standing,
    classes: Classes,
    evictor: Evictor,
    images: ImageStore,
    listing: Lane,
    snapshot: Lane,
    /// No pod is run before that.
    has_surveyed: bool,
    rotation: Lane,
}

impl Chores {
    pub(super) fn new(now: Time) -> Self {
        Self {
            standing: Standing::new(now),
            classes: Classes::default(),
            evictor: Evictor::default(),
            images: ImageStore::default(),
            listing: Lane::default(),
            snapshot: Lane::default(),
            has_surveyed: false,
            rotation: Lane::default(),
        }
    }

    /// Returns a new survey, if one has come.
    pub(super) fn step(&mut self, context: &mut Context<'_>, roster: &mut Roster) -> Option<HostInventory> {
        let (now, site) = (context.now, context.site);
        context.sources.receive(context.calls).into_iter().for_each(|pod| roster.turns.add(now, Some(pod)));
        if let Some(Ok(Reply::Listing(listing))) =
            self.listing.repeat(context, LIST_INTERVAL, RuntimeCall::List)
        {
            self.standing.listed_at = now;
            roster.compare(now, &listing);
        }
        if let Some((pod, message)) = self.evictor.step(context, &roster.lives) {
            roster.condemn(now, pod, Verdict::Evicted(message));
        }
        self.images.step(context);
        self.standing.step(context, self.evictor.latest.as_ref(), &self.images.listed);
        if !roster.is_listed {
            return None;
        }
        let snapshot = match self.snapshot.repeat(context, SURVEY_INTERVAL, HostCall::HostInventory) {
            Some(Ok(Reply::HostInventory(snapshot))) => Some(snapshot),
            _ => None,
        };
        snapshot.iter().for_each(|own| roster.find_orphans(now, own.pods.iter()));
        self.has_surveyed |= snapshot.is_some();
        if self.has_surveyed {
            let node = self.standing.registration().map(|own| &*own.node);
            roster.admit(now, site, node, self.standing.has_memory_pressure(now));
            roster.admit_resizes(now, site);
            let granted = roster.lives.values().filter(|own| own.takes_room()).map(|own| &own.brief.granted);
            self.classes.step(context, granted);
            self.rotate_logs(context, roster);
        }
        snapshot
    }

    fn rotate_logs(&mut self, context: &mut Context<'_>, roster: &Roster) {
        if self.rotation.receive(context).is_some() {
            self.rotation.rest_until(context.now + ROTATION_INTERVAL);
        }
        if self.rotation.is_free(context) {
            let runs = roster
                .lives
                .values()
                .flat_map(|own| own.runs(context.site, false))
                .filter_map(|(_, run)| run);
            let logs = runs.filter(|run| run.is_running).map(|run| (run.id, run.log)).collect();
            self.rotation.send(context, (), RuntimeCall::RotateLogs(logs));
        }
    }
}
