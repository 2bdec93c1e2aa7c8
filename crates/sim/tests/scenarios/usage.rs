//! What the simulated cluster does for a vertical autoscaler. A puppet stands in for the loop.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::vertical::{
    Checkpoint, CheckpointStatus, Sample, Sizing, VerticalAutoscaler, VerticalCondition, VerticalStatus,
};
use holdfast_model::{
    Amount, ConditionDetail, Key, Kind, Meta, Name, Pod, Reference, ResizeStage, Resource,
    ResourceRequirements, Resources, Store, Time, well_known,
};
use holdfast_protocol::{Action, Input, Loops, Output, Reason, Reply, Request, RequestId, ResizeEviction};
use holdfast_sim::{Ending, Report, real_loops};
use holdfast_testkit::objects::*;
use serde_json::{Value, json};

use crate::{Outcome, Play, nodes};

const MI: Amount = 1 << 20;
/// The puppet numbers its requests from here, beyond those of the real loops.
const FIRST_ID: u64 = 1 << 60;

/// At this second, this is done to the object of this kind and name.
type Move = (u64, Kind, &'static str, Action);

#[derive(Default)]
struct Seen {
    began: Option<Time>,
    /// Each with the second at which it came.
    readings: Vec<(u64, Result<Vec<Sample>, Name>)>,
    replies: Vec<Reply>,
}

/// The real loops, which get no metrics, and some moves of its own.
struct Puppet {
    inner: Box<dyn Loops>,
    store: Store,
    moves: Vec<Move>,
    seen: Rc<RefCell<Seen>>,
}

impl Loops for Puppet {
    fn handle(&mut self, now: Time, input: Input) {
        let mut seen = self.seen.borrow_mut();
        let second = now.since(*seen.began.get_or_insert(now)).as_secs();
        match input.clone() {
            Input::Usage(reading) => {
                return seen.readings.push((second, reading.map(|samples| samples.to_vec())));
            }
            Input::Reply(RequestId(FIRST_ID..), reply) => return seen.replies.push(reply),
            Input::Listed(_, objects) => objects.into_iter().for_each(|object| drop(self.store.put(object))),
            Input::Changed(object) => drop(self.store.put(object)),
            _ => {}
        }
        self.inner.handle(now, input);
    }

    fn poll(&mut self, now: Time) -> Output {
        let began = *self.seen.borrow_mut().began.get_or_insert(now);
        let time = |(second, ..): &Move| began + Duration::from_secs(*second);
        let mut output = self.inner.poll(now);
        while self.moves.first().is_some_and(|next| time(next) <= now) {
            let (_, kind, name, action) = self.moves.remove(0);
            let absent = Meta::named(Key::new("default", name));
            let meta = self.store.object(kind, &absent.key).map_or(&absent, |object| object.meta());
            let id = RequestId(FIRST_ID + self.moves.len() as u64);
            output.requests.push(Request { id, target: Reference::new(kind, meta), action });
        }
        output.wake_at = output.wake_at.into_iter().chain(self.moves.first().map(time)).min();
        output
    }
}

fn perform(play: &Play, moves: &[Move]) -> (Report, Seen) {
    let seen = Rc::new(RefCell::new(Seen::default()));
    let starter = |settings: &_, seed| -> Box<dyn Loops> {
        let inner = real_loops(settings, seed);
        Box::new(Puppet { inner, store: Store::default(), moves: moves.to_vec(), seen: seen.clone() })
    };
    let report = play.simulation().unwrap().run_with(0, &starter).unwrap();
    (report, seen.take())
}

impl Seen {
    /// Each sample as `pod/container cpu mebibytes`.
    fn at(&self, second: u64) -> Vec<String> {
        let (_, reading) = self.readings.iter().find(|(at, _)| *at == second).expect("a reading");
        let line =
            |own: &Sample| format!("{}/{} {} {}", own.pod.name, own.container, own.cpu, own.memory / MI);
        reading.as_ref().unwrap().iter().map(line).collect()
    }

    fn refusal(&self, index: usize) -> &str {
        let Reply::Refused(why) = &self.replies[index] else { panic!("{:?}", self.replies) };
        why
    }
}

fn idle_autoscaler() -> Value {
    vpa("idle", "other", "Recreate")
}

/// With a node of 4 CPUs, and an autoscaler so that metrics are read.
fn cluster(objects: impl IntoIterator<Item = Value>) -> Play {
    Play::of(nodes(1).chain([idle_autoscaler()]).chain(objects))
}

fn stateful(replicas: u32, pod: &Value) -> Value {
    workload("StatefulSet", pod).with("spec.replicas", replicas)
}

fn limited(name: &str, memory: &str) -> Value {
    pod(name, "1").uses("memory", memory).on("n1")
}

/// The container `main` is to request this CPU, and to have this request and limit for memory, if any.
fn sized(cpu: Amount, mebibytes: Option<Amount>) -> ResourceRequirements {
    let limits: Resources = mebibytes.map(|own| (Resource::Memory, own * MI)).into_iter().collect();
    let mut requests = limits.clone();
    requests.set(&Resource::Cpu, cpu);
    ResourceRequirements { requests, limits }
}

fn resize(second: u64, pod: &'static str, size: ResourceRequirements) -> Move {
    let sizing = Sizing { autoscaler: "idle".into(), containers: vec![("main".into(), size)] };
    (second, Kind::Pod, pod, Action::Resize(sizing))
}

fn evict(second: u64, pod: &'static str) -> Move {
    let (autoscaler, node) = (Key::new("default", "idle"), "n1".into());
    let eviction =
        ResizeEviction { autoscaler, node, changes: vec!["cpu".into()], obstacle: "a test".into() };
    (second, Kind::Pod, pod, Action::Evict(Arc::new(Reason::Resize(eviction)), None))
}

fn final_pod<'a>(report: &'a Report, name: &str) -> &'a Pod {
    report.cluster.get::<Pod>(&Key::new("default", name)).unwrap()
}

fn stage(report: &Report, name: &str) -> Option<ResizeStage> {
    final_pod(report, name).status.resize.map(|resize| resize.stage)
}

#[test]
fn the_latest_step_counts_for_each_resource_and_covers_future_pods() {
    let play = cluster([stateful(1, &pod("db", "1")), pod("quiet", "1").on("n1")])
        .usage("30s", "sts/db", json!({"cpu": "500m", "memory": "1Gi"}))
        .scale("70s", "sts/db", 2)
        .usage("130s", "pod/db-1", json!({"cpu": 2}))
        .usage("190s", "sts/db", json!({"cpu": "100m"}));
    let (_, seen) = perform(&play, &[]);
    assert_eq!(seen.at(0), [""; 0]);
    assert_eq!(seen.at(120), ["db-0/main 500 1024", "db-1/main 500 1024"]);
    assert_eq!(seen.at(180), ["db-0/main 500 1024", "db-1/main 2000 1024"]);
    assert_eq!(seen.at(240), ["db-0/main 100 1024", "db-1/main 100 1024"]);
}

#[test]
fn containers_share_usage_as_their_template_requests_do_and_cpu_stops_at_its_limit() {
    let side = json!({"name": "side", "image": "side:1", "resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": "300m"}}});
    let play = cluster([stateful(1, &pod("db", "300m").with("spec.containers.1", side))])
        .usage("0s", "sts/db", json!({"cpu": "800m", "memory": "1Gi"}))
        .usage("90s", "sts/db", json!({"container": "side", "cpu": "5"}));
    let (report, seen) = perform(&play, &[resize(10, "db-0", sized(900, None))]);
    assert_eq!(report.resized(), [(10, true, 1000, 0)]);
    assert_eq!(seen.at(60), ["db-0/main 600 512", "db-0/side 200 512"]);
    assert_eq!(seen.at(120), ["db-0/main 600 512", "db-0/side 300 512"]);
}

#[test]
fn a_trace_counts_from_its_step_and_the_cluster_settles_only_after_its_last_row() {
    let folder = tempfile::TempDir::new().unwrap();
    let path = folder.path().join("usage.csv");
    std::fs::write(
        &path,
        "series,seconds,cpu_millicores,memory_bytes\na,0,1,0\nb,0,9,0\na,120,2,0\na,7200,3,0\n",
    )
    .unwrap();
    let play =
        cluster([pod("app", "1").on("n1")]).usage("1m", "pod/app", json!({"trace": path, "series": "a"}));
    let (report, seen) = perform(&play, &[]);
    let lines = [60, 120, 180, 7200, 7260].map(|second| seen.at(second).concat());
    assert_eq!(lines, [1, 1, 2, 2, 3].map(|cpu| format!("app/main {cpu} 0")));
    assert_eq!(report.ending, Ending::Settled(Duration::from_secs(7260)));
}

#[test]
fn a_usage_step_must_name_what_exists() {
    let error = |target, fields| {
        let simulation = cluster([pod("app", "1")]).usage("0s", target, fields).simulation();
        simulation.and_then(|own| own.run(0)).unwrap_err().to_string()
    };
    assert!(error("pod/ap", json!({"cpu": 1})).contains("there is no pod/ap"));
    assert!(
        error("pod/app", json!({"cpu": 1, "container": "mian"}))
            .contains("no container mian; expected one of main")
    );
}

#[test]
fn readings_keep_their_beat_through_failures_and_restarts() {
    let play = cluster([pod("app", "1").on("n1")])
        .usage("0s", "pod/app", json!({"cpu": 1}))
        .at("30s", "fail", "metrics")
        .at("90s", "recover", "metrics")
        .at("2m", "restart", "vpa")
        .at("170s", "fail", "node/n1")
        .until("190s");
    let (_, seen) = perform(&play, &[]);
    let counts: Vec<_> =
        seen.readings.iter().map(|(at, own)| (*at, own.as_ref().ok().map(Vec::len))).collect();
    assert_eq!(counts, [(0, Some(1)), (60, None), (121, Some(1)), (180, Some(0))]);
    assert_eq!(seen.readings[2].1.as_ref().unwrap()[0].at, seen.began.unwrap() + Duration::from_secs(120));
}

#[test]
fn without_an_autoscaler_nothing_is_read_and_no_size_is_reported() {
    let play = Play::of([node("n1", "4"), pod("app", "1")]).usage("0s", "pod/app", json!({"cpu": 1}));
    let (report, seen) = perform(&play, &[]);
    assert!(seen.readings.is_empty() && final_pod(&report, "app").status.applied.is_empty());
    let (report, seen) = perform(&play.at("90s", "apply", idle_autoscaler()), &[]);
    assert_eq!(seen.at(120), ["app/main 1000 0"]);
    assert_eq!(final_pod(&report, "app").status.applied, [("main".into(), sized(1000, None))]);
}

fn held_by_the_limit() -> Move {
    let detail = ConditionDetail::new(well_known::HELD_BY_LIMIT, "");
    let hold = VerticalCondition { kind: well_known::UPDATE_HELD.into(), is_true: true, detail, since: None };
    let status = VerticalStatus { conditions: vec![hold], ..VerticalStatus::default() };
    (600, Kind::VerticalPodAutoscaler, "idle", Action::SetVerticalStatus(status))
}

#[test]
fn a_paced_rollout_keeps_the_cluster_from_settling_unless_it_is_paused() {
    let ending =
        |paused| perform(&cluster([limit(json!({"paused": paused}))]), &[held_by_the_limit()]).0.ending;
    assert_eq!((ending(false), ending(true)), (Ending::Unsettled, Ending::Settled(Duration::ZERO)));
}

#[test]
fn applying_an_autoscaler_keeps_its_status_and_counts_each_change() {
    let changed = idle_autoscaler().with("spec.updatePolicy.updateMode", "Off");
    let generation = |report: &Report| report.cluster.all::<VerticalAutoscaler>().next().unwrap().generation;
    let play = cluster([]).at("11m", "apply", changed.clone()).at("12m", "apply", changed).until("13m");
    let (report, _) = perform(&play, &[held_by_the_limit()]);
    assert_eq!(generation(&report), generation(&perform(&cluster([]), &[]).0) + 1);
    assert!(report.vertical_status("idle").condition(well_known::UPDATE_HELD).is_some());
}

#[test]
fn a_checkpoint_is_created_once_and_a_probe_needs_the_webhook() {
    let save = |second, samples| {
        let saved = Arc::new(CheckpointStatus { samples, ..CheckpointStatus::default() });
        let action = Action::SaveCheckpoint { autoscaler: "idle".into(), container: "main".into(), saved };
        (second, Kind::VerticalPodAutoscalerCheckpoint, "idle-main", action)
    };
    let probe = |second| (second, Kind::Pod, "probe", Action::Probe);
    let play = cluster([]).at("5s", "fail", "vpa-webhook").at("7s", "recover", "vpa-webhook");
    let (report, seen) = perform(&play, &[save(1, 1), save(1, 1), save(2, 7), probe(4), probe(6), probe(8)]);
    assert!(seen.replies[..2].contains(&Reply::Done) && seen.replies[..2].contains(&Reply::Outdated));
    assert!(matches!(seen.replies[2..], [Reply::Done, Reply::Done, Reply::Refused(_), Reply::Done]));
    assert_eq!(report.cluster.all::<Checkpoint>().next().unwrap().saved.as_ref().unwrap().samples, 7);
    assert_eq!(report.pods, []);
}

#[test]
fn new_pods_are_sized_unless_the_webhook_is_down() {
    let target = json!({"containerName": "main", "target": {"cpu": "700m", "memory": "1Gi"}});
    let autoscaler = idle_autoscaler()
        .with("spec.targetRef.name", "web")
        .with("status.recommendation.containerRecommendations.0", target);
    let play = Play::of([node("n1", "4"), deployment(0, &pod("web", "100m")), autoscaler])
        .scale("10s", "deploy/web", 1)
        .at("20s", "fail", "vpa-webhook")
        .scale("30s", "deploy/web", 2);
    let (report, _) = perform(&play, &[]);
    assert!(matches!(report.resized()[..], [(11..=12, false, 700, memory)] if memory == 1024 * MI));
    let total: Amount = report.pods.iter().map(|pod| pod.requests.amount(&Resource::Cpu)).sum();
    assert_eq!((report.running().as_str(), total), ("web web", 800));
}

#[test]
fn usage_above_the_limit_is_killed_again_and_again_with_a_back_off() {
    let play = cluster([limited("app", "1Gi")]).usage("0s", "pod/app", json!({"memory": "1Gi"})).usage(
        "100s",
        "pod/app",
        json!({"memory": "1025Mi"}),
    );
    let (report, seen) = perform(&play.clone().until("20m"), &[]);
    assert_eq!(report.times(), [100, 115, 140, 185, 270, 435, 740, 1045]);
    assert_eq!(report.died_of("oom"), ["app"; 8].join(" "));
    let status = &final_pod(&report, "app").status;
    assert!(matches!(&status.crashes[..], [crash] if crash.is_oom() && crash.is_latest && crash.run == 7));
    assert!(status.ready_since.is_none() && seen.at(60).len() == 1 && seen.at(120).is_empty());

    let relieved = play.usage("150s", "pod/app", json!({"memory": "1Mi"})).usage(
        "1h",
        "pod/app",
        json!({"memory": "2Gi"}),
    );
    let (report, _) = perform(&relieved.usage("1h20s", "pod/app", json!({"memory": "1Mi"})), &[]);
    assert_eq!(report.times(), [100, 115, 140, 3600, 3615]);
    assert!(final_pod(&report, "app").is_ready() && matches!(report.ending, Ending::Settled(_)));
}

#[test]
fn a_job_fails_of_its_oom_kills() {
    let job = workload("Job", &pod("batch", "1").uses("memory", "1Gi")).with("spec.backoffLimit", 1);
    let report = Play::of([node("n1", "4"), job]).usage("0s", "job/batch", json!({"memory": "2Gi"})).run();
    assert!(report.died_of("oom") == "batch batch" && report.finds("job-failed", "batch"));
}

#[test]
fn a_higher_limit_ends_the_kills() {
    let play = cluster([limited("app", "1Gi")]).usage("10s", "pod/app", json!({"memory": "1500Mi"}));
    let (report, _) = perform(&play, &[resize(30, "app", sized(1000, Some(2048)))]);
    assert_eq!((report.times(), report.resized()), (vec![10, 25], vec![(30, true, 1000, 2048 * MI)]));
    assert!(final_pod(&report, "app").is_ready());
}

#[test]
fn a_resize_waits_for_room_unless_it_can_never_fit() {
    let play = cluster([pod("a", "1").on("n1"), pod("b", "1").on("n1"), pod("c", "2").on("n1")]);
    let moves = [resize(5, "a", sized(3000, None)), resize(6, "b", sized(5000, None))];
    let (report, _) = perform(&play, &moves);
    assert_eq!(
        [stage(&report, "a"), stage(&report, "b")],
        [ResizeStage::Deferred, ResizeStage::Infeasible].map(Some)
    );
    assert_eq!(report.resized(), []);
    let (report, _) = perform(&play.at("1m", "delete", "pod/c"), &moves);
    assert_eq!((report.resized(), stage(&report, "a")), (vec![(90, true, 3000, 0)], None));
}

#[test]
fn two_deferred_resizes_do_not_block_each_other() {
    let play = cluster([pod("a", "1").on("n1"), pod("b", "1").on("n1"), pod("c", "2").on("n1")]);
    let moves = [
        resize(5, "a", sized(2000, None)),
        resize(6, "b", sized(3000, None)),
        resize(9, "c", sized(1000, None)),
    ];
    assert_eq!(perform(&play, &moves).0.resized(), [(9, true, 1000, 0), (9, true, 2000, 0)]);
}

#[test]
fn a_limit_below_usage_is_held_until_usage_falls() {
    let play = cluster([limited("app", "2Gi")]).usage("0s", "pod/app", json!({"memory": "1500Mi"}));
    let moves = [resize(5, "app", sized(1000, Some(1024)))];
    let (report, _) = perform(&play, &moves);
    assert_eq!((stage(&report, "app"), report.times()), (Some(ResizeStage::Error), vec![]));
    let (report, _) = perform(&play.usage("1m", "pod/app", json!({"memory": "1Gi"})), &moves);
    assert_eq!((stage(&report, "app"), report.resized()), (None, vec![(60, true, 1000, 1024 * MI)]));
}

#[test]
fn a_container_restarts_only_for_the_resource_that_its_policy_names() {
    let policy = json!({"resourceName": "memory", "restartPolicy": "RestartContainer"});
    let play = cluster([limited("app", "1Gi").with("spec.containers.0.resizePolicy.0", policy)]);
    let ready_since = |size, restarts| {
        let (report, _) = perform(&play, &[resize(60, "app", size)]);
        assert_eq!((report.resizes.len(), report.disruptions.len()), (1, restarts));
        final_pod(&report, "app").status.ready_since.unwrap().since(report.began).as_secs()
    };
    assert_eq!(ready_since(sized(2000, Some(1024)), 0), 0);
    assert!((61..=62).contains(&ready_since(sized(1000, Some(2048)), 1)));
}

#[test]
fn a_resize_is_refused_as_a_real_server_would() {
    let range = object("v1", "LimitRange", "range")
        .with("spec.limits.0", json!({"type": "Container", "min": {"cpu": "100m"}}));
    let quota = |cpu| object("v1", "ResourceQuota", "quota").with("spec.hard", json!({"requests.cpu": cpu}));
    let play = cluster([limited("app", "1Gi"), range, quota("2")]).at("10s", "apply", quota("1"));
    let whole = sized(1000, Some(1024)).requests;
    let moves = [
        resize(1, "app", ResourceRequirements { requests: whole.clone(), limits: whole }),
        resize(
            2,
            "app",
            ResourceRequirements { limits: sized(1, Some(1)).limits, ..sized(1000, Some(1024)) },
        ),
        resize(3, "app", sized(1000, None)),
        resize(4, "app", sized(50, Some(1024))),
        resize(5, "app", sized(2001, Some(1024))),
        resize(6, "app", sized(2000, Some(1024))),
        // Only growth is held against a quota.
        resize(11, "app", sized(1500, Some(1024))),
    ];
    let (report, seen) = perform(&play, &moves);
    for (index, cause) in
        ["QoS", "more than its limit", "remove", "LimitRange range", "exceeded quota"].iter().enumerate()
    {
        assert!(seen.refusal(index).contains(cause), "{}", seen.refusal(index));
    }
    assert_eq!(report.resized(), [(6, true, 2000, 1024 * MI), (11, true, 1500, 1024 * MI)]);
}

#[test]
fn an_eviction_minds_budgets_and_carries_its_reason() {
    let play = cluster([stateful(2, &pod("db", "1")), budget("db", "maxUnavailable", 1)]);
    let (report, seen) = perform(&play, &[evict(60, "db-0"), evict(61, "db-1")]);
    assert!(seen.refusal(1).contains("disruption budget default/db"));
    assert_eq!((report.died_of("resize").as_str(), report.failures()), ("db", 0));
    assert_eq!(report.disruptions[0].attribution.actor, "holdfast/vpa");
}

#[test]
fn evictions_beyond_the_limit_or_in_a_pause_break_a_promise_except_under_stock() {
    let moves = [evict(60, "a"), evict(61, "b")];
    let play = |spec| cluster([pod("a", "1").on("n1"), pod("b", "1").on("n1"), limit(spec)]);
    let broken =
        |play: Play| perform(&play, &moves).0.breaches.iter().map(|own| own.rule.name()).collect::<Vec<_>>();
    assert_eq!(broken(play(json!({"pods": 2}))), [""; 0]);
    assert_eq!(broken(play(json!({"pods": 1}))), ["promise-one-limit"]);
    assert_eq!(broken(play(json!({"paused": true}))), ["promise-one-limit"; 2]);
    assert_eq!(broken(play(json!({"pods": 1})).under_stock()), [""; 0]);
}
