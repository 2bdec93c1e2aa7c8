//! One look at the node. It starts no process, and changes no mount, unit or cgroup.

use std::time::Duration;

use holdfast_node::guard::Limits;
use holdfast_node::{Reading, Systemd, SystemdLoad};
use tokio::task::{JoinHandle, block_in_place};
use tokio::time::{Instant, timeout};

use crate::error::Error;
use crate::host::cri::PodLister;
use crate::host::mountinfo::MountTable;
use crate::host::systemd::{Manager, SystemdError};
use crate::host::{Machine, cgroups};

/// A look waits for systemd this many times as long as is allowed, and then goes on without it.
const PATIENCE: u32 = 2;

type Question = JoinHandle<(Manager, Result<(SystemdLoad, Duration), SystemdError>)>;

/// Takes the guard's readings of the node.
pub struct Observer {
    machine: Machine,
    limits: Limits,
    mounts: MountTable,
    pod_lister: PodLister,
    /// `None` while a question has it, or after a failure.
    manager: Option<Manager>,
    /// One that outlasts its look stays open for the next, so that a slow systemd is not asked more.
    question: Option<Question>,
    silent_since: Option<Instant>,
}

impl Observer {
    pub fn new(machine: &Machine, limits: &Limits) -> Result<Self, Error> {
        Ok(Self {
            machine: machine.clone(),
            limits: limits.clone(),
            mounts: MountTable::open(&machine.mountinfo())?,
            pod_lister: PodLister::new(&machine.runtime_socket)?,
            manager: None,
            question: None,
            silent_since: None,
        })
    }

    pub async fn look(&mut self) -> Result<Reading, Error> {
        // First, so that our own reading is not in the time that systemd takes.
        let systemd = self.ask_systemd().await;
        let began = Instant::now();
        let mounts = block_in_place(|| self.mounts.tally(&self.machine.pod_directories))?;
        let cgroups = block_in_place(|| cgroups::read(&self.machine.cgroup_root()))?;
        let effort = began.elapsed();
        let runtime = self.pod_lister.pods(mounts.repeats >= self.limits.notable_repeats()).await;
        Ok(Reading { systemd, mounts, cgroups, runtime, effort })
    }

    async fn ask_systemd(&mut self) -> Systemd {
        let since = self.silent_since.take().unwrap_or_else(Instant::now);
        let mut question = self.question.take().unwrap_or_else(|| {
            let manager = self.manager.take().unwrap_or_else(|| Manager::new(&self.machine));
            tokio::spawn(async move {
                let answer = manager.load().await;
                (manager, answer)
            })
        });
        match timeout(self.limits.answer_time.saturating_mul(PATIENCE), &mut question).await {
            Ok(Ok((manager, Ok((load, after))))) => {
                self.manager = Some(manager);
                return Systemd::Answered { after, load };
            }
            Ok(Ok((_, Err(SystemdError::Silence)))) => {}
            Ok(Ok((_, Err(failure)))) => return Systemd::Unreachable(failure.to_string().into()),
            Ok(Err(crash)) => return Systemd::Unreachable(crash.to_string().into()),
            Err(_) => self.question = Some(question),
        }
        self.silent_since = Some(since);
        Systemd::Silent(since.elapsed())
    }
}
