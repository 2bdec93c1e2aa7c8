//! `whatif drain`.

use super::*;

#[test]
fn a_drain_takes_a_grace_period_and_its_time_is_time_0() {
    let report = Play::of(nodes(3).chain([deployment(3, &pod("web", "1"))])).ask(&drain("n1"));
    assert_eq!(
        report.judged().verdict,
        "the drain of n1 finishes in 31s and evicts 1 pod; no workload reaches zero."
    );
    assert_eq!((report.judged().grade, report.times()), (Grade::Ok, vec![0]));
}

#[test]
fn a_percentage_that_rounds_up_to_every_pod_blocks_it() {
    let report =
        Play::of(nodes(3).chain([apart("StatefulSet", "db", 3), budget("db", "minAvailable", "67%")]))
            .ask(&drain("node/n1"));
    assert_eq!(report.faults(), "drain-blocked PodDisruptionBudget/db");
    assert!(
        report.says("blocked by PodDisruptionBudget/db (minAvailable 67% of 3 pods comes to 3, which leaves")
    );
    assert!(report.disruptions.is_empty());
}

#[test]
fn a_budget_blocks_it_when_an_evicted_pod_cannot_come_back() {
    let play = Play::of(nodes(3).chain([apart("StatefulSet", "db", 3), budget("db", "maxUnavailable", 1)]));
    let report = play.ask(&drain("n1 n2 n3"));
    assert_eq!(report.faults(), "drain-blocked PodDisruptionBudget/db, pod-unplaced StatefulSet/db");
    assert!(report.finds("drain-blocked", "has nowhere to go: 0/3 nodes are available"));
    let turns = report.judged().drains.iter().map(|own| (own.began.is_some(), own.finished.is_some()));
    assert_eq!(Vec::from_iter(turns), [(true, true), (true, false), (false, false)]);
}

#[test]
fn nodes_are_all_cordoned_first_and_then_drained_in_turn() {
    let pods = (1..=4).map(|number| pod(&format!("bare-{number}"), "1").on(&format!("n{number}")));
    let play = Play::of(nodes(5).chain(pods).chain([lone_on_n1("web")]));
    for (parallelism, seconds) in [(1, 124), (2, 62), (9, 31)] {
        let report = play.ask(&drain_by(parallelism, "n1 n2 n3 n4"));
        assert_eq!(report.drain_seconds(), Some(seconds));
        assert_eq!(report.died_of("eviction"), "bare-1 bare-2 bare-3 bare-4 web", "web moves once");
        assert_eq!(report.on("n5"), "web");
    }
}

#[test]
fn no_replacement_lands_on_the_cordoned_node() {
    let what_if =
        Play::of(nodes(1).chain([deployment(3, &pod("web", "100m"))])).what_if(&drain("n1")).unwrap();
    for seed in 0..200 {
        assert_eq!(what_if.run(seed).unwrap().pending(), "web web web", "seed {seed}");
    }
}

#[test]
fn a_pod_under_two_budgets_fails_its_node_and_the_drain_goes_on() {
    let second = budget("other", "maxUnavailable", 1).with("spec.selector", app("web"));
    let report = Play::of(nodes(3).chain([lone_on_n1("web"), budget("web", "maxUnavailable", 1), second]))
        .ask(&drain("n1 n2"));
    assert_eq!(report.faults(), "drain-blocked PodDisruptionBudget/other");
    assert_eq!(
        report.judged().drains.iter().map(|own| own.finished.is_some()).collect::<Vec<_>>(),
        [false, true]
    );
}

#[test]
fn a_lone_replica_is_at_zero_until_its_replacement_is_ready() {
    let web =
        lone_on_n1("web").with("spec.template.spec.containers.0.readinessProbe.initialDelaySeconds", 20);
    let report = Play::of(nodes(2).chain([web])).ask(&drain("n1"));
    let [outage] = &report.judged().outages[..] else { panic!("expected one outage") };
    assert!((21..=22).contains(&outage.length().unwrap().as_secs()));
    assert!(report.says("Deployment/web is at zero for 2") && report.judged().grade == Grade::Warning);
}

#[test]
fn a_volume_keeps_its_pod_in_its_zone() {
    let db = workload("StatefulSet", &pod("db", "3").claiming("data"));
    let play = Play::of([zoned("n1", "4", "a"), zoned("n2", "2", "b"), zoned("n3", "4", "b"), db]);
    let zones = ["zone/a", "zone/b"].map(|zone| play.ask(&drain(zone)));
    let report = zones.iter().find(|report| !report.disruptions.is_empty()).unwrap();
    assert_eq!(report.faults(), "pod-unplaced StatefulSet/db, workload-at-zero StatefulSet/db");
    assert!(report.drain_seconds().is_some() && report.says("StatefulSet/db is at zero for good"));
}

#[test]
fn daemons_stay_and_a_bare_pod_is_gone_for_good() {
    let objects = [workload("DaemonSet", &pod("agent", "100m")), pod("bare", "1").on("n1")];
    let report = Play::of(nodes(2).chain(objects)).ask(&drain("n1"));
    assert_eq!((report.on("n1"), report.faults()), ("agent".to_owned(), String::new()));
    assert!(report.says("Pod/bare is gone for good") && report.finds("pod-not-replaced", "--force"));
}

#[test]
fn a_job_that_runs_in_the_input_still_runs_at_the_action() {
    let job = workload("Job", &pod("import", "1")).with("spec.backoffLimit", 0);
    let running = pod("import-1", "1").on("n1").owned_by("Job", "import");
    let play = Play::of(nodes(2).chain([job, running]));
    assert_eq!(play.ask(&drain("n1")).faults(), "job-failed Job/import");
    let spared = play.ask(&drain("n2"));
    assert_eq!((spared.in_phase(Phase::Succeeded), spared.judged().grade), ("import".to_owned(), Grade::Ok));
}

#[test]
fn the_drain_of_a_silent_node_never_finishes() {
    let pod = pod("bare", "1").on("n1").tolerating(UNREACHABLE, None);
    let report = Play::of([reporting("n1", "Unknown"), node("n2", "4"), pod]).ask(&drain("n1"));
    assert_eq!(report.faults(), "drain-unfinished Node/n1");
}

#[test]
fn an_autoscaled_group_makes_room_and_spares_the_node_until_then() {
    let full = Play::of([node_group("pool", 1, 4, 2), deployment(2, &pod("web", "3"))]).ask(&drain("pool-1"));
    assert!(full.says("the autoscaler adds 1 node") && full.faults().is_empty());
    let idle = Play::of([node_group("pool", 1, 4, 3), pod("bare", "3").on("pool-3")]).ask(&drain("pool-1"));
    assert_eq!((idle.drain_seconds(), idle.died_of("scale-down")), (Some(0), "pool-1".to_owned()));
}

#[test]
fn a_short_run_shows_less_but_has_the_same_verdict() {
    let play =
        Play::of(nodes(2).chain([deployment(4, &pod("web", "500m")), budget("web", "maxUnavailable", 1)]));
    let (whole, short) = (play.ask(&drain("n1")), play.until("1s").ask(&drain("n1")));
    assert_eq!((short.judged(), &short.findings), (whole.judged(), &whole.findings));
    assert_eq!((short.disruptions.len(), whole.disruptions.len(), short.has_failed()), (1, 2, false));
}

#[test]
fn a_budget_that_makes_it_last_for_hours_is_a_warning() {
    let slow = pod("web", "100m").with("spec.containers.0.readinessProbe.initialDelaySeconds", 3600);
    let objects = [deployment(6, &slow), budget("web", "maxUnavailable", 1)];
    let report = Play::of(nodes(2).chain(objects)).ask(&drain("n1"));
    assert!(
        report.finds("drain-held", "held the drain of n1 for 2h") && report.judged().grade == Grade::Warning
    );
}
