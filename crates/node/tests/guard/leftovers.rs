//! What it takes to prove an orphan.

use std::time::Duration;

use holdfast_model::{Set, Time};
use holdfast_node::PodUid;
use holdfast_node::guard::{Leftovers, Repair};
use holdfast_node::{Occupancy, Reading, Systemd};

use crate::{idle, leave, run};

/// A node that is looked at every 10 s, and on which no repair works.
#[derive(Default)]
struct Bench {
    leftovers: Leftovers,
    seconds: u64,
    calls: usize,
}

impl Bench {
    fn now(&self) -> Time {
        Time::default() + Duration::from_secs(self.seconds)
    }

    /// Each repair with its second. `api` is `None` while that is down.
    fn play(&mut self, seconds: u64, reading: &Reading, api: Option<&[&str]>) -> Vec<(u64, Repair)> {
        let api: Option<Set<PodUid>> = api.map(|pods| pods.iter().map(PodUid::new).collect());
        let mut repairs = Vec::new();
        for _ in 0..seconds / 10 {
            self.leftovers.on_look(reading);
            if self.leftovers.wants_pods(self.now(), true) {
                self.calls += 1;
                self.leftovers.on_asked(self.now());
                self.leftovers.on_pods(api.as_ref());
                repairs.extend(
                    self.leftovers.take_repairs(self.now()).into_iter().map(|own| (self.seconds, own)),
                );
            }
            self.seconds += 10;
        }
        repairs
    }

    fn times(&mut self, seconds: u64, reading: &Reading, api: Option<&[&str]>) -> Vec<u64> {
        self.play(seconds, reading, api).into_iter().map(|(second, _)| second).collect()
    }
}

fn with_orphan() -> Reading {
    let mut reading = idle();
    leave(&mut reading, "gone", Occupancy::Empty, 3);
    reading
}

#[test]
fn an_orphan_is_tried_at_its_second_sighting_and_then_ever_more_rarely() {
    assert_eq!(Bench::default().times(1000, &with_orphan(), Some(&[])), [40, 100, 220, 460, 940]);
}

#[test]
fn what_may_be_alive_is_never_touched_and_is_seldom_asked_about() {
    let mut reading = idle();
    run(&mut reading, "force-deleted", 3);
    leave(&mut reading, "starting", Occupancy::Empty, 3);
    leave(&mut reading, "stuck", Occupancy::HoldsProcesses, 3);
    leave(&mut reading, "0123456789abcdef0123456789abcdef", Occupancy::Empty, 3);
    let mut bench = Bench::default();
    assert_eq!(bench.play(3600, &reading, Some(&["starting"])), []);
    assert_eq!(bench.calls, 12);
    assert!(bench.leftovers.are_dealt_with());
    assert!(bench.leftovers.is_leaked(&"stuck".into()) && !bench.leftovers.is_leaked(&"starting".into()));
}

#[test]
fn a_pod_that_starts_between_two_looks_costs_no_call() {
    let (mut bench, mut started) = (Bench::default(), idle());
    run(&mut started, "gone", 3);
    bench.play(10, &with_orphan(), Some(&[]));
    bench.play(600, &started, Some(&[]));
    assert_eq!(bench.calls, 0);
}

#[test]
fn a_gap_in_sight_or_a_process_starts_the_proof_again() {
    let without_runtime = Reading { runtime: Err("down".into()), ..with_orphan() };
    let mut occupied = idle();
    leave(&mut occupied, "gone", Occupancy::HoldsProcesses, 3);
    for (reading, api) in [(without_runtime, Some(&[][..])), (with_orphan(), None), (occupied, Some(&[][..]))]
    {
        let mut bench = Bench::default();
        assert_eq!(bench.times(20, &with_orphan(), Some(&[])), [0; 0]);
        assert_eq!(bench.times(280, &reading, api), [0; 0]);
        assert!(bench.leftovers.is_leaked(&"gone".into()));
        let times = bench.times(60, &with_orphan(), Some(&[]));
        assert!(matches!(times[..], [second] if second >= 330), "{times:?}");
    }
}

#[test]
fn an_answer_says_nothing_of_a_slice_that_came_after_the_question() {
    let mut bench = Bench::default();
    bench.leftovers.on_asked(bench.now());
    (0..2).for_each(|_| bench.leftovers.on_look(&with_orphan()));
    bench.leftovers.on_pods(Some(&Set::default()));
    assert_eq!(bench.times(70, &with_orphan(), Some(&[])), [60]);
}

#[test]
fn while_systemd_is_silent_mounts_go_and_slices_wait() {
    let reading = Reading { systemd: Systemd::Silent(Duration::from_secs(60)), ..with_orphan() };
    let repair = Repair { pod: "gone".into(), mounts: true, slice: false };
    assert_eq!(Bench::default().play(60, &reading, Some(&[])), [(40, repair)]);
}

#[test]
fn a_large_leak_goes_in_batches() {
    let mut reading = idle();
    (0..700).for_each(|pod| leave(&mut reading, &format!("gone-{pod}"), Occupancy::Empty, 0));
    let times = Bench::default().times(80, &reading, Some(&[]));
    assert_eq!(times, [vec![40; 500], vec![70; 200]].concat());
}
