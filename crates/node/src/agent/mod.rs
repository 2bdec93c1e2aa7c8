//! The node agent: what the kubelet decides, as a state machine.
//!
//! A world calls `handle` with whatever has happened, then `poll`, and polls again after more input or at
//! `Output::wake_at`. It carries out the calls side by side. No pod waits for another's.

mod admission;
mod calls;
mod chores;
mod classes;
mod eviction;
mod images;
mod limits;
mod notes;
mod pod;
mod protocol;
mod recipe;
mod roster;
mod site;
mod sources;
mod spec;
mod standing;
mod status;
mod support;

use holdfast_model::{Key, Map, Time};

use self::calls::{Caller, Calls, Context};
use self::chores::Chores;
pub use self::limits::{CLASSES, CPU_PERIOD_MICROS, Cgroup, Driver, Limits};
use self::notes::Notebook;
pub use self::notes::{Happening, Note};
use self::pod::Life;
pub use self::pod::Located;
pub use self::protocol::*;
pub use self::recipe::{MAKER, maker};
use self::roster::Roster;
pub use self::site::{Facts, Layout, Options, Site};
use self::sources::Sources;
pub use self::spec::Assigned;
pub use self::status::{NodeStatus, PodStatus};

pub struct Agent {
    site: Site,
    snapshot: HostInventory,
    roster: Roster,
    chores: Chores,
    calls: Calls,
    sources: Sources,
    notebooks: Map<Caller, Notebook>,
}

/// A pod that runs, for the node's metrics.
#[derive(Clone, Debug)]
pub struct Resident {
    pub key: Key,
    pub cgroup: Cgroup,
    /// Those that run, by name.
    pub containers: Vec<(String, Located)>,
}

impl Agent {
    pub fn new(now: Time, site: Site) -> Self {
        let mut roster = Roster::default();
        roster.turns.add(now, None);
        Self {
            site,
            snapshot: HostInventory::default(),
            roster,
            chores: Chores::new(now),
            calls: Calls::default(),
            sources: Sources::default(),
            notebooks: Map::default(),
        }
    }

    pub fn handle(&mut self, now: Time, input: Input) {
        let mut woken = Some(None);
        match input {
            Input::Pods(pods) => self.roster.see_all(now, pods),
            Input::Pod(pod) => self.roster.see(now, *pod),
            Input::PodGone(uid) => self.roster.lose(now, uid),
            Input::Node(registration) => self.chores.standing.see(registration.map(|own| *own)),
            Input::Reply(id, outcome) => woken = self.calls.settle(id, outcome),
        }
        woken.into_iter().for_each(|caller| self.roster.turns.add(now, caller));
    }

    pub fn poll(&mut self, now: Time) -> Output {
        self.calls.expire(now).into_iter().for_each(|caller| self.roster.turns.add(now, caller));
        let mut notes = Vec::new();
        while let Some(caller) = self.roster.turns.pop_due(now) {
            notes.extend(self.take_turn(now, caller));
        }
        Output {
            calls: std::mem::take(&mut self.calls.to_send),
            abandoned: std::mem::take(&mut self.calls.abandoned),
            notes,
            wake_at: self.roster.turns.next_time().into_iter().chain(self.calls.next_deadline()).min(),
        }
    }

    fn take_turn(&mut self, now: Time, caller: Caller) -> Vec<Note> {
        let Self { site, snapshot, roster, chores, calls, sources, notebooks } = self;
        let mut context = Context {
            now,
            site,
            snapshot,
            caller: caller.clone(),
            calls,
            sources,
            wake_at: None,
            detail: Vec::new(),
        };
        let mut new_survey = None;
        match &caller {
            Some(pod) => roster.step(&mut context, pod),
            None => new_survey = chores.step(&mut context, roster),
        }
        let Context { wake_at, detail, .. } = context;
        wake_at.into_iter().for_each(|at| roster.turns.add(at, caller.clone()));
        if let Some(new) = new_survey {
            *snapshot = new;
        }
        // What is said of a pod that is gone goes to the node.
        let (caller, about) = match caller.as_ref().and_then(|pod| roster.lives.get(pod)) {
            Some(life) => (caller, Some(life.brief.pod.model.reference())),
            None => {
                notebooks.retain(|own, _| own.is_none() || *own != caller);
                (None, chores.standing.registration().map(|own| own.node.reference()))
            }
        };
        let notebook = notebooks.entry(caller).or_default();
        detail.into_iter().filter_map(|detail| notebook.note(now, about.clone()?, detail)).collect()
    }

    /// Of two pods of one name, the newer.
    fn life(&self, pod: &Key) -> Result<&Life, String> {
        let named = self.roster.lives.values().filter(|own| own.brief.pod.model.meta.key == *pod);
        let newest = named.max_by_key(|own| (!own.is_ending(), own.brief.pod.model.meta.created));
        newest.ok_or_else(|| format!("pod {:?} does not exist", pod.name))
    }

    /// A container's latest run, or the one before. The errors are in the kubelet's words.
    pub fn locate(&self, pod: &Key, container: &str, is_previous: bool) -> Result<Located, String> {
        let (life, name) = (self.life(pod)?, &pod.name);
        let found = life.runs(&self.site, is_previous).find(|(own, _)| *own == container);
        match found.ok_or_else(|| format!("container {container:?} not found in pod {name:?}"))? {
            (_, Some(run)) => Ok(run),
            _ if is_previous => {
                Err(format!("previous terminated container {container:?} in pod {name:?} not found"))
            }
            _ => {
                let status = life.brief.pod.status.of_container(container);
                let reason =
                    status.and_then(|own| own.state.waiting.as_ref()).map(|own| format!(": {}", own.reason));
                Err(format!(
                    "container {container:?} in pod {name:?} is waiting to start{}",
                    reason.unwrap_or_default()
                ))
            }
        }
    }

    /// The id of a pod's sandbox.
    pub fn sandbox(&self, pod: &Key) -> Result<String, String> {
        self.life(pod)?
            .sandbox()
            .map(str::to_owned)
            .ok_or_else(|| format!("pod {:?} is not running", pod.name))
    }

    pub fn residents(&self) -> Vec<Resident> {
        let resident = |life: &Life| {
            let running = |(name, run): (&str, Option<Located>)| {
                Some((name.to_owned(), run.filter(|own| own.is_running)?))
            };
            let containers = life.runs(&self.site, false).filter_map(running).collect();
            Resident { key: life.brief.pod.model.meta.key.clone(), cgroup: life.cgroup(), containers }
        };
        self.roster.lives.values().map(resident).filter(|own| !own.containers.is_empty()).collect()
    }
}
