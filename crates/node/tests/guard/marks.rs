//! The condition, the taint and the place, where the API server does not play along.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Name, Node, Time, well_known};
use holdfast_node::guard::{Answer, Ask, Guard, Input, Options, TaintLease, TaintLeases};
use holdfast_node::{Cgroups, MountTally, Reading, Runtime, Systemd};
use holdfast_protocol::Action;

/// One node, its guard and an API server.
struct Bench {
    guard: Guard,
    now: Time,
    node: Node,
    mounts: usize,
    runtime: Result<Runtime, Name>,
    leases: Vec<TaintLease>,
    asked: Vec<Ask>,
    /// Answers in the server's place.
    meddler: fn(&Ask) -> Option<Result<Answer, Name>>,
}

impl Bench {
    fn sick() -> Self {
        Self {
            guard: Guard::new(Options::DEFAULT),
            now: Time::default(),
            node: Node::default(),
            mounts: 6000,
            runtime: Ok(Runtime::default()),
            leases: Vec::new(),
            asked: Vec::new(),
            meddler: |_| None,
        }
    }

    fn run(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        while self.now < end {
            let output = self.guard.poll(self.now);
            let look = output.wants_look.then(|| Input::Looked(Some(Box::new(self.reading()))));
            let answer = output.ask.map(|ask| Input::Answered(self.serve(ask)));
            let inputs: Vec<Input> = look.into_iter().chain(answer).collect();
            if inputs.is_empty() {
                self.now = output.wake_at.unwrap().min(end);
            }
            inputs.into_iter().for_each(|input| self.guard.handle(self.now, input));
        }
    }

    fn reading(&self) -> Reading {
        Reading {
            systemd: Systemd::Answered { after: Duration::ZERO, load: Default::default() },
            mounts: MountTally { total: self.mounts, ..MountTally::default() },
            cgroups: Cgroups::default(),
            runtime: self.runtime.clone(),
            effort: Duration::ZERO,
        }
    }

    fn serve(&mut self, ask: Ask) -> Result<Answer, Name> {
        self.asked.push(ask.clone());
        if let Some(answer) = (self.meddler)(&ask) {
            return answer;
        }
        match ask {
            Ask::Node => return Ok(Answer::Node(Arc::new(self.node.clone()))),
            Ask::Leases => return Ok(Answer::Leases(TaintLeases { taken: self.leases.clone(), nodes: 1 })),
            Ask::Write(_, Action::SetSlowStarts(condition)) => self.node.slow_starts = condition,
            Ask::Write(_, Action::SetTaints(taints)) => self.node.taints = taints,
            Ask::Claim(number, node) => {
                self.leases.push(TaintLease { number, holder: node.uid, uid: "place".into() })
            }
            Ask::Release(_) => self.leases.clear(),
            other => unreachable!("{other:?}"),
        }
        Ok(Answer::Done)
    }

    fn message(&self) -> &str {
        self.node.slow_starts.as_ref().map_or("", |own| &own.detail.message)
    }
}

fn forbidden() -> Result<Answer, Name> {
    Err("forbidden".into())
}

#[test]
fn whichever_call_is_forbidden_the_condition_says_so_and_stays_up_to_date() {
    let meddlers: [fn(&Ask) -> _; 3] = [
        |ask| matches!(ask, Ask::Write(_, Action::SetTaints(_))).then(forbidden),
        |ask| matches!(ask, Ask::Leases).then(forbidden),
        |ask| matches!(ask, Ask::Claim(..)).then(forbidden),
    ];
    for meddler in meddlers {
        let mut bench = Bench { meddler, ..Bench::sick() };
        bench.run(300);
        assert!(bench.message().ends_with("Not tainted: a call on the API keeps failing: forbidden."));
        bench.mounts = 7000;
        bench.run(120);
        assert!(bench.message().contains("7000"), "{}", bench.message());
        bench.meddler = |_| None;
        bench.run(150);
        assert!(
            bench.node.has_taint(well_known::SLOW_STARTS_TAINT) && !bench.message().contains("Not tainted")
        );
    }
}

#[test]
fn a_conflict_that_never_ends_does_not_flood_the_api() {
    let mut bench = Bench::sick();
    bench.meddler = |ask| matches!(ask, Ask::Claim(..)).then_some(Ok(Answer::Outdated));
    bench.run(3600);
    assert!((100..400).contains(&bench.asked.len()), "{}", bench.asked.len());
}

#[test]
fn a_new_guard_without_the_runtime_lifts_the_taint_only_once_no_leak_is_possible() {
    let mut bench = Bench { mounts: 2500, ..Bench::sick() };
    bench.run(60);
    (bench.guard, bench.runtime) = (Guard::new(Options::DEFAULT), Err("down".into()));
    for (mounts, is_tainted) in [(2500, true), (100, false)] {
        bench.mounts = mounts;
        bench.run(600);
        assert_eq!(bench.node.has_taint(well_known::SLOW_STARTS_TAINT), is_tainted);
    }
}

#[test]
fn a_node_that_cannot_be_tainted_takes_no_place() {
    let mut bench = Bench::sick();
    bench.node.is_malformed = true;
    bench.run(300);
    assert!(
        bench.leases.is_empty() && bench.message().contains("Not tainted: the guard does not understand")
    );
}

#[test]
fn a_new_guard_clears_what_the_last_writes_of_the_old_one_leave() {
    let mut bench = Bench::sick();
    bench.run(60);
    let (taints, leases) = (std::mem::take(&mut bench.node.taints), std::mem::take(&mut bench.leases));
    assert_eq!((taints.len(), leases.len()), (1, 1));
    (bench.guard, bench.mounts, bench.node.slow_starts) = (Guard::new(Options::DEFAULT), 20, None);
    bench.run(9);
    (bench.node.taints, bench.leases) = (taints, leases);
    bench.run(10);
    assert!(!bench.node.is_marked_sick() && bench.leases.is_empty());
}

#[test]
fn on_a_healthy_node_it_calls_the_api_only_as_it_starts() {
    let mut bench = Bench { mounts: 20, ..Bench::sick() };
    bench.run(86_400);
    assert_eq!(bench.asked, [Ask::Node, Ask::Node, Ask::Leases]);
}
