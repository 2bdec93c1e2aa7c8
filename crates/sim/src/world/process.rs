//! The processes of holdfast in a run: what reaches them, and what they send.

use std::time::Duration;

use holdfast_model::{Map, Name, Time, digest};
use holdfast_protocol::telemetry::Observation;
use holdfast_protocol::{Eviction, EvictionAnswer, Input, Loop, Loops, Output, Reply};

use super::World;
use crate::cloud::CloudPoller;
use crate::link::Link;
use crate::simulation::replica_identity;
use crate::transcript::Traffic;

const RESTART_TIME: Duration = Duration::from_secs(1);

/// One process of holdfast.
pub(super) struct Process {
    pub(super) link: Link,
    pub(super) loops: Option<Box<dyn Loops>>,
    /// While the autoscaler runs.
    pub(super) cloud_poller: Option<CloudPoller>,
    /// When the loops want to be polled or, if they are down, when they start.
    pub(super) wake_at: Option<Time>,
    elect_at: Option<Time>,
    /// By `Link::incarnation`, where it stands for election.
    pub(super) identities: Map<u32, Name>,
    /// The loops that it says that it runs.
    leads: Vec<Loop>,
    is_watching: bool,
    /// Until when it stands still, and what it was about to send.
    pub(super) stall: Option<(Time, Output)>,
    pub(super) cut_off_until: Option<Time>,
}

impl Process {
    pub(super) fn new(link: Link, start: Time) -> Self {
        Self {
            link,
            loops: None,
            cloud_poller: None,
            wake_at: Some(start),
            elect_at: None,
            identities: Map::default(),
            leads: Vec::new(),
            is_watching: false,
            stall: None,
            cut_off_until: None,
        }
    }

    pub(super) fn next_time(&self) -> Option<Time> {
        let timers = match &self.stall {
            Some((until, _)) => [Some(*until), None],
            None => [self.wake_at, self.cloud_poller.as_ref().and_then(CloudPoller::next_time)],
        };
        let others = [self.link.next_time(self.stall.is_none()), self.cut_off_until];
        timers.into_iter().chain(others).flatten().min()
    }

    pub(super) fn next_election_time(&self) -> Option<Time> {
        let is_awake = self.stall.is_none();
        let elect_at = if is_awake { self.elect_at } else { None };
        self.link.next_lease_time(is_awake).into_iter().chain(elect_at).min()
    }

    pub(super) fn is_answering(&self) -> bool {
        self.loops.is_some() && self.stall.is_none() && self.cut_off_until.is_none()
    }

    pub(super) fn is_running(&self, control_loop: Loop) -> bool {
        self.is_answering() && self.leads.contains(&control_loop)
    }
}

impl World<'_> {
    pub(super) fn kill(&mut self, index: usize) {
        let (now, process) = (self.now(), &mut self.processes[index]);
        (process.loops, process.cloud_poller, process.stall, process.elect_at) = (None, None, None, None);
        (process.wake_at, process.is_watching) = (Some(now + RESTART_TIME), false);
        process.link.hang_up();
        self.checker.on_restart(now);
        self.cluster.drop_webhook_calls(true);
    }

    fn can_reach_api(&self, index: usize) -> bool {
        self.outage.is_none() && self.processes[index].cut_off_until.is_none()
    }

    /// Opens the process's watches, if it wants them and can reach the API server.
    pub(super) fn connect(&mut self, index: usize) {
        if self.processes[index].is_watching && self.can_reach_api(index) {
            let (now, process) = (self.now(), &mut self.processes[index]);
            process.link.connect(now, self.cluster.store());
            process.cloud_poller.iter_mut().for_each(|cloud_poller| cloud_poller.hurry(now));
            if process.leads.contains(&Loop::NodeLifecycle) {
                self.checker.on_connect(now);
            }
        }
    }

    /// Any replica may get the call.
    pub(super) fn call_webhook(&mut self, eviction: Eviction) {
        let (now, turn) = (self.now(), eviction.id as usize);
        let mut answering: Vec<_> =
            self.processes.iter_mut().filter(|process| process.is_answering()).collect();
        match turn.checked_rem(answering.len()) {
            Some(index) => answering[index].link.call_webhook(now, eviction),
            None => self.answer(eviction.id, EvictionAnswer::LetThrough),
        }
    }

    pub(super) fn serve_requests(&mut self, index: usize) {
        let now = self.now();
        while let Some((incarnation, call)) = self.processes[index].link.to.leases.pop_due(now) {
            self.processes[index].link.reply_from_leases(now, incarnation, call.id, self.leases.serve(call));
        }
        while let Some((incarnation, request)) = self.processes[index].link.to.api.pop_due(now) {
            let (link, target) = (&mut self.processes[index].link, &request.target);
            if link.happens(link.faults.conflicts)
                && let Some(object) = self.cluster.store().object(target.kind, &target.key)
            {
                self.cluster.cx.api.put(object.clone());
                self.dispatch_changes();
            }
            self.checker.on_arrival(&self.cluster.cx.api, &request);
            let paced = self.checker.paced(&self.cluster.cx.api, &request);
            let reply = self.cluster.cx.api.serve(&request);
            if reply == Reply::Done {
                let sender = self.processes[index].identities.get(&incarnation);
                sender.inspect(|sender| self.checker.check_sender(&self.leases, sender, &request));
                paced.inspect(|paced| self.checker.on_granted(&self.cluster.cx.api, paced));
            }
            self.processes[index].link.reply(now, incarnation, Input::Reply(request.id, reply));
            self.dispatch_changes();
        }
    }

    pub(super) fn run_process(&mut self, index: usize) {
        let now = self.now();
        if self.processes[index].cut_off_until.take_if(|at| *at <= now).is_some() {
            self.connect(index);
        }
        if let Some((_, unsent)) = self.processes[index].stall.take_if(|(until, _)| *until <= now) {
            self.send(index, unsent);
        }
        let process = &mut self.processes[index];
        if process.stall.is_some() {
            return;
        }
        let mut is_due = process.wake_at.take_if(|at| *at <= now).is_some();
        if is_due && process.loops.is_none() {
            self.start(index);
        }
        let Process { loops, link, wake_at, elect_at, leads, .. } = &mut self.processes[index];
        let Some(loops) = loops else { return };
        while let Some(input) = link.receive(now) {
            loops.handle(now, input);
            is_due = true;
        }
        if !is_due && elect_at.is_none_or(|at| now < at) {
            return;
        }
        let output = loops.poll(now);
        // A loop that keeps asking for the present must not stop the clock.
        [*wake_at, *elect_at] =
            [output.wake_at, output.elect_at].map(|at| Some(at?.max(now + Duration::from_millis(1))));
        for observation in &output.observations {
            if let Observation::Leads(loops) = observation {
                leads.clone_from(loops);
                self.history.terms += usize::from(!loops.is_empty());
            }
        }
        if output.requests.len() + output.cloud_calls.len() > 0 && link.happens(link.faults.stalls) {
            self.stall(index, output);
        } else {
            self.send(index, output);
        }
    }

    fn start(&mut self, index: usize) {
        let (now, simulation, process) = (self.now(), self.simulation, &mut self.processes[index]);
        let (mut seed, is_elected) = (self.seed, simulation.options.replicas > 0);
        if is_elected {
            seed ^= digest(format!("{index} {}", process.link.incarnation).as_bytes());
            process.identities.insert(process.link.incarnation, replica_identity(seed));
        }
        process.is_watching = !is_elected;
        process.leads = if is_elected { Vec::new() } else { Loop::ALL.to_vec() };
        process.loops = Some((self.starter)(&simulation.settings, seed));
        let interval = simulation.settings.autoscaler.scan_interval;
        process.cloud_poller = simulation.has_work_for_autoscaler().then(|| CloudPoller::new(now, interval));
        self.connect(index);
    }

    fn send(&mut self, index: usize, output: Output) {
        let (now, can_reach_api) = (self.now(), self.can_reach_api(index));
        self.cluster.cx.remarks.findings.extend(output.findings);
        let link = &mut self.processes[index].link;
        if can_reach_api {
            link.call_leases(now, output.lease_calls);
        }
        if let Some(allowance) = output.fence.allowance(now) {
            let requests = if can_reach_api { output.requests } else { Vec::new() };
            for request in requests {
                self.checker.on_departure(now, &request);
                link.send(now, request, allowance);
                if link.happens(link.faults.crashes) {
                    return self.kill(index);
                }
            }
            for call in output.cloud_calls {
                link.call_cloud(now, call, allowance);
                if link.happens(link.faults.crashes) {
                    return self.kill(index);
                }
            }
        }
        if output.wants_lists {
            self.processes[index].is_watching = true;
            self.connect(index);
        }
        if output.wants_cloud_snapshot {
            self.processes[index].cloud_poller.iter_mut().for_each(|poller| poller.hurry(now));
        }
        for event in output.events {
            self.cluster.cx.api.transcribe(|| Traffic::Event(event.clone().into()));
            self.note_event(event);
        }
        output.answers.into_iter().for_each(|(id, answer)| self.answer(id, answer));
        if output.has_stopped {
            self.kill(index);
        }
    }
}
