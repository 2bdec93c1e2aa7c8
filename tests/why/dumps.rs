//! A dump is read as it is: its marks, its Events, and what is wrong with the living.

use holdfast_protocol::evidence::ObservedEvent;
use holdfast_testkit::objects::*;
use serde_json::{Value, json};

use crate::{Files, at, delete, event, evict, lines};

fn running(name: &str) -> Value {
    pod(name, "1").on("n1").with("status.phase", "Running").with("metadata.creationTimestamp", at(0)).stored()
}

fn member(name: &str, owner: &str) -> Value {
    running(name).owned_by("ReplicaSet", owner)
}

/// Marked and deleted at these times.
fn leaving(pod: Value, reason: &str, [marked, deleted]: [u64; 2]) -> Value {
    let mark = json!({"type": "DisruptionTarget", "status": "True", "reason": reason, "lastTransitionTime": at(marked)});
    pod.with("status.conditions.0", mark)
        .with("metadata.deletionTimestamp", at(deleted + 30))
        .with("metadata.deletionGracePeriodSeconds", 30)
}

fn with_container(pod: Value, status: Value) -> Value {
    pod.with("status.containerStatuses.0", status.with("name", "main"))
}

fn dump(objects: impl IntoIterator<Item = Value>) -> Files {
    Files::of(&Vec::from_iter([node("n1", "8").ready("True").stored()].into_iter().chain(objects)))
}

#[test]
fn a_dump_of_a_failing_node_has_no_deaths_yet() {
    let taint = json!({"key": UNREACHABLE, "effect": "NoExecute", "timeAdded": at(0)});
    let down = node("n1", "4")
        .label("karpenter.sh/nodepool", "general")
        .ready("Unknown")
        .with("spec.taints.0", taint);
    let unscheduled = pod("new", "1").with("metadata.creationTimestamp", at(0)).stored();
    let files = Files::of(&[
        down.stored(),
        node("n2", "4").stored(),
        running("web").tolerating(UNREACHABLE, Some(300)),
        unscheduled,
    ]);
    files.tells("-f cluster.json", &[]);
    let answer = files.about("node/n1");
    assert_eq!((&answer["disruptions"], &answer["alive"][1]["deadline"]), (&json!([]), &json!(at(301))));
}

#[test]
fn events_in_a_dump_explain_the_pods_that_are_going_and_gone() {
    let scale_down =
        |pod| event(60, "cluster-autoscaler", pod, "ScaleDown", "deleting pod for node scale down");
    let going = leaving(member("hub-a", "hub"), "EvictionByEvictionAPI", [60, 60]);
    let events = ["Pod/hub-a", "Pod/hub-b", "Pod/hub-c"].map(scale_down);
    dump([going, member("hub-c", "hub")].into_iter().chain(events)).tells(
        "rs/hub -f cluster.json",
        &["hub-a scale-down observed cluster-autoscaler", "hub-b scale-down inferred cluster-autoscaler"],
    );
}

#[test]
fn a_mark_that_is_older_than_the_delete_is_only_a_hint() {
    let preempted = |name, times| leaving(running(name), "PreemptionByScheduler", times);
    let files = dump([preempted("fresh", [100, 100]), preempted("stale", [10, 110])]);
    files.tells("-f cluster.json", &["fresh preemption observed", "stale preemption inferred"]);
}

#[test]
fn an_owner_that_the_dump_lacks_is_known_by_its_event_alone() {
    let going = member("hub-a", "hub")
        .with("metadata.deletionTimestamp", at(90))
        .with("metadata.deletionGracePeriodSeconds", 30);
    let deleted =
        event(60, "replicaset-controller", "ReplicaSet/hub", "SuccessfulDelete", "Deleted pod: hub-a");
    dump([going.clone()]).tells("-f cluster.json", &["hub-a deleted inferred unknown"]);
    dump([going, deleted])
        .tells("-f cluster.json", &["hub-a owner observed replicaset-controller: ReplicaSet/hub deleted it"]);
}

#[test]
fn the_webhooks_caller_is_not_blamed_for_a_pod_that_its_owner_deleted() {
    let going = leaving(member("hub-a", "hub"), "EvictionByEvictionAPI", [60, 60]);
    let requested =
        event(60, "holdfast", "Pod/hub-a", "EvictionRequested", "The eviction was requested by ann");
    let deleted =
        event(60, "replicaset-controller", "ReplicaSet/hub", "SuccessfulDelete", "Deleted pod: hub-a");
    dump([going.clone(), requested.clone()]).tells("-f cluster.json", &["hub-a eviction observed ann"]);
    dump([going, requested, deleted]).tells("-f cluster.json", &["hub-a eviction inferred ann"]);
}

#[test]
fn a_drain_is_not_blamed_for_a_pod_that_was_already_going() {
    let evicted = |name, times| leaving(running(name), "EvictionByEvictionAPI", times);
    let preempted = event(100, "default-scheduler", "Pod/c", "Preempted", "Preempted by pod 7f3a on node n1")
        .with("involvedObject.uid", running("c")["metadata"]["uid"].clone());
    dump([evicted("a", [99, 99]), evicted("b", [102, 100]), evicted("c", [101, 101]), preempted])
        .tells("-f cluster.json", &["a eviction observed", "b deleted inferred", "c eviction inferred"]);
}

#[test]
fn a_drain_that_was_held_up_is_sure_only_of_the_pods_that_it_marked_first() {
    let cordon =
        json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule", "timeAdded": at(10)});
    let evicted = |name, times| leaving(running(name), "EvictionByEvictionAPI", times);
    Files::of(&[
        node("n1", "8").with("spec.unschedulable", true).with("spec.taints.0", cordon).stored(),
        evicted("prompt", [11, 11]),
        evicted("late", [200, 200]).label("app", "late"),
        budget("late", "maxUnavailable", 0).stored(),
        evicted("free", [250, 250]),
        evicted("marked", [299, 300]),
    ])
    .tells(
        "-f cluster.json",
        &[
            "prompt eviction observed",
            "late eviction inferred",
            "free eviction observed",
            "marked eviction observed",
        ],
    );
}

#[test]
fn an_audit_log_shows_a_delete_in_the_second_of_an_eviction() {
    let name = "web-246cs748w-ft2qc";
    let owner = delete(100, "system:serviceaccount:kube-system:replicaset-controller", name);
    dump([leaving(running(name), "EvictionByEvictionAPI", [100, 100])])
        .with("log", lines(&[owner, evict(100, "ann", name)]))
        .tells("-f cluster.json -f log", &[&format!("{name} owner observed replicaset-controller")]);
}

#[test]
fn an_eviction_of_a_pod_that_was_already_evicted_is_not_its_cause() {
    let name = "web-246cs748w-ft2qc";
    let evicted = leaving(running(name), "EvictionByEvictionAPI", [100, 100]);
    for second in 101..115 {
        let resized =
            event(second, "holdfast.dev/vpa", &format!("Pod/{name}"), "EvictedByVPA", "to resize it")
                .with("involvedObject.uid", evicted["metadata"]["uid"].clone());
        let ours =
            evict(second, "system:serviceaccount:holdfast:holdfast", name).with("userAgent", "holdfast/0.1");
        let files = dump([evicted.clone(), resized]).with("log", lines(&[evict(100, "ann", name), ours]));
        files.tells("-f cluster.json -f log", &[&format!("{name} eviction observed ann")]);
        if second > 105 {
            files.tells("-f cluster.json", &[&format!("{name} resize inferred")]);
        }
    }
}

#[test]
fn of_two_who_tell_of_evicting_a_pod_neither_is_sure_to_have_been_first() {
    let evicted = leaving(running("web"), "EvictionByEvictionAPI", [100, 100]);
    let requested = format!("{}ann", ObservedEvent::REQUESTED_BY);
    let told = |second, reporter, reason, message| {
        event(second, reporter, "Pod/web", reason, message)
            .with("involvedObject.uid", evicted["metadata"]["uid"].clone())
    };
    let ours = |second| told(second, "holdfast.dev/vpa", "EvictedByVPA", "to resize it");
    let descheduler =
        told(100, "sigs.k8s.io.descheduler", "Descheduled", "pod evicted by sigs.k8s.io/descheduler");
    let ann = told(100, "holdfast.dev/eviction-webhook", "EvictionRequested", &requested);
    dump([evicted.clone(), ours(102)]).tells("-f cluster.json", &["web resize decided"]);
    for (first, second) in [(&descheduler, 102), (&descheduler, 110), (&ann, 102)] {
        dump([evicted.clone(), first.clone(), ours(second)])
            .tells("-f cluster.json", &["web resize inferred"]);
    }
}

#[test]
fn a_crash_loop_is_told_with_its_exit_code_its_probe_and_its_limit() {
    let status = json!({
        "restartCount": 14, "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"exitCode": 137, "reason": "Error", "finishedAt": at(5)}},
    });
    let looping = with_container(running("web"), status);
    let text = dump([looping.clone()]).holdfast("why pod/web -f cluster.json");
    for words in ["1 pod CrashLoopBackOff", "14 restarts", "exit code 137", "SIGKILL", "no memory limit"] {
        assert!(text.contains(words) && !text.contains("went silent"), "{words}: {text}");
    }
    let events = [
        event(
            3,
            "kubelet",
            "Pod/web",
            "Unhealthy",
            "Liveness probe failed: HTTP probe failed with statuscode: 500",
        ),
        event(4, "kubelet", "Pod/web", "Killing", "Container main failed liveness probe, will be restarted"),
    ];
    let text = dump([looping].into_iter().chain(events)).holdfast("why pod/web -f cluster.json --deadlines");
    for words in ["no death is known", "restarting it for a failed probe", "statuscode: 500", "went silent"] {
        assert!(text.contains(words), "{words}: {text}");
    }
}

#[test]
fn an_image_that_cannot_be_pulled_is_the_pods_state() {
    let waiting =
        with_container(running("web"), json!({"state": {"waiting": {"reason": "ImagePullBackOff"}}}));
    let failure = event(3, "kubelet", "Pod/web", "Failed", "Failed to pull image \"app:2\": not found");
    let alive = dump([waiting.with("status.phase", "Pending"), failure]).about("pod/web")["alive"][0].take();
    assert!(
        alive["state"] == "ImagePullBackOff" && alive["troubles"].to_string().contains("not found"),
        "{alive}"
    );
}

#[test]
fn an_oom_kill_names_the_limit_in_force_and_who_sizes_the_pod() {
    let size = |memory: &str| json!({"requests": {"memory": memory}, "limits": {"memory": memory}});
    let sized = |pod: Value, memory| pod.with("spec.containers.0.resources", size(memory));
    let killed = json!({"reason": "OOMKilled", "exitCode": 137, "finishedAt": at(5)});
    let status = json!({"restartCount": 1, "resources": size("512Mi"), "lastState": {"terminated": killed}});
    let autoscaler = vpa("web", "web", "InPlaceOrRecreate").with("spec.targetRef.kind", "ReplicaSet");
    let set = workload("ReplicaSet", &sized(pod("web", "1"), "1Gi")).stored();
    let text = dump([with_container(sized(member("web-0", "web"), "2Gi"), status), set, autoscaler])
        .holdfast("why pod/web-0 -f cluster.json");
    for words in [
        "its memory limit was 512Mi",
        "a resize to 2Gi has not",
        "its template has 1Gi, and VerticalPodAutoscaler/web",
    ] {
        assert!(text.contains(words), "{words}: {text}");
    }
}

#[test]
fn one_workloads_short_toleration_is_not_blamed_on_the_api_server() {
    let sets = ["web", "fast"].map(|name| workload("ReplicaSet", &pod(name, "1")).stored());
    let fast =
        member("fast-0", "fast").tolerating(UNREACHABLE, Some(10)).with("metadata.creationTimestamp", at(60));
    let text =
        dump(sets.into_iter().chain([member("web-0", "web").tolerating(UNREACHABLE, Some(300)), fast]))
            .holdfast("why pod/fast-0 -f cluster.json");
    assert!(text.contains("a mutating webhook") && !text.contains("toleration-seconds=10"), "{text}");
}

#[test]
fn karpenter_says_what_keeps_a_node_and_what_holds_its_drain() {
    let said = |reason, message| event(0, "karpenter", "Node/n1", reason, message);
    let blocked =
        said("DisruptionBlocked", "Pod has \"karpenter.sh/do-not-disrupt\" annotation (Pod=batch/crunch)");
    let kept = dump([running("crunch"), blocked]).about("node/n1")["alive"][0]["scaleDown"].take();
    assert!(kept["state"] == "kept" && kept["why"].to_string().contains("batch/crunch"), "{kept}");

    let pressure = json!({"type": "DiskPressure", "status": "True", "reason": "KubeletHasDiskPressure"});
    let stuck = node("n1", "4")
        .ready("True")
        .with("status.conditions.1", pressure)
        .with("metadata.deletionTimestamp", at(0));
    let held = said("FailedDraining", "Failed to drain node, evicting pod violates a PDB (Pod=default/db)");
    let late = running("db").with("metadata.creationTimestamp", at(7200));
    let text = Files::of(&[stuck.stored(), late, held]).holdfast("why node/n1 -f cluster.json");
    for words in ["DiskPressure", "it was deleted 2h ago", "violates a PDB"] {
        assert!(text.contains(words), "{words}: {text}");
    }
}

#[test]
fn a_dump_from_before_an_incident_adds_to_its_events_and_erases_none() {
    let stopped = event(600, "kubelet", "Pod/hub-a", "Killing", "Stopping container main");
    let files = dump([member("hub-a", "hub")]).with("events.json", format!("{:#}", json!([stopped])));
    files.tells("rs/hub -f cluster.json -f events.json", &["hub-a deleted inferred"]);
    assert_eq!(files.json("rs/hub -f cluster.json -f events.json")["alive"], json!([]));
}

#[test]
fn each_of_several_dumps_adds_its_deaths() {
    let killed = |seconds| {
        let end = json!({"reason": "OOMKilled", "exitCode": 137, "finishedAt": at(seconds)});
        with_container(running("web"), json!({"restartCount": 1, "lastState": {"terminated": end}}))
    };
    let files = dump([killed(10)]).with("later.json", killed(900).to_string());
    files.tells("-f cluster.json -f later.json", &["web oom", "web oom"]);
}

#[test]
fn a_replacement_is_not_taken_for_a_surplus() {
    let deleted = member("web-a", "web")
        .with("metadata.deletionTimestamp", at(90))
        .with("metadata.deletionGracePeriodSeconds", 30);
    let replacement = member("web-b", "web").with("metadata.creationTimestamp", at(60));
    let set = workload("ReplicaSet", &pod("web", "1")).with("spec.replicas", 1).stored();
    dump([set, deleted, replacement]).tells("-f cluster.json", &["web-a deleted inferred"]);
}
