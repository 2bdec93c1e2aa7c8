//! The pods of the node: those that wait for admission, those that live, and what is left of those that are gone.

use holdfast_model::{Map, Node, Set, Tasks, Time, Uid};

use super::admission::{Admission, Room, unsupported};
use super::calls::{Caller, Context};
use super::pod::{Life, Remains, Verdict};
use super::site::Site;
use super::spec::Assigned;

/// A node can have thousands, and their removal must leave room for pods that are starting.
const ORPHANS_AT_ONCE: usize = 8;

#[derive(Default)]
pub(super) struct Roster {
    /// Until the API has listed the node's pods, nothing is taken for an orphan.
    pub(super) is_listed: bool,
    newcomers: Map<Uid, Assigned>,
    pub(super) lives: Map<Uid, Life>,
    remains: Map<Uid, Remains>,
    /// Those that wait for a place among the remains, in turn. One that is stuck gives up its place.
    orphans: Set<Uid>,
    /// Who is to take a step, and when.
    pub(super) turns: Tasks<Caller>,
}

impl Roster {
    pub(super) fn see_all(&mut self, now: Time, pods: Vec<Assigned>) {
        let listed: Set<&Uid> = pods.iter().map(Assigned::uid).collect();
        let known = self.lives.keys().chain(self.newcomers.keys());
        let gone: Vec<Uid> = known.filter(|uid| !listed.contains(uid)).cloned().collect();
        gone.into_iter().for_each(|uid| self.lose(now, uid));
        pods.into_iter().for_each(|pod| self.see(now, pod));
        self.is_listed = true;
    }

    pub(super) fn see(&mut self, now: Time, pod: Assigned) {
        let uid = pod.uid().clone();
        match self.lives.get_mut(&uid) {
            Some(life) => life.update(pod),
            None => drop(self.newcomers.insert(uid.clone(), pod)),
        }
        self.turns.add(now, Some(uid));
    }

    pub(super) fn lose(&mut self, now: Time, uid: Uid) {
        self.newcomers.swap_remove(&uid);
        self.lives.get_mut(&uid).into_iter().for_each(Life::lose);
        self.turns.add(now, Some(uid));
    }

    pub(super) fn condemn(&mut self, now: Time, uid: Uid, verdict: Verdict) {
        self.lives.get_mut(&uid).into_iter().for_each(|life| life.condemn(now, verdict.clone()));
        self.turns.add(now, Some(uid));
    }

    /// Wakes the pods of which the runtime's listing has news.
    pub(super) fn compare(&mut self, now: Time, listing: &Map<Uid, u64>) {
        for (uid, life) in &mut self.lives {
            if life.compare(listing.get(uid).copied().unwrap_or(0)) {
                self.turns.add(now, Some(uid.clone()));
            }
        }
        self.find_orphans(now, listing.keys());
    }

    pub(super) fn find_orphans<'a>(&mut self, now: Time, on_node: impl Iterator<Item = &'a Uid>) {
        self.orphans.extend(on_node.filter(|_| self.is_listed).cloned());
        let Self { lives, newcomers, remains, .. } = self;
        self.orphans.retain(|uid| {
            !(lives.contains_key(uid) || newcomers.contains_key(uid) || remains.contains_key(uid))
        });
        while self.remains.len() < ORPHANS_AT_ONCE
            && let Some(uid) = self.orphans.shift_remove_index(0)
        {
            self.remains.insert(uid.clone(), Remains::default());
            self.turns.add(now, Some(uid));
        }
    }

    fn room(&self, site: &Site, without: &Uid) -> Room<'_> {
        let others = self.lives.iter().filter(|(uid, life)| *uid != without && life.takes_room());
        let residents = others.map(|(_, life)| (&life.brief.granted, life.is_ending())).collect();
        Room { allocatable: site.allocatable(), residents }
    }

    /// A pod that has been admitted once is not judged again, whatever has become of the node.
    pub(super) fn admit(&mut self, now: Time, site: &Site, node: Option<&Node>, has_memory_pressure: bool) {
        let is_new = |pod: &Assigned| pod.status.start_time.is_none() && pod.model.is_active();
        let mut waiting: Vec<Assigned> = self.newcomers.drain(..).map(|(_, pod)| pod).collect();
        waiting.sort_by_key(|pod| (is_new(pod), pod.model.meta.created));
        for pod in waiting {
            let uid = pod.uid().clone();
            let admission = match node {
                _ if self.remains.contains_key(&uid) => Admission::Postponed,
                _ if !pod.model.is_active() => Admission::Admitted,
                _ if !is_new(&pod) => {
                    let unreadable = unsupported(&pod).filter(|_| pod.problem.is_some());
                    unreadable.map_or(Admission::Admitted, Admission::Rejected)
                }
                Some(node) => self.room(site, &uid).admit(&pod, node, has_memory_pressure),
                None => Admission::Postponed,
            };
            if let Admission::Postponed = admission {
                self.newcomers.insert(uid, pod);
                continue;
            }
            self.lives.insert(uid.clone(), Life::new(now, pod));
            self.turns.add(now, Some(uid.clone()));
            if let Admission::Rejected(why) = admission {
                self.condemn(now, uid, Verdict::Rejected(why));
            }
        }
    }

    /// The highest priority has the first claim on the room.
    pub(super) fn admit_resizes(&mut self, now: Time, site: &Site) {
        let resizing = self.lives.values().filter(|own| own.wants_resize());
        let mut pods: Vec<_> = resizing.map(|own| own.brief.pod.model.clone()).collect();
        pods.sort_by_key(|pod| std::cmp::Reverse(pod.priority()));
        for pod in pods {
            let answer = self.room(site, pod.uid()).admit_resize(&pod.spec);
            if self.lives.get_mut(pod.uid()).is_some_and(|life| life.answer_resize(answer)) {
                self.turns.add(now, Some(pod.uid().clone()));
            }
        }
    }

    pub(super) fn step(&mut self, context: &mut Context<'_>, uid: &Uid) {
        if let Some(life) = self.lives.get_mut(uid) {
            life.step(context);
            if !life.is_over() {
                return;
            }
            self.lives.swap_remove(uid);
            context.calls.abandon_all_of(uid);
            self.remains.insert(uid.clone(), Remains::default());
        }
        let Some(remains) = self.remains.get_mut(uid) else { return };
        if remains.step(context, uid) {
            self.remains.swap_remove(uid);
        } else if remains.is_stuck() && !self.orphans.is_empty() {
            self.remains.swap_remove(uid);
            context.calls.abandon_all_of(uid);
            self.orphans.insert(uid.clone());
        }
    }
}
