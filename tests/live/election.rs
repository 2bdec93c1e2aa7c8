//! Replicas under the chart's account: who leads, how they hand over, and what faults cannot do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};

use holdfast_model::{Kind, Quantity};
use holdfast_testkit::objects::*;
use holdfast_testkit::{Client, ControlPlane, Kubelet, Process, eventually, linger, wait_until};
use serde_json::{Value, json};

use crate::chart::{self, EVICTION_WEBHOOK, LOOPS};
use crate::{
    HOLDFAST, await_log, bound_node, fetch, metric, once_up, printed, ready_node, webhook_port, why,
};

const NODES: usize = 4;
const QUICK: &str =
    "--leader-elect-lease-duration=6s --leader-elect-renew-deadline=4s --leader-elect-retry-period=500ms";

fn ours(name: &str, cpu: &str) -> Value {
    pod(name, cpu).with("spec.schedulerName", "holdfast").grace(1)
}

fn lease(api: &Client, of: &str) -> Value {
    api.read(&format!("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/holdfast-{of}")).unwrap()["spec"].take()
}

fn leads(replica: &Process) -> bool {
    metric(replica, r#"holdfast_leading{loop="scheduler"}"#) == Some(1.0)
        && fetch(replica, "/readyz").contains("200 OK")
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn one_replica_leads_all_serve_the_webhook_and_sigterm_hands_over_at_once() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    chart::install(&plane, json!({"loops": ["scheduler", "node-lifecycle"], "evictionWebhook": "enforce"}));
    api.create(&ready_node("n1"));
    let kubelet = Kubelet::start(api);
    // No successor could wait for this Lease to pass.
    let patient = "--leader-elect-lease-duration=1h";
    let mut first = chart::start(&plane, LOOPS, patient);
    wait_until("the first leads", || leads(&first));
    let second = chart::start(&plane, LOOPS, patient);
    await_log(&second, "has the Lease of node-lifecycle");
    let web = api.create(&ours("web", "1"));
    wait_until("it runs", || kubelet.started().len() == 1);
    let bound = |replica| {
        metric(replica, r#"scheduler_schedule_attempts_total{profile="holdfast",result="scheduled"}"#)
    };
    assert_eq!([&first, &second].map(bound), [Some(1.0), Some(0.0)]);
    assert_eq!([&first, &second].map(|own| metric(own, "node_collector_zone_size")), [Some(1.0), None]);
    assert!(fetch(&second, "/readyz").contains("200 OK"));

    // Each has added its own certificate, so the API server trusts the one that stands by.
    printed(&plane, "pause");
    plane.kubectl("delete service holdfast -n holdfast");
    plane.kubectl("create service externalname holdfast -n holdfast --external-name=127.0.0.1");
    let port = format!(
        r#"[{{"op":"replace","path":"/webhooks/0/clientConfig/service/port","value":{}}}]"#,
        webhook_port(&second)
    );
    wait_until("the one that stands by refuses an eviction", || {
        plane.kubectl(&format!("patch {EVICTION_WEBHOOK} --type=json --patch={port}"));
        let eviction = object("policy/v1", "Eviction", "web");
        let outcome = api.post("/api/v1/namespaces/default/pods/web/eviction?dryRun=All", &eviction);
        outcome.is_err_and(|refused| refused.message.contains("is paused"))
    });
    assert!(api.get(&web)["metadata"]["deletionTimestamp"].is_null());

    first.signal("TERM");
    assert_eq!(eventually("the first has stopped", || first.exit_code()), 0);
    assert_eq!(bound_node(api, &api.create(&ours("later", "1"))), "n1");
    wait_until("the second leads both", || metric(&second, "leader_election_master_status") == Some(2.0));
    assert_eq!(["scheduler", "node-lifecycle"].map(|own| lease(api, own)["leaseTransitions"].take()), [1, 1]);
    assert!(![first.log(), second.log()].concat().contains("forbidden"));
}

/// Keeps pods coming, of several priorities and for more room than there is, and removes the old ones.
fn churn(api: &Client, goes_on: &AtomicBool, round: usize) {
    let numbered = |number: usize| {
        ours(&format!("load-{round}-{number}"), ["300m", "700m", "1500m"][number % 3])
            .priority([1, 2, 3, 4, 5][number % 5])
    };
    for number in (0..).take_while(|_| goes_on.load(Ordering::Relaxed)) {
        api.try_create(&numbered(number)).ok();
        if let Some(old) = number.checked_sub(40) {
            api.delete(&numbered(old), None).ok();
        }
        assert_no_node_is_overfilled(api);
    }
}

fn assert_no_node_is_overfilled(api: &Client) {
    let mut taken: BTreeMap<String, i128> = BTreeMap::new();
    for pod in
        api.try_list(Kind::Pod).unwrap_or_default().iter().filter(|pod| pod["spec"]["nodeName"].is_string())
    {
        let cpu = pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].as_str().unwrap();
        *taken.entry(pod["spec"]["nodeName"].to_string()).or_default() +=
            cpu.parse::<Quantity>().unwrap().millis();
    }
    assert!(taken.values().all(|millis| *millis <= 4000), "{taken:?}");
    std::thread::park_timeout(std::time::Duration::from_millis(100));
}

/// Stops the load also when the test fails.
struct Switch<'a>(&'a AtomicBool);

impl Drop for Switch<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

/// Does `faults` under load, and then clears the load away.
fn under_load(api: &Client, round: usize, faults: impl FnOnce()) {
    let goes_on = AtomicBool::new(true);
    std::thread::scope(|scope| {
        scope.spawn(|| churn(api, &goes_on, round));
        let _switch = Switch(&goes_on);
        faults();
    });
    api.clear(Kind::Pod);
    wait_until("no pod is left", || api.list(Kind::Pod).is_empty());
}

/// The pod of each delete by holdfast that the API server has carried out.
fn deletes(plane: &ControlPlane) -> Vec<String> {
    let audit = std::fs::read_to_string(plane.path("audit.log")).unwrap();
    let calls = audit.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let is_ours = |call: &Value| call["user"]["username"] == "system:serviceaccount:holdfast:holdfast";
    let done = calls
        .filter(|call| is_ours(call) && call["verb"] == "delete" && call["responseStatus"]["code"] == 200);
    done.map(|call| call["objectRef"]["name"].as_str().unwrap().to_owned()).collect()
}

fn await_preemptions(plane: &ControlPlane) {
    let before = deletes(plane).len();
    wait_until("more pods are preempted", || deletes(plane).len() >= before + 5);
}

/// The deaths that `why` has shown, which must never be lost again.
#[derive(Default)]
struct Acknowledged(BTreeMap<String, BTreeSet<String>>);

impl Acknowledged {
    fn check_and_add(&mut self, plane: &ControlPlane) {
        for ledger in ["a.db", "b.db"] {
            let deaths = why(plane, &format!("--ledger {ledger}"))["disruptions"].take();
            let now: BTreeSet<String> =
                deaths.as_array().unwrap().iter().map(|death| death["uid"].to_string()).collect();
            let earlier = self.0.insert(ledger.to_owned(), now.clone()).unwrap_or_default();
            assert!(earlier.is_subset(&now), "{ledger} has lost {:?}", earlier.difference(&now));
        }
    }
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn kills_a_freeze_and_restarts_of_the_control_plane_overfill_no_node_end_nothing_twice_and_lose_no_row() {
    let mut plane = ControlPlane::start();
    let api = &plane.api.clone();
    chart::install(&plane, json!({"loops": ["scheduler"]}));
    chart::allow_ledger(&plane);
    api.create_all(&(1..=NODES).map(|number| ready_node(&format!("n{number}"))).collect::<Vec<_>>());
    api.create_all(&[1, 2, 3, 4, 5].map(priority_class));
    let _kubelet = Kubelet::start(api);
    let [for_a, for_b] =
        ["a.db", "b.db"].map(|ledger| chart::command(&plane, LOOPS, &format!("{QUICK} --ledger={ledger}")));
    let mut a = once_up(plane.run(HOLDFAST, &for_a));
    wait_until("a leads", || leads(&a));
    let b = once_up(plane.run(HOLDFAST, &for_b));
    let mut acknowledged = Acknowledged::default();

    under_load(api, 1, || {
        await_preemptions(&plane);
        linger(2);
        acknowledged.check_and_add(&plane);
        a.signal("KILL");
        wait_until("b leads", || leads(&b));
        a = once_up(plane.run(HOLDFAST, &for_a));
        await_preemptions(&plane);
        acknowledged.check_and_add(&plane);
    });

    // It wakes to empty nodes and a backlog of pending pods, all of which its successor has dealt with.
    linger(1);
    let (was_leading, successor) = if leads(&b) { (&b, &a) } else { (&a, &b) };
    let bound = || metric(was_leading, "scheduler_pod_scheduling_sli_duration_seconds_count");
    let before = bound();
    was_leading.signal("STOP");
    under_load(api, 2, || {
        wait_until("the other leads", || leads(successor));
        await_preemptions(&plane);
        was_leading.signal("CONT");
        wait_until("it knows that it no longer leads", || !leads(was_leading));
        await_preemptions(&plane);
        assert_eq!(bound(), before);
        acknowledged.check_and_add(&plane);
    });

    under_load(api, 3, || {
        await_preemptions(&plane);
        plane.kill_api_server();
        plane.start_api_server();
        await_preemptions(&plane);
        acknowledged.check_and_add(&plane);
        plane.kill_etcd();
        linger(5);
        plane.start_etcd();
        wait_until("the API server is back", || {
            api.try_create(&object("v1", "Namespace", "back")).is_ok()
                || api.read("/api/v1/namespaces/back").is_ok()
        });
        await_preemptions(&plane);
        acknowledged.check_and_add(&plane);
    });

    let deleted = deletes(&plane);
    assert_eq!(deleted.iter().collect::<BTreeSet<_>>().len(), deleted.len(), "{deleted:?}");
    let rows = acknowledged.0.values().map(BTreeSet::len).collect::<Vec<_>>();
    println!(
        "{} preemptions, {rows:?} rows, {} transitions",
        deleted.len(),
        lease(api, "scheduler")["leaseTransitions"]
    );
    assert!(rows.iter().all(|count| *count >= 20));
}
