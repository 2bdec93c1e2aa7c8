//! All that an earlier release stored must open whole. `v1/README.md` says where each sample came from.

#![cfg(test)]

use std::path::Path;
use std::time::Duration;

use holdfast_codec::{parse_rfc3339, rfc3339};
use holdfast_input::{Input, read_text};
use holdfast_ledger::{
    BlindSpot, Excerpt, Ledger, LedgerMetadata, MachineTermination, NodeTermination, Query, Question, Record,
};
use holdfast_model::autoscaler::{
    Backoff, ConfigMap, GroupJournal, Journal, NodeNote, Removal, RemovalPurpose, Termination,
};
use holdfast_model::vertical::{Checkpoint, CheckpointStatus, HistogramCheckpoint};
use holdfast_model::{
    DisruptionLimit, Key, LimitStatus, LostRooms, Node, Pod, SpendingEntry, Time, Variant, Workload,
};
use holdfast_node::agent::{AGENT_ANNOTATION, CLASSES, Cgroup, Driver, Layout, agent_annotation};
use holdfast_protocol::{Attribution, Cause, Certainty, Disruption, Reason};
use holdfast_sim::{Options, Simulation};
use holdfast_testkit::objects::{Edit, converted, deployment, limit, node, object, pod, vpa};
use rusqlite::Connection;
use serde_json::{Value, json};
use tempfile::TempDir;

fn text(file: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/v1").join(file)).unwrap()
}

fn sample(file: &str) -> Value {
    serde_json::from_str(&text(file)).unwrap()
}

fn input(file: &str) -> Input {
    read_text(file, &text(file)).unwrap()
}

/// A time on the day of the simulations.
fn at(clock: &str) -> Time {
    parse_rfc3339(&format!("2026-01-01T{clock}Z")).unwrap()
}

/// A time on the day of the ledger.
fn ledger_time(seconds: u64) -> Time {
    parse_rfc3339("2026-01-02T00:00:00Z").unwrap() + Duration::from_secs(seconds)
}

fn read<T: Variant + Clone>(object: &Value) -> T {
    T::clone(T::within(&converted(object)).unwrap())
}

/// The object after a patch. Lists are replaced, which is enough while the object has none of the patch's.
fn patched(mut object: Value, patch: &Value) -> Value {
    let Some(fields) = patch.as_object() else { return patch.clone() };
    for (key, value) in fields {
        object[key] = patched(object[key].take(), value);
    }
    object
}

fn restored_ledger() -> (TempDir, Ledger) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("ledger");
    Connection::open(&path).unwrap().execute_batch(&text("ledger.sql")).unwrap();
    let ledger = Ledger::open_to_record(&path).unwrap();
    (folder, ledger)
}

/// Every field of a record, as lines.
fn describe(Record { disruption, occurrence, not_before }: &Record) -> String {
    let Disruption { at, subject, attribution } = disruption;
    let clock = |time: Time| rfc3339(time)[11..].to_owned();
    let chain: String = attribution
        .chain
        .iter()
        .map(|step| format!("  {} {}\n", clock(step.at.unwrap()), step.what))
        .collect();
    format!(
        "{} {} {}/{} uid={} owners={} node={} zone={} occurrence={occurrence} after={}\n  {} {} {}: {}\n{chain}",
        clock(*at),
        subject.kind.name(),
        subject.key.namespace,
        subject.key.name,
        subject.uid,
        subject.owners.join(","),
        subject.node.as_deref().unwrap(),
        subject.zone.as_deref().unwrap(),
        not_before.map(clock).unwrap_or_default(),
        attribution.cause.name(),
        attribution.certainty.name(),
        attribution.actor,
        attribution.why,
    )
}

const DEATHS: &str = "\
00:00:10Z Pod default/db uid=db owners= node=n1 zone=a occurrence=oom/main/1767312010000 after=
  oom observed kernel: its container main was killed for lack of memory; its memory limit was 1Gi
00:00:20Z Pod default/db uid=db owners= node=n1 zone=a occurrence=oom/main/1767312020000 after=
  oom observed kernel: its container main was killed for lack of memory; its memory limit was 1Gi
00:00:30Z Pod default/web-1-a uid=web-1-a owners=ReplicaSet/web-1,Deployment/web node=n1 zone=a occurrence= after=
  preemption decided holdfast/scheduler: preempted for default/urgent (priority 1000), which needed 1 more cpu \
on n1; the cheapest way on any node takes 1 victim
00:00:40Z Pod default/web-1-b uid=web-1-b owners=ReplicaSet/web-1,Deployment/web node=n1 zone=a occurrence= after=
  eviction observed ann: evicted through the Eviction API by ann
  00:00:40Z a request to evict it comes from ann, as ops, with kubectl/v1.34.3, from 192.0.2.1
00:00:50Z Node /idle uid=idle owners= node=idle zone=b occurrence= after=
  scale-down decided holdfast/autoscaler: it was unneeded for 10m
  00:00:00Z idle is tainted for removal
  00:00:50Z the cloud: its own words
00:01:00Z Node /spot uid=spot owners= node=spot zone=b occurrence= after=
  cloud observed cloud: the cloud's group workers terminated its machine for a Spot interruption
  00:01:00Z the cloud: its own words
00:02:10Z Pod default/unseen uid=unseen owners= node=n1 zone=a occurrence= after=00:01:10Z
  unknown unknown unknown: it went while holdfast was not watching, and left no evidence of how
";

/// A stored call is matched with its death when that is read, and the actor is now the user who was impersonated.
const BY_ANN: &str = "Eviction API by ann";
const BY_OPS: &str = "Eviction API by ops, whom ann impersonated, with kubectl drain";

/// Without the cluster's UID, which a LedgerQuery does not carry.
fn facts() -> LedgerMetadata {
    LedgerMetadata {
        since: Some(ledger_time(2)),
        seen_until: Some(ledger_time(140)),
        malformed_audit_lines: 2,
        ..LedgerMetadata::default()
    }
}

fn restart() -> BlindSpot {
    BlindSpot { from: ledger_time(70), to: ledger_time(130), why: "holdfast was not watching".to_owned() }
}

#[test]
fn a_ledger_has_its_deaths_of_pods_and_nodes_and_its_oom_kills() {
    let (_folder, ledger) = restored_ledger();
    assert_eq!(
        ledger.deaths(&Question::default()).unwrap().iter().map(describe).collect::<String>(),
        DEATHS.replace("observed ann", "observed ops").replace(BY_ANN, BY_OPS)
    );
    assert_eq!(ledger.facts().unwrap(), LedgerMetadata { cluster: Some("cluster-1".into()), ..facts() });
    assert_eq!(ledger.blind_spots(&Question::default()).unwrap(), [restart()]);
}

#[test]
fn a_ledger_has_its_living_objects_and_the_ends_of_their_machines() {
    let (_folder, ledger) = restored_ledger();
    let [idle, n1, spot, db] = &ledger.inventory().unwrap()[..] else {
        panic!("expected three nodes and a pod")
    };
    assert_eq!([idle, n1, spot, db].map(|row| row.subject.key.name.as_str()), ["idle", "n1", "spot", "db"]);

    let end = |seconds, cause, why: &str| {
        Some(MachineTermination { at: ledger_time(seconds), cause, why: why.to_owned(), is_final: true })
    };
    let (unneeded, interrupted) = (
        "it was unneeded for 10m",
        "the cloud's group workers terminated its machine for a Spot interruption",
    );
    assert_eq!(
        idle.termination,
        NodeTermination { gone_since: Some(ledger_time(60)), end: end(50, Cause::ScaleDown, unneeded) }
    );
    assert_eq!(
        spot.termination,
        NodeTermination { gone_since: None, end: end(60, Cause::Cloud, interrupted) }
    );
    assert_eq!(n1.termination, NodeTermination::default());

    let node = Node::within(&idle.object).unwrap();
    assert_eq!(node.provider_id.as_deref(), Some("aws:///us-east-1a/i-idle"));
    assert_eq!(node.zone().unwrap().as_str(), "b");
    assert_eq!(node.taints[0].key.as_str(), "ToBeDeletedByClusterAutoscaler");
    let removal = Removal { began: ledger_time(0), purpose: RemovalPurpose::Drain, cordoned: false };
    assert_eq!(node.note.as_ref().unwrap().removal, Some(removal));

    let pod = Pod::within(&db.object).unwrap();
    let toleration = &pod.spec.tolerations[0];
    assert_eq!((pod.node.as_deref(), pod.is_running()), (Some("n1"), true));
    assert_eq!((toleration.key.as_str(), toleration.seconds), ("node.kubernetes.io/unreachable", Some(300)));
}

#[test]
fn the_status_of_a_ledger_query_has_the_whole_answer() {
    let queries = sample("ledger-queries.json");
    let everything = Excerpt::from_status(&queries["everything"]["status"]).unwrap();
    assert_eq!(everything.deaths.iter().map(describe).collect::<String>(), DEATHS);

    let expected = Excerpt {
        facts: facts(),
        since: Some(ledger_time(35)),
        deaths: vec![everything.deaths[3].clone()],
        omitted: 0,
        has_earlier: true,
        blind_spots: vec![restart()],
        forgotten_until: None,
    };
    assert_eq!(Excerpt::from_status(&queries["deployment"]["status"]), Ok(expected));
}

#[test]
fn the_spec_of_a_ledger_query_gets_the_answer_that_it_got_then() {
    let (_folder, ledger) = restored_ledger();
    let queries = sample("ledger-queries.json");
    for name in ["deployment", "everything"] {
        let query: Query = serde_json::from_value(queries[name]["spec"].clone()).unwrap();
        assert_eq!(json!(query), queries[name]["spec"]);
        let status = ledger.excerpt(&query, ledger_time(140)).unwrap().into_status();
        assert_eq!(
            status.to_string(),
            queries[name]["status"]
                .to_string()
                .replace(r#""actor":"ann""#, r#""actor":"ops""#)
                .replace(BY_ANN, BY_OPS)
        );
    }
}

#[test]
fn a_snapshot_has_the_objects_and_settings_of_its_cluster() {
    let (snapshot, cluster) = (input("snapshot.json"), input("cluster.yaml"));
    assert_eq!(snapshot.newest_time, parse_rfc3339("2026-02-01T00:00:00Z"));
    assert_eq!(snapshot.objects.len(), cluster.objects.len());
    assert_eq!(snapshot.objects.len(), text("snapshot.json").lines().count() - 3, "one object on each line");
    for (stored, original) in snapshot.objects.iter().zip(&cluster.objects) {
        assert_eq!(stored.value, original.value);
    }
    let settings: Vec<String> =
        snapshot.settings.iter().map(|found| format!("{}={}", found.value.name, found.value.value)).collect();
    assert_eq!(settings, ["node-monitor-grace-period=20s", "recommender-interval=2m"]);
}

/// Otherwise an unchanged manifest would start a rollout when it is applied to the snapshot.
#[test]
fn the_omitted_digest_makes_a_template_equal_to_its_manifest() {
    let digest = |input: Input| Workload::within(&input.objects[0].value).unwrap().template.digest;
    let stored = digest(input("snapshot-with-gaps.json"));
    assert_eq!([stored, digest(input("deployment.yaml"))], [11_590_674_104_998_225_523; 2]);

    let without = text("snapshot-with-gaps.json").replace(r#""omittedDigest":"ae1ede310d79c964","#, "");
    assert_eq!(digest(read_text("snapshot.json", &without).unwrap()), stored ^ 0xae1e_de31_0d79_c964);
}

#[test]
fn a_snapshot_says_which_kinds_it_lacks() {
    let assumptions = input("snapshot-with-gaps.json").assumptions;
    for words in [["may not list", "PodDisruptionBudget"], ["not serve", "DisruptionLimit"]] {
        assert!(
            assumptions.iter().any(|line| words.iter().all(|word| line.message.contains(word))),
            "{assumptions:?}"
        );
    }
}

#[test]
fn the_status_of_the_disruption_limit_has_what_was_spent() {
    let stored: DisruptionLimit = read(&patched(limit(json!({})), &sample("disruption-limit.json")));
    let eviction = |name: &str, uid: &str| SpendingEntry {
        at: at("00:08:01"),
        pods: 1,
        pod: Some((Key::new("default", name), uid.into())),
    };
    let spending = vec![
        SpendingEntry { at: at("00:06:52"), pods: 2, pod: None },
        eviction("web-cf2rz97s7c-c66xv", "8dfab846-b193-4350-8000-000000000015"),
        eviction("web-cf2rz97s7c-sz4q4", "ec80c45c-fcda-45bd-8000-000000000011"),
    ];
    let writer = "0-19b76e1fb60-2".into();
    assert_eq!(stored.status, LimitStatus { spending, allowed: 10, writer, is_from_the_future: false });
}

#[test]
fn node_notes_say_why_a_node_stays_or_goes() {
    let note = |why: &str| NodeNote { group: "workers".into(), why: why.to_owned(), ..NodeNote::default() };
    let unneeded = |why: &str| NodeNote { unneeded_since: Some(at("00:00:01")), ..note(why) };
    let removal = |clock, purpose| Some(Removal { began: at(clock), purpose, cordoned: true });
    let scaled_down = |purpose, share: &str, pods: &str| NodeNote {
        removal: removal("00:10:01", purpose),
        ..unneeded(&format!(
            "it had been unneeded for 10m (scale-down-unneeded-time): its pods requested {share} of its cpu, \
             within scale-down-utilization-threshold 0.5, and {pods}"
        ))
    };
    let waiting = unneeded("it is unneeded, but its scale-down-unneeded-time of 10m has not run out");
    let interrupted = note("the cloud's group workers is terminating its machine for a Spot interruption");

    let patches = sample("node-notes.json");
    for (name, expected) in [
        ("kept", note("group workers would fall below its minimum of 1")),
        ("unneeded", NodeNote { until: Some(at("00:10:01")), ..waiting }),
        ("empty", scaled_down(RemovalPurpose::Empty, "0.0%", "it had no pod to move")),
        ("drain", scaled_down(RemovalPurpose::Drain, "12.5%", "there was room elsewhere for its 1 pod")),
        ("cloud", NodeNote { removal: removal("00:01:13", RemovalPurpose::Cloud), ..interrupted }),
    ] {
        let stored: Node = read(&patched(node("n1", "4"), &patches[name]));
        assert_eq!(stored.note.as_deref(), Some(&expected), "{name}");
    }
}

#[test]
fn the_journal_has_scale_ups_backoffs_and_terminations() {
    let termination = |clock, node: Option<&str>, is_confirmed| Termination {
        at: at(clock),
        node: node.map(Into::into),
        is_confirmed,
        is_accepted: false,
    };
    let raised = GroupJournal {
        scaled_up: Some(at("00:01:02.012")),
        short_since: Some(at("00:01:02.012")),
        ..GroupJournal::default()
    };
    let why = "instance workers-3 did not register in 15m".into();
    let backed_off = GroupJournal {
        is_given_up: true,
        backoff: Some(Backoff { since: at("00:16:12.012"), seconds: 600, why }),
        boot_seconds: Some(49),
        unregistered: [("workers-3".into(), at("00:01:12.012"))].into(),
        terminations: [("workers-3".into(), termination("00:16:12.012", None, false))].into(),
        ..raised.clone()
    };
    let scaled_down = GroupJournal {
        scaled_down: Some(at("00:10:07.181")),
        terminations: [
            ("workers-1".into(), termination("00:10:36.202", Some("workers-1"), false)),
            ("workers-3".into(), termination("00:10:06.019", Some("workers-3"), true)),
        ]
        .into(),
        ..GroupJournal::default()
    };

    let config_maps = sample("journals.json");
    for (name, group) in [
        ("scale-up", GroupJournal { asked_for: Some(5), ..raised }),
        ("backoff", backed_off),
        ("scale-down", scaled_down),
    ] {
        let expected = Journal { groups: [("workers".into(), group)].into() };
        assert_eq!(read::<ConfigMap>(&config_maps[name]).journal, Some(Ok(expected)), "{name}");
    }
}

#[test]
fn a_checkpoint_has_its_histograms() {
    let checkpoint: Checkpoint = read(&sample("checkpoint.json"));
    assert_eq!((checkpoint.autoscaler.as_str(), checkpoint.container.as_str()), ("web", "main"));
    let expected = CheckpointStatus {
        updated: Some(at("02:50:00")),
        first_sample: Some(at("00:01:00")),
        last_sample: Some(at("02:50:00")),
        samples: 334,
        cpu: HistogramCheckpoint {
            reference: Some(at("00:00:00")),
            total_weight: 34.817160673443055,
            buckets: vec![(14, 10_000), (18, 6280), (28, 8527)],
        },
        memory: HistogramCheckpoint {
            reference: parse_rfc3339("2026-01-02T00:00:00Z"),
            total_weight: 8.22452787366528,
            buckets: vec![(19, 9351), (23, 10_000), (29, 9398), (31, 9685)],
        },
        exact: sample("checkpoint.json")["metadata"]["annotations"]["holdfast.dev/history"]
            .as_str()
            .map(Into::into),
    };
    assert_eq!(checkpoint.saved, Ok(expected));
}

/// Only the recommender reads the annotation, so this looks at the checkpoint that it writes next.
#[test]
fn the_recommender_continues_the_history_of_a_checkpoint() {
    let usage = json!({"at": "0s", "usage": "deployment/web", "cpu": "50m", "memory": "100Mi"});
    let scenario = object("holdfast.dev/v1alpha1", "Scenario", "upgrade")
        .with("spec", json!({"duration": "15m", "steps": [usage]}));
    let items = json!([
        node("n1", "4").with("metadata.creationTimestamp", "2026-01-01T02:50:00Z"),
        deployment(1, &pod("web", "500m").with("spec.containers.0.resources.requests.memory", "1Gi")),
        vpa("web", "web", "Off"),
        sample("checkpoint.json"),
        scenario,
    ]);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    let input = read_text("upgrade.json", &list.to_string()).unwrap();
    let report = Simulation::new(input, &Options::default()).unwrap().run(0).unwrap();

    let saved = report.cluster.all::<Checkpoint>().next().unwrap().saved.clone().unwrap();
    assert!(saved.updated > Some(at("02:50:00")) && saved.samples > 334, "{saved:?}");
    assert_eq!(saved.first_sample, Some(at("00:01:00")));
    let history: Value = serde_json::from_str(&saved.exact.unwrap()).unwrap();
    for (pointer, expected) in [
        ("/hours/490896", json!([200, 300 << 20])),
        ("/hours/490897", json!([600, 700 << 20])),
        ("/hours/490898", json!([600, 700 << 20])),
        ("/cpu/weights/14", json!(14.035107551392619)),
        ("/cpu/weights/18", json!(8.814104341652907)),
        ("/cpu/weights/28", json!(11.967948780397531)),
        ("/lastOom", json!(at("01:12:50").millis())),
        ("/importedUntil", json!(0)),
    ] {
        assert_eq!(history.pointer(pointer), Some(&expected), "{pointer} in {history}");
    }
    assert!((169..=168 + 15).contains(&history["rounds"].as_u64().unwrap()), "{history}");
}

/// A resize and a scale-down go through the Eviction API, which writes its own condition.
#[test]
fn each_disruption_target_condition_names_its_loop_and_its_reason() {
    let patches = sample("disruption-targets.json");
    for (cause, actor, why) in [
        (
            Cause::Preemption,
            "holdfast/scheduler",
            "preempted for default/lab1-4-lxbp2thvwv-pmjlh (priority 4), which needed 3800m more cpu on node-1; \
             the cheapest way on any node takes 9 victims",
        ),
        (
            Cause::Taint,
            "holdfast/node-lifecycle",
            "its node workers-1 was silent for 50s (node-monitor-grace-period), and was tainted \
             node.kubernetes.io/unreachable:NoExecute; the pod tolerates that for 5m (tolerationSeconds: 300, \
             not in its template: kube-apiserver fills it in from default-unreachable-toleration-seconds)",
        ),
        (
            Cause::Cloud,
            "holdfast/autoscaler",
            "drained from workers-1 before it goes: the cloud's group workers is terminating its machine for a \
             Spot interruption",
        ),
        (
            Cause::ZoneRebalance,
            "holdfast/autoscaler",
            "drained from workers-1 before it goes: the cloud's group workers is terminating its machine to even \
             out its zones (zone rebalancing, AZRebalance)",
        ),
    ] {
        let victim: Pod = read(&patched(pod("web", "1"), &patches[cause.name()]));
        let expected = Attribution::new(cause, Certainty::Decided, actor, why);
        assert_eq!(Reason::read_mark(victim.status.disruption.as_ref().unwrap()), Some(expected));
        assert_eq!(victim.is_preempted(), cause == Cause::Preemption);
    }
}

#[test]
fn a_preemptor_keeps_its_lost_rooms_and_its_nomination() {
    let scheduling = read::<Pod>(&patched(pod("urgent", "1"), &sample("lost-rooms.json"))).scheduling;
    assert_eq!(scheduling.lost_rooms, Some(LostRooms { count: 2, to: "other-scheduler".into() }));
    assert_eq!(scheduling.nominated_node.as_deref(), Some("n1"));
}

/// It keeps no state file. It adopts the sandboxes with its annotation, and finds the rest by path.
#[test]
fn the_node_agent_looks_for_its_pods_where_the_release_left_them() {
    let (stored, uid) = (sample("node-agent.json"), "0a1b-2c3d");
    for (name, driver) in [("delegated", Driver::Delegated), ("systemd", Driver::Systemd)] {
        let cgroups = CLASSES.map(|class| driver.path(&Cgroup::Pod(class, uid.into())));
        let expected = json!({"sandboxAnnotations": {AGENT_ANNOTATION: agent_annotation(driver)}, "podCgroups": cgroups});
        assert_eq!(stored["drivers"][name], expected);
    }
    let layout = Layout { root: "/var/lib/holdfast".into(), logs: "/var/log".into() };
    let paths = json!({
        "pod": layout.pod(uid),
        "volumes": layout.volumes(uid),
        "secrets": layout.secrets(),
        "terminationMessage": layout.termination_log(uid, "main", 3),
        "podLogs": layout.logs_of_pods(),
        "logLinks": layout.log_links(),
    });
    assert_eq!(stored["paths"], paths);
}
