//! What Events, audit logs and the cloud's activities tell by themselves.

use holdfast_testkit::objects::Edit;
use serde_json::{Value, json};

use crate::{Files, at, cleanup, delete, event, evict, lines, scheduled};

const WEB: &str = "web-5d9c7b6f4";

fn logged(records: &[Value]) -> Files {
    Files::of(&[]).with("log", lines(records))
}

fn karpenter(seconds: u64, about: &str, reason: &str, message: &str) -> Value {
    event(seconds, "karpenter", about, reason, message)
}

#[test]
fn karpenter_is_named_with_its_reason() {
    let forceful = "Evicted pod: Forceful Termination";
    for (on_node, on_pod, expected) in [
        (
            None,
            ["Evicted", "Evicted pod: Underutilized"],
            "scale-down observed karpenter: Karpenter consolidated",
        ),
        (
            None,
            ["Evicted", "Evicted pod: Drifted"],
            "eviction observed karpenter: Karpenter replaced the node, as it had Drifted",
        ),
        (
            None,
            ["Evicted", forceful],
            "eviction observed karpenter: Karpenter drained the node for a Forceful",
        ),
        (
            None,
            ["Disrupted", "Deleting the pod to accommodate"],
            "deleted inferred karpenter: Karpenter deleted it despite",
        ),
        (
            Some(["SpotInterrupted", "Spot interruption warning"]),
            ["Evicted", forceful],
            "cloud observed karpenter: the cloud was taking",
        ),
        (
            Some(["InstanceTerminating", "Status condition transitioned"]),
            ["Evicted", forceful],
            "eviction observed karpenter",
        ),
        (
            Some(["DisruptionTerminating", "Disrupting Node: Expiration/Replace"]),
            ["Evicted", "Evicted pod"],
            "eviction observed karpenter: Karpenter replaced the node, as it had expired",
        ),
    ] {
        let mut records = vec![scheduled("a", "n1"), karpenter(20, "Pod/a", on_pod[0], on_pod[1])];
        records.extend(on_node.map(|[reason, message]| karpenter(10, "Node/n1", reason, message)));
        logged(&records).tells("pod/a -f log", &[&format!("a {expected}")]);
    }
}

#[test]
fn other_programs_are_known_by_their_events() {
    let descheduler = |pod, reason, end: &str| {
        event(
            9,
            "sigs.k8s.io.descheduler",
            pod,
            reason,
            &format!("pod eviction from n1 node by sigs.k8s.io/descheduler{end}"),
        )
    };
    let stopped = |pod| event(9, "kubelet", pod, "Killing", "Stopping container main");
    logged(&[
        descheduler("Pod/a", "LowNodeUtilization", ""),
        descheduler("Pod/spared", "EvictionFailed", " failed: too many requests"),
        event(9, "kubelet", "Pod/b", "Evicted", "The node was low on resource: memory."),
        scheduled("c", "aks-1"),
        event(5, "upgrader", "Node/aks-1", "Drain", "Draining node: aks-1"),
        stopped("Pod/c"),
        scheduled("d", "spot-1"),
        event(5, "aws-node-termination-handler", "Node/spot-1", "SpotInterruption", "Spot ITN received."),
        event(8, "aws-node-termination-handler", "Pod/d", "PodEviction", "Pod evicted due to node drain")
            .with("involvedObject.uid", ""),
        stopped("Pod/d"),
    ])
    .tells(
        "-f log",
        &[
            "a eviction observed descheduler: descheduler reports LowNodeUtilization",
            "b node-pressure observed kubelet",
            "c eviction inferred aks: AKS drained the node to upgrade it",
            "d cloud observed aws-node-termination-handler",
        ],
    );
}

#[test]
fn programs_are_known_by_their_user_or_their_user_agent() {
    for (user, agent, expected) in [
        ("admin", "karpenter/1.8.0", "eviction observed karpenter"),
        ("system:serviceaccount:kube-system:kured", "", "eviction observed kured"),
        (
            "system:serviceaccount:ops:main-aws-cluster-autoscaler",
            "",
            "scale-down observed cluster-autoscaler",
        ),
        ("system:serviceaccount:argo:argo-rollouts", "", "owner observed argo-rollouts"),
        ("eks:node-manager", "vpcLambda/v0.0.0", "eviction observed eks:node-manager"),
        ("service-1@container-engine-robot.iam.gserviceaccount.com", "", "eviction observed gke"),
        (
            "karpenter",
            "kubectl/v1.34.3",
            "eviction inferred karpenter: evicted through the Eviction API by karpenter, with kubectl",
        ),
    ] {
        logged(&[evict(1, user, "a").with("userAgent", agent)]).tells("-f log", &[&format!("a {expected}")]);
    }
}

#[test]
fn what_is_behind_an_owners_delete_is_named() {
    let scaled = |reporter, about, message: &str| event(60, reporter, about, "ScalingReplicaSet", message);
    let deployment = |message: &str| scaled("deployment-controller", "Deployment/web", message);
    let down = deployment(&format!("Scaled down replica set {WEB} to 2 from 3"));
    let rescaled = |name: &str| {
        let about = format!("HorizontalPodAutoscaler/{name}");
        event(
            59,
            "horizontal-pod-autoscaler",
            &about,
            "SuccessfulRescale",
            "New size: 2; reason: All metrics below target",
        )
    };
    let idle = event(
        59,
        "keda-operator",
        "ScaledObject/queue",
        "KEDAScaleTargetDeactivated",
        "Deactivated apps/v1.Deployment default/web from 3 to 2",
    );
    let canary = scaled(
        "rollouts-controller",
        "Rollout/web",
        &format!("Scaled down ReplicaSet {WEB} (revision 1) from 3 to 2"),
    );
    let abort = event(
        59,
        "rollouts-controller",
        "Rollout/web",
        "RolloutAborted",
        "Rollout aborted update to revision 2",
    );
    for (events, expected) in [
        (
            [down.clone(), rescaled("web")],
            "Deployment/web was scaled down to 2 by HorizontalPodAutoscaler/web (All metrics",
        ),
        (
            [down.clone(), rescaled("keda-hpa-web")],
            "Deployment/web was scaled down to 2 by HorizontalPodAutoscaler/keda-hpa-web, for KEDA",
        ),
        ([down.clone(), rescaled("other")], "Deployment/web scaled ReplicaSet/"),
        (
            [deployment(&format!("Scaled down replica set {WEB} from 2 to 0")), rescaled("web")],
            "Deployment/web scaled ReplicaSet/",
        ),
        (
            [down.clone(), idle],
            "Deployment/web was scaled down to 2 by KEDA, as no trigger of ScaledObject/queue",
        ),
        (
            [down, deployment("Scaled up replica set web-77777777 from 0 to 1")],
            "Deployment/web rolled out a new template",
        ),
        ([canary.clone(), scheduled("other", "n1")], "Rollout/web scaled ReplicaSet/web-5d9c7b6f4 down to 2"),
        ([canary, abort], "Rollout/web aborted its update"),
    ] {
        let message = format!("(combined from similar events): Deleted pod: {WEB}-x2x2x");
        let deleted =
            event(61, "replicaset-controller", &format!("ReplicaSet/{WEB}"), "SuccessfulDelete", &message);
        let expected = format!("{WEB}-x2x2x owner observed replicaset-controller: {expected}");
        logged(&[&events[..], &[deleted]].concat()).tells("-f log", &[&expected]);
    }
}

#[test]
fn a_call_is_sure_only_where_it_cannot_have_been_a_dry_run() {
    let proxied = delete(1, "proxy", "proxied").with("impersonatedUser.username", "ann");
    logged(&[
        proxied,
        cleanup(9, "proxied"),
        delete(2, "ann", "alone"),
        delete(3, "ann", "twice"),
        delete(4, "bob", "twice"),
        cleanup(9, "twice"),
        delete(5, "ann", "db-0"),
        cleanup(6, "db-0"),
        delete(7, "bob", "db-0"),
        cleanup(8, "db-0"),
    ])
    .tells(
        "-f log",
        &[
            "proxied deleted observed ann: deleted by ann, whom proxy impersonated",
            "alone deleted inferred ann",
            "twice unknown unknown unknown",
            "db-0 deleted observed ann",
            "db-0 deleted observed bob",
        ],
    );
}

#[test]
fn the_pod_in_a_response_tells_its_owner_and_whether_it_had_already_ended() {
    let answered = |name: &str, status: Value| {
        let owner = json!({"kind": "DaemonSet", "name": "agent", "uid": "agent", "controller": true});
        let metadata = json!({
            "name": name, "namespace": "default", "uid": name, "ownerReferences": [owner],
            "deletionTimestamp": at(90), "deletionGracePeriodSeconds": 30,
        });
        let pod = json!({"kind": "Pod", "metadata": metadata, "spec": {"nodeName": "n1", "containers": []}, "status": status});
        delete(60, "ann", name).with("responseObject", pod)
    };
    let files = logged(&[
        answered("busy", json!({"phase": "Running"})),
        answered("done", json!({"phase": "Succeeded"})),
    ]);
    files.tells("ds/agent -f log", &["busy deleted observed ann"]);
}

#[test]
fn what_only_looks_like_a_death_is_none() {
    let about_job = |seconds, reason, message| event(seconds, "job-controller", "Job/run", reason, message);
    logged(&[
        event(5, "cluster-autoscaler", "Pod/blocked", "ScaleDown", "deleting pod for node scale down"),
        event(
            125,
            "cluster-autoscaler",
            "Pod/blocked",
            "ScaleDownFailed",
            "failed to delete pod for ScaleDown",
        ),
        event(5, "kubelet", "Pod/restarted", "SandboxChanged", "Pod sandbox changed"),
        event(5, "kubelet", "Pod/restarted", "Killing", "Stopping container main"),
        event(
            5,
            "aws-node-termination-handler",
            "Pod/daemon",
            "PodEviction",
            "Pod evicted due to node drain",
        ),
        about_job(0, "SuccessfulCreate", "Created pod: run-x2x2x"),
        about_job(9, "Completed", "Job completed"),
        evict(900, "ann", "run-x2x2x"),
    ])
    .tells("-f log", &[]);
}

#[test]
fn a_drain_that_is_held_up_is_no_death_of_its_node_until_that_goes() {
    let held = [
        karpenter(0, "Node/n1", "DisruptionTerminating", "Disrupting Node: Underutilized"),
        karpenter(1200, "Node/n1", "FailedDraining", "Failed to drain node, evicting pod violates a PDB"),
    ];
    let answer = logged(&held).json("node/n1 -f log");
    assert!(
        answer["disruptions"] == json!([]) && answer["reports"].to_string().contains("a PDB"),
        "{answer}"
    );
    let taken = [
        karpenter(1300, "Node/n1", "SpotInterrupted", "Spot interruption warning was triggered"),
        event(1420, "node-controller", "Node/n1", "RemovingNode", "Removing Node n1 from Controller"),
    ];
    logged(&[held, taken].concat()).tells("node/n1 -f log --since 5m", &["n1 cloud observed karpenter"]);
}

#[test]
fn only_a_request_shows_that_a_drain_which_was_held_up_ended_the_pod() {
    let evicted =
        |seconds, pod| karpenter(seconds, &format!("Pod/{pod}"), "Evicted", "Evicted pod: Underutilized");
    let events = [
        scheduled("prompt", "n1"),
        scheduled("late", "n1"),
        karpenter(10, "Node/n1", "DisruptionTerminating", "Disrupting Node: Underutilized"),
        evicted(11, "prompt"),
        evicted(300, "late"),
    ];
    let told = |calls: &[Value], pod| {
        logged(&[&events, calls].concat()).deaths(&format!("pod/{pod} -f log")).concat()
    };
    let sure = "scale-down observed karpenter: Karpenter consolidated the node, as it was Underutilized";
    assert_eq!(told(&[], "prompt"), format!("prompt {sure}"));
    assert!(told(&[], "late").starts_with("late scale-down inferred karpenter"), "{}", told(&[], "late"));

    let retry = evict(300, "system:serviceaccount:kube-system:karpenter", "late");
    assert_eq!(told(std::slice::from_ref(&retry), "late"), format!("late {sure}"));
    let told = told(&[delete(299, "ann", "late"), retry], "late");
    assert!(told.contains(" inferred ") && told.contains("more than one caller asked"), "{told}");
}

#[test]
fn a_drain_that_was_never_announced_is_dated_by_its_first_failure() {
    let failed = |seconds, why| {
        karpenter(seconds, "Node/n1", "FailedDraining", &format!("Failed to drain node, {why}"))
    };
    logged(&[
        scheduled("late", "n1"),
        failed(10, "2 pods are waiting to be evicted"),
        karpenter(300, "Pod/late", "Evicted", "Evicted pod: Forceful Termination"),
        failed(400, "1 pods are waiting to be evicted"),
    ])
    .tells("pod/late -f log", &["late eviction inferred karpenter"]);
}

#[test]
fn a_pod_that_is_removed_twice_dies_once_and_by_the_first() {
    let controller =
        |seconds, name: &str, pod| delete(seconds, &format!("system:serviceaccount:kube-system:{name}"), pod);
    let answered = json!({"kind": "Pod", "metadata": {"name": "slow", "uid": "slow", "deletionTimestamp": at(40)}, "spec": {"nodeName": "n1"}});
    logged(&[
        controller(1, "node-controller", "db-0"),
        controller(900, "pod-garbage-collector", "db-0"),
        evict(2, "ann", "kv-0"),
        delete(900, "ann", "kv-0"),
        evict(3, "ann", "slow"),
        cleanup(40, "slow").with("responseObject", answered),
        controller(4, "node-controller", "n1").with("objectRef", json!({"resource": "nodes", "name": "n1"})),
    ])
    .tells(
        "-f log",
        &[
            "db-0 taint observed taint-eviction-controller",
            "kv-0 eviction inferred ann",
            "slow eviction observed ann",
            "n1 cloud inferred cloud-node-lifecycle-controller",
        ],
    );
}

#[test]
fn two_pods_of_a_name_that_die_within_seconds_each_keep_their_own_call() {
    let files = logged(&[
        delete(10, "system:serviceaccount:kube-system:pod-garbage-collector", "db-0"),
        delete(12, "system:kube-scheduler", "db-0"),
        event(12, "default-scheduler", "Pod/db-0", "Preempted", "Preempted by pod 7f3a on node n1"),
    ]);
    files.tells("-f log", &["db-0 node-lost", "db-0 preemption"]);
    assert_eq!(files.json("-f log")["disruptions"][1]["uid"], "db-0");
}

#[test]
fn a_call_that_may_be_for_either_of_two_pods_of_a_name_is_no_proof() {
    let tainted = |pod| delete(10, "system:serviceaccount:kube-system:taint-eviction-controller", pod);
    let records = |pod: &'static str| {
        let preempted =
            event(10, "default-scheduler", &format!("Pod/{pod}"), "Preempted", "Preempted on node n1");
        logged(&[tainted(pod), delete(11, "system:kube-scheduler", pod), preempted])
    };
    records("db-0").tells("-f log", &["db-0 taint inferred"]);
    records("web-5d9c7b6f4-x2x2x").tells("-f log", &["web-5d9c7b6f4-x2x2x taint observed"]);
}

#[test]
fn an_event_that_comes_after_the_pod_was_stopped_is_no_proof() {
    let stopped = event(10, "kubelet", "Pod/a", "Killing", "Stopping container main");
    let preempted =
        |seconds| event(seconds, "volcano", "Pod/a", "Preempted", "Preempted on node n1: queue over quota");
    logged(&[stopped.clone(), preempted(10)]).tells("-f log", &["a preemption observed volcano"]);
    logged(&[stopped, preempted(13)]).tells("-f log", &["a preemption inferred volcano"]);
}

#[test]
fn a_burst_is_told_as_one_story_and_repeats_are_named() {
    let mut records = Vec::new();
    for (round, suffix) in (0..4).zip(["bbbbb", "ccccc", "ddddd", "fffff"]) {
        let (pod, node, seconds) = (format!("{WEB}-{suffix}"), format!("n{round}"), 100 + round * 120);
        records.push(scheduled(&pod, &node));
        if round % 2 == 0 {
            records.push(karpenter(
                seconds,
                &format!("Node/{node}"),
                "DisruptionTerminating",
                "Disrupting Node: Underutilized",
            ));
            records.push(karpenter(seconds, &format!("Pod/{pod}"), "Evicted", "Evicted pod: Underutilized"));
        } else {
            records.push(event(
                seconds,
                "sigs.k8s.io.descheduler",
                &format!("Pod/{pod}"),
                "Descheduled",
                "pod evicted",
            ));
        }
    }
    let files = logged(&records);
    let answer = files.json("-f log");
    let story = "Karpenter consolidated 2 nodes from 2026-01-02T00:01:40Z to 00:05:40Z, evicting 2 pods of Deployment/web";
    assert_eq!(answer["bursts"][0]["summary"], story);
    assert!(
        answer["repeats"][0].as_str().unwrap().contains("karpenter and descheduler take turns"),
        "{answer}"
    );
    assert_eq!(files.holdfast("why -f log").lines().nth(4).unwrap().trim(), story);

    assert_eq!(
        files.deaths("deploy/web -f log --since 2026-01-02T01:03+01:00 --until 2026-01-02T00:06:00Z").len(),
        2
    );
    assert_eq!(files.deaths("deploy/web -f log --since 1m").len(), 1);
    for (flags, problem) in
        [("--since 2026-01-02T00:03", "with its zone"), ("--since 1m --until 2m", "earlier than")]
    {
        let error = files.output(&format!("why -f log {flags}")).stderr;
        assert!(String::from_utf8_lossy(&error).contains(problem), "{flags}");
    }
}

#[test]
fn the_clouds_activities_say_why_a_machine_went() {
    let terminated = |seconds, id: &str, cause: &str| {
        json!({
            "ActivityId": id, "AutoScalingGroupName": "workers", "StartTime": at(seconds), "StatusCode": "Successful",
            "Description": format!("Terminating EC2 instance: {id}"), "Cause": format!("At {} {cause}", at(seconds)),
        })
    };
    let activities = json!({"Activities": [
        terminated(7200, "i-0000000c", "an instance was taken out of service in response to an instance refresh."),
        terminated(1000, "i-0000000b", "instances were launched to balance instances in zones a b with other zones."),
        terminated(10, "i-0000000a", "instance i-0000000a was taken out of service in response to a user request, shrinking the capacity from 4 to 3."),
    ]});
    let events = [
        event(10, "cluster-autoscaler", "Node/idle", "ScaleDown", "nodes removed by cluster autoscaler"),
        event(1100, "cloud-node-lifecycle-controller", "Node/busy", "DeletingNode", "Deleting node busy"),
    ];
    let files = logged(&events).with("activities.json", format!("{activities:#}"));
    files.tells("-f log", &["idle scale-down observed cluster-autoscaler", "busy cloud inferred"]);
    let told = files.deaths("-f log -f activities.json");
    assert!(
        told[1].starts_with("busy zone-rebalance inferred cloud")
            && told[1].ends_with("after the scale-down of idle"),
        "{told:?}"
    );
    assert!(told[2].starts_with("i-0000000c cloud observed cloud"), "{told:?}");
}
