//! The command line, as outside scripts use it.

#![cfg(test)]

use std::io::Write;
use std::process::{Command, Stdio};

use holdfast_protocol::settings;
use holdfast_testkit::objects::*;
use serde_json::{Value, json};

/// Too large to be run in many orders.
const INCIDENT_C: &str = "examples/vpa-restart.yaml";
/// A folder of scenarios, which the simulator's own tests run.
const KIVI: &str = "examples/kivi";

struct Outcome {
    code: i32,
    out: String,
    err: String,
}

/// With an empty environment, no kubeconfig but a given one can be found.
fn holdfast(arguments: &str, input: &str) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_holdfast"));
    command.args(arguments.split(' ')).env_clear().current_dir(env!("CARGO_MANIFEST_DIR"));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A command that refuses its arguments does not read this.
    child.stdin.take().unwrap().write_all(input.as_bytes()).ok();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

fn small_preemption(expect: Value) -> String {
    let steps = json!([{"at": "10s", "apply": pod("p", "1").priority(5)}]);
    let scenario = object("holdfast.dev/v1alpha1", "Scenario", "test")
        .with("spec", json!({"steps": steps, "expect": expect}));
    json!([node("n1", "1").label(ZONE, "a"), priority_class(5), deployment(1, &pod("web", "400m")), scenario])
        .to_string()
}

#[test]
fn incident_a_reads_verdict_first() {
    let Outcome { code, out, err } = holdfast("simulate examples/preemption.yaml", "");
    assert_eq!((code, err.as_str()), (0, ""));
    insta::assert_snapshot!(out);
    let readme = include_str!("../README.md");
    assert!(out.lines().take(5).all(|line| readme.contains(line)), "the README shows other output");
}

#[test]
fn every_example_is_bundled() {
    let listed = holdfast("example", "").out;
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples"))
        .unwrap()
        .map(|own| own.unwrap().path());
    for file in files.filter(|own| own.is_file()) {
        let name = file.file_stem().unwrap().to_str().unwrap();
        assert!(listed.lines().any(|own| own == name), "{name}");
        assert_eq!(holdfast(&format!("example {name}"), "").out, std::fs::read_to_string(&file).unwrap());
    }
}

fn blocking_budget() -> String {
    format!("---\n{}\n---\n{}", deployment(2, &pod("web", "1")), budget("web", "maxUnavailable", 0))
}

#[test]
fn check_fails_only_for_an_error_and_never_passes_nothing() {
    let warned = holdfast("check -f examples/silent-node-30s.yaml", "");
    assert_eq!((warned.code, warned.err.as_str()), (0, ""));
    assert!(warned.out.starts_with("WARNING: no error, but 2 warnings in 1 workload\n"), "{}", warned.out);

    let failed = holdfast("check -f -", &blocking_budget());
    assert_eq!(failed.code, 1);
    assert!(failed.out.contains("PodDisruptionBudget/web (standard input:4)"), "{}", failed.out);

    let empty = holdfast("check -f - -o json", &node("n1", "1").to_string());
    assert_eq!((empty.code, empty.out.as_str()), (2, ""));
    assert!(empty.err.contains("nothing to judge"), "{}", empty.err);
}

#[test]
fn a_later_manifest_of_the_same_object_hides_no_error_from_check() {
    let relaxed =
        format!("---\n{}\n---\n{}", deployment(2, &pod("web", "1")), budget("web", "maxUnavailable", 1));
    let Outcome { code, out, .. } = holdfast("check -f -", &format!("{}\n{relaxed}", blocking_budget()));
    assert!(code == 1 && out.contains("PodDisruptionBudget/web (standard input:4)"), "{out}");
}

#[test]
fn objects_without_a_namespace_land_in_the_one_given() {
    assert_eq!(holdfast("check -n shop -f -", &blocking_budget()).code, 1);
    let namesake = deployment(1, &pod("web", "100m")).with("metadata.namespace", "default");
    let steps = json!([{"at": "1s", "scale": "deployment/web", "replicas": 2}]);
    let scenario = object("holdfast.dev/v1alpha1", "Scenario", "test").with("spec.steps", steps);
    let cluster = [node("n1", "4"), namesake, deployment(1, &pod("web", "100m"))];
    for (command, more) in [("simulate -", Some(scenario)), ("whatif scale deployment/web 2 -f -", None)] {
        let input = Value::from_iter(cluster.iter().cloned().chain(more)).to_string();
        let report: Value =
            serde_json::from_str(&holdfast(&format!("{command} -n shop -o json"), &input).out).unwrap();
        let pods = report["pods"].as_array().unwrap();
        assert_eq!((pods.len(), pods.iter().filter(|pod| pod["namespace"] == "shop").count()), (3, 2));
    }
}

#[test]
fn only_a_written_job_is_refused_for_its_completions() {
    let job =
        workload("Job", &pod("batch", "1")).with("spec.parallelism", 2).with("spec.completions", 1_000_000);
    let code = |job: Value| holdfast("simulate - --for 1m", &json!([node("n1", "4"), job]).to_string()).code;
    assert_eq!((code(job.clone().with("metadata.uid", "u")), code(job)), (0, 2));
}

#[test]
fn check_prints_json_with_the_agreed_names() {
    let out = holdfast("check -f - -o json --set pod-eviction-timeout=1m", &blocking_budget()).out;
    let document: Value = serde_json::from_str(&out).unwrap();
    let fields = |at: usize| {
        let names = ["rule", "severity", "object", "namespace", "file", "line"];
        Value::from_iter(names.map(|name| document["findings"][at][name].clone()))
    };
    assert_eq!(
        fields(0),
        json!(["budget-blocks-drain", "error", "PodDisruptionBudget/web", "default", "standard input", 4])
    );
    assert_eq!(fields(1), json!(["dead-setting", "warning", "Cluster", null, null, null]));
    assert!(document["findings"][0]["message"].is_string() && document["findings"][0]["remedy"].is_string());
    assert!(document["schema"] == 1 && document["assumptions"].is_array());
}

#[test]
fn check_prints_sarif_whose_fingerprints_outlast_an_edit() {
    let run = |input: &str| {
        let out = holdfast("check -f - -o sarif", input).out;
        serde_json::from_str::<Value>(&out).unwrap()["runs"][0].take()
    };
    let (before, after) = (run(&blocking_budget()), run(&format!("# moved\n{}", blocking_budget())));
    let results = [&before["results"][0], &after["results"][0]];
    let lines = results.map(|own| own["locations"][0]["physicalLocation"]["region"]["startLine"].as_u64());
    assert_eq!(lines, [Some(4), Some(5)]);
    assert_eq!(results[0]["partialFingerprints"], results[1]["partialFingerprints"]);
    assert_ne!(results[0]["partialFingerprints"], before["results"][1]["partialFingerprints"]);
    assert_eq!((&results[0]["level"], &before["results"][1]["level"]), (&json!("error"), &json!("note")));
    let rule = &before["tool"]["driver"]["rules"][results[0]["ruleIndex"].as_u64().unwrap() as usize];
    assert!(rule["id"] == results[0]["ruleId"] && rule["help"]["text"].is_string());
}

#[test]
fn every_example_meets_its_expectations_in_many_orders() {
    for example in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap() {
        let example = format!("examples/{}", example.unwrap().file_name().display());
        if example == INCIDENT_C || example == KIVI {
            continue;
        }
        let outcome = holdfast(&format!("simulate {example} --runs=50"), "");
        assert!(
            outcome.code == 0 && outcome.out.contains("the worst of 50 runs, of which 0 failed"),
            "{}{}",
            outcome.out,
            outcome.err
        );
    }
}

#[test]
fn incident_c_disturbs_no_pod() {
    let Outcome { code, out, err } = holdfast(&format!("simulate {INCIDENT_C}"), "");
    assert!(
        code == 0 && out.starts_with("OK: no pod died") && out.contains("5000 pods running"),
        "{out}{err}"
    );
    assert!(!out.contains("\nResized\n"), "{out}");
}

#[test]
fn incident_c_is_a_storm_under_stock() {
    let Outcome { code, out, .. } = holdfast(&format!("simulate {INCIDENT_C} --policy stock -o json"), "");
    let report: Value = serde_json::from_str(&out).unwrap();
    let [evictions, resizes] = ["disruptions", "resizes"].map(|list| report[list].as_array().unwrap());
    assert_eq!((code, evictions.len(), resizes.len()), (1, 5000, 5000));
    let follows_restart = |entry: &Value| entry["at"].as_f64().unwrap() > 13.0 * 3600.0;
    assert!(evictions.iter().all(|own| own["cause"] == "resize" && follows_restart(own)));
    let first = &resizes[0];
    assert!(follows_restart(first) && first["name"].is_string() && first["namespace"].is_string());
    assert_eq!(
        [&first["owner"], &first["inPlace"], &first["requests"]],
        [&json!("Deployment/app"), &json!(false), &json!({"cpuMillis": 126, "memoryBytes": 511_772_986})]
    );
}

const INCIDENT_D: &str = "examples/zone-rebalance.yaml";

fn report_of(arguments: &str, input: &str) -> Value {
    let Outcome { code, out, err } = holdfast(&format!("simulate {arguments} -o json"), input);
    assert_eq!(code, 0, "{out}{err}");
    serde_json::from_str(&out).unwrap()
}

/// The cause of each node's removal.
fn removals(report: &Value) -> Vec<&str> {
    let nodes = report["disruptions"].as_array().unwrap().iter().filter(|own| own["kind"] == "Node");
    nodes.map(|own| own["cause"].as_str().unwrap()).collect()
}

#[test]
fn incident_d_loses_a_build_to_rebalancing_under_stock_and_why_says_so() {
    let folder = tempfile::TempDir::new().unwrap();
    let ledger = format!("--ledger {}", folder.path().join("ledger").display());
    let Outcome { code, out, .. } = holdfast(&format!("simulate {INCIDENT_D} --policy stock {ledger}"), "");
    assert!(code == 1 && out.contains("set off zone rebalancing in workers"), "{out}");

    let why = |question: &str| {
        let answer = holdfast(&format!("why {question} -o json {ledger}"), "").out;
        serde_json::from_str::<Value>(&answer).unwrap()["disruptions"][0].clone()
    };
    let (node, build) = (why("node/workers-1"), why("pod/agent-1 -n jenkins"));
    assert_eq!([&node["kind"], &node["cause"], &node["actor"]], ["Node", "zone-rebalance", "cloud"]);
    let reason = node["why"].as_str().unwrap();
    assert!(
        reason.contains("to even out its zones") && reason.contains("after the scale-down of workers-"),
        "{reason}"
    );
    assert_eq!(
        [&build["cause"], &build["why"]],
        ["node-lost", &format!("its node workers-1 was lost: {reason}")]
    );
}

#[test]
fn incident_d_loses_no_build_and_says_what_keeps_the_idle_node() {
    let text = holdfast(&format!("simulate {INCIDENT_D}"), "").out;
    let (_, groups) = text.split_once("\nNode groups\n  workers: 4 nodes").unwrap();
    assert!(groups.lines().take(4).any(|line| line.contains("zone rebalancing")), "{text}");
    assert!(text.contains("\n    node-lost: 2 of DaemonSet/node-agent in kube-system"), "{text}");
    let report = report_of(INCIDENT_D, "");
    assert_eq!(removals(&report), ["scale-down"; 2]);
    assert!(report["findings"].as_array().unwrap().iter().any(|own| own["object"] == "NodeGroup/workers"));
    assert!(
        report["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .all(|node| node["group"] == "workers" && node["why"].is_string())
    );
}

#[test]
fn each_remedy_for_incident_d_works_under_both_policies() {
    let risky = include_str!("../examples/zone-rebalance.yaml");
    let suspended = risky.replace("  zoneRebalance: true", "  zoneRebalance: false");
    for policy in ["holdfast", "stock"] {
        for remedy in [&suspended, include_str!("../examples/zone-groups.yaml")] {
            let report = report_of(&format!("- --runs 10 --policy {policy}"), remedy);
            assert_eq!(
                (removals(&report), &report["findings"]),
                (vec!["scale-down"; 3], &json!([])),
                "{policy}"
            );
        }
    }
    assert_eq!(removals(&report_of("- --set suspend-zone-rebalancing=true", risky)), ["scale-down"; 3]);
}

#[test]
fn the_report_tells_of_scale_ups_and_of_the_pods_that_get_none() {
    let input = json!([node_group("workers", 0, 5, 0), deployment(2, &pod("web", "3")), pod("huge", "9")])
        .to_string();
    let text = holdfast("simulate -", &input).out;
    for part in
        ["Scaled up\n  workers by 2 nodes at ", "  workers: 2 nodes on 2 instances", "\n    autoscaler: "]
    {
        assert!(text.contains(part), "{text}");
    }
    let report = report_of("-", &input);
    let [scale_up] = &report["scaleUps"].as_array().unwrap()[..] else { panic!("{report}") };
    assert!(
        scale_up["at"].is_number() && scale_up["group"] == "workers" && scale_up["added"] == 2,
        "{scale_up}"
    );
    let group = json!({"name": "workers", "minSize": 0, "maxSize": 5, "target": 2, "instances": ["workers-1", "workers-2"]});
    assert_eq!(report["nodeGroups"], json!([group]));
    assert!(report["pods"][0]["noScaleUp"].is_string() && report["pods"][1].get("noScaleUp").is_none());
}

#[test]
fn json_has_the_agreed_names_and_is_the_same_for_the_same_seed() {
    let input = small_preemption(json!([{"of": "pod/p", "running": 1}]));
    let run = |seed| holdfast(&format!("simulate - -o json --for 30m --seed {seed}"), &input).out;
    insta::assert_snapshot!(run(7));
    assert!(run(7) == run(7) && run(7).replace("\"seed\": 7", "\"seed\": 8") != run(8));
}

#[test]
fn the_worst_of_many_runs_is_replayed_by_its_seed() {
    // Whether the preemptor has started by then depends on the seed.
    let input = small_preemption(json!([{"of": "pod/p", "running": 1}]));
    let worst = holdfast("simulate - -o json --for 42s --seed 3 --runs 40", &input);
    let report: Value = serde_json::from_str(&worst.out).unwrap();
    assert_eq!((worst.code, &report["findings"][0]["rule"]), (1, &json!("expectation-failed")));
    let ranged = holdfast("simulate - -o json --for 42s --seed 3 --runs 40 --range", &input);
    let runs = &serde_json::from_str::<Value>(&ranged.out).unwrap()["runs"];
    assert!(runs["count"] == 40 && (1..40).contains(&runs["failed"].as_u64().unwrap()), "{runs}");
    assert_eq!((&runs["findings"][0]["runs"], worst.err.as_str()), (&runs["failed"], ""));
    assert_eq!(
        holdfast(&format!("simulate - -o json --for 42s --seed {}", report["seed"]), &input).out,
        worst.out
    );
}

fn guarded_database() -> String {
    let db = workload("StatefulSet", &pod("db", "3")).with("spec.replicas", 3);
    let nodes = ["n1", "n2", "n3"].map(|name| node(name, "4").label("pool", "data"));
    let placed =
        [db, budget("db", "minAvailable", "67%")].map(|own| own.with("metadata.namespace", "default"));
    Value::from_iter(nodes.into_iter().chain(placed)).to_string()
}

#[test]
fn whatif_names_the_budget_that_blocks_a_drain() {
    let Outcome { code, out, .. } = holdfast("whatif drain n1 -f -", &guarded_database());
    assert_eq!(code, 1);
    assert!(
        out.starts_with("FAILED: the drain of n1 never finishes: it is blocked by PodDisruptionBudget/db"),
        "{out}"
    );
    assert!(include_str!("../docs/whatif.md").contains(&out), "{out}");

    let json = holdfast("whatif drain -l pool=data --parallelism=2 -f - -o json", &guarded_database()).out;
    let report: Value = serde_json::from_str(&json).unwrap();
    assert_eq!((&report["policy"], &report["drain"]["finishes"]), (&json!("stock"), &json!(false)));
    assert_eq!(report["findings"][0]["object"], "PodDisruptionBudget/db");
    let began = report["drain"]["nodes"].as_array().unwrap().iter().map(|own| own["began"].clone());
    assert_eq!(Value::from_iter(began), json!([0, 0, null]));
}

#[test]
fn whatif_applies_to_the_namespace_given_and_refuses_what_is_not_there() {
    let folder = tempfile::tempdir().unwrap();
    let [change, empty] =
        ["change.json", "empty.yaml"].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&change, pod("probe", "100m").to_string()).unwrap();
    std::fs::write(&empty, "").unwrap();
    let applied = holdfast(&format!("whatif apply {change} -n ops -f - -o json"), &guarded_database());
    let report: Value = serde_json::from_str(&applied.out).unwrap();
    assert_eq!((applied.code, &report["pods"][3]["namespace"]), (0, &json!("ops")));

    for (question, expected) in [
        (format!("apply {empty}").as_str(), "found none"),
        ("lose node/m1", "did you mean \"n1\"?"),
        ("drain", "required arguments"),
        ("drain n1 -l pool=data", "cannot be used with"),
        ("scale sts/db 2 -n ops", "there is one in default"),
        ("restart shceduler", "similar value exists: 'scheduler'"),
    ] {
        let Outcome { code, out, err } = holdfast(&format!("whatif {question} -f -"), &guarded_database());
        assert!(code == 2 && out.is_empty() && err.contains(expected), "{question}: {err}");
    }
}

#[test]
fn a_failed_expectation_exits_1_and_comes_first() {
    let Outcome { code, out, .. } = holdfast(
        "simulate -",
        &small_preemption(json!([{"of": "deploy/web", "disruptions": 0, "pending": {"atLeast": 1}}])),
    );
    assert!(
        code == 1
            && out.starts_with("FAILED: 1 pod died (preemption), 1 is Pending, 1 of 2 expectations failed."),
        "{out}"
    );
    assert!(
        out.contains("Failed expectations\n  Deployment/web: expected 0 disruptions, found 1\n"),
        "{out}"
    );
}

#[test]
fn what_cannot_be_evaluated_exits_2_and_prints_no_result() {
    for (arguments, input, message) in [
        ("simulate -", "", "standard input: expected Kubernetes objects"),
        ("simulate -", "kind: Pod\nmetadata: [", "standard input:2: cannot be read as YAML"),
        ("simulate nowhere.yaml", "", "nowhere.yaml: No such file"),
        ("simulate - --for 5", "", "expected a duration"),
        ("simulate - --set preemption-wiat=1m", "", "did you mean \"preemption-wait\"?"),
        ("run --controllers scheduler --preemption-wiat=1m", "", "--preemption-wait"),
        ("run --controllers scheduler --preemption-wait=soon --kubeconfig none", "", "expected a duration"),
        (
            "run --controllers scheduler --default-unreachable-toleration-seconds=30 --kubeconfig none",
            "",
            "a flag of kube-apiserver",
        ),
        (
            "run --controllers node-lifecycle --node-eviction-rate=-1 --kubeconfig none",
            "",
            "a number that is 0 or more",
        ),
        (
            "run --controllers node-lifecycle --node-monitor-grace-period=0 --kubeconfig none",
            "",
            "more than 0s",
        ),
        (
            "run --controllers node-lifecycle --terminated-pod-gc-threshold=9 --kubeconfig none",
            "",
            "garbage collector",
        ),
        ("run --controllers vpa --dry-run --eviction-webhook --kubeconfig none", "", "serves no webhook"),
        (
            "run --controllers scheduler --leader-elect-renew-deadline=15s --kubeconfig none",
            "",
            "must be shorter",
        ),
        ("run --controllers scheduler --scheduler-name a/b --kubeconfig none", "", "lower-case letters"),
        ("run --controllers scheduler --namespaces a,,b --kubeconfig none", "", "lower-case letters"),
        ("run --eviction-webhook=off --kubeconfig none", "", "nothing to run"),
        ("watch --ledger-max-size 1k --kubeconfig none", "", "at least 128Ki"),
        ("why --ledger nowhere.db", "", "cannot read the ledger nowhere.db: No such file"),
        ("why --ledger README.md", "", "it is not a holdfast ledger"),
        ("why web -f -", "", "expected kind/name"),
        ("why deploymnet/web -f -", "", "did you mean \"deployment\"?"),
        ("why deploy/wbe -f examples/drain.yaml", "", "there is no deployment/wbe"),
        ("why sts/web -f examples/drain.yaml", "", "there is no statefulset/web"),
        ("why pod/web -n a/b -f -", "", "expected the name of a namespace"),
        ("watch --cloud-provider=aws --expander=random --kubeconfig none", "", "unexpected argument"),
        ("run --controllers autoscaler --nodes=3:1:a --nodes=1:3:b --kubeconfig none", "", "MIN:MAX:NAME"),
        ("run --controllers vpa --webhook-url http://a --kubeconfig none", "", "expected an https URL"),
        ("run --controllers scheduler --webhook-service a --kubeconfig none", "", "for the vpa loop"),
        ("run --controllers vpa --answer-queries -n a --kubeconfig none", "", "give --ledger too"),
        (
            "run --controllers scheduler --ledger x.db --leader-elect=false --kubeconfig none",
            "",
            "cannot use the kubeconfig",
        ),
    ] {
        let Outcome { code, out, err } = holdfast(arguments, input);
        assert!(code == 2 && out.is_empty() && err.contains(message), "{arguments}: {code} {err}");
    }
}

#[test]
fn a_dropped_setting_is_accepted_and_called_dead() {
    let outcome = holdfast("simulate examples/preemption.yaml --set pod-eviction-timeout=5m", "");
    assert!(
        outcome.code == 0
            && outcome.out.contains("pod-eviction-timeout has no effect: Kubernetes dropped it")
    );
}

#[test]
fn text_from_the_input_cannot_drive_the_terminal() {
    let sly = pod("web", "1").with("spec.containers.0.resources.requests", json!({"\u{1b}[2J\u{202e}": "1"}));
    let result = holdfast("simulate -", &json!([node("n1", "1"), sly]).to_string());
    let refusal =
        holdfast("simulate -", &node("n1", "1").with("metadata.labels.\u{1b}[2J", json!([])).to_string());
    let json = holdfast("simulate - -o json", &json!([node("n1", "1"), sly]).to_string()).out;
    assert!(json.contains("\\u001b[2J\\u202e") && serde_json::from_str::<Value>(&json).is_ok(), "{json}");
    for text in [result.out, refusal.err] {
        assert!(text.contains("\\u{1b}[2J") && !text.contains(['\u{1b}', '\u{202e}']), "{text}");
    }
}

#[test]
fn why_explains_incident_b_with_either_toleration() {
    for (example, sum) in [("silent-node", "5m40s"), ("silent-node-30s", "1m10s")] {
        let Outcome { code, out, err } =
            holdfast(&format!("why deployment/web -f examples/{example}.yaml"), "");
        assert!(
            code == 0 && err.is_empty() && out.contains(&format!("evicted {sum} after the last heartbeat")),
            "{out}{err}"
        );
        insta::assert_snapshot!(example, out);
    }
}

#[test]
fn the_ledger_of_a_simulation_answers_as_the_simulation_did() {
    let folder = tempfile::TempDir::new().unwrap();
    let ledger = format!("--ledger {}", folder.path().join("ledger").display());
    let json = |arguments: &str| {
        serde_json::from_str::<Value>(&holdfast(&format!("{arguments} -o json {ledger}"), "").out).unwrap()
    };
    let report = json("simulate examples/silent-node-30s.yaml --for 10m");
    let pod = format!("pod/{}", report["disruptions"][0]["name"].as_str().unwrap());
    for question in ["", &pod, "deploy/web -n default", "node/workers-1", "--since 8m"] {
        let answer = json(format!("why {question}").trim_end());
        assert_eq!(
            (&answer["schema"], &answer["disruptions"]),
            (&json!(1), &report["disruptions"]),
            "{question}"
        );
    }
    for question in ["--since 7m", "deploy/web -n other", "node/workers-2", "pod/typo"] {
        assert_eq!(json(&format!("why {question}"))["disruptions"], json!([]), "{question}");
    }
    assert_eq!(json("why node/workers-2")["alive"][1]["terms"][0]["seconds"], 40);
    assert!(holdfast(&format!("why {ledger}"), "").out.contains("By cause\n  taint: 1\n"));
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn the_text_sums_up_the_resizes_of_each_workload() {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let autoscaler = object("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "web")
        .with("spec", json!({"targetRef": target, "updatePolicy": {"updateMode": "InPlace"}}));
    let scenario = object("holdfast.dev/v1alpha1", "Scenario", "test")
        .with("spec.steps.0", json!({"at": "0s", "usage": "deploy/web", "cpu": 1, "memory": "1Gi"}));
    let input = json!([node("n1", "8"), deployment(2, &pod("web", "100m")), autoscaler, scenario]);
    let out = holdfast("simulate - --for 3h", &input.to_string()).out;
    assert!(out.contains("Resized\n  Deployment/web: 2 in place and 0 at a pod's start, "), "{out}");
}

#[test]
fn each_oom_kill_is_in_the_report_and_in_the_ledger() {
    let folder = tempfile::TempDir::new().unwrap();
    let ledger = format!("--ledger {}", folder.path().join("ledger").display());
    let scenario = object("holdfast.dev/v1alpha1", "Scenario", "test")
        .with("spec.steps.0", json!({"at": "10s", "usage": "pod/app", "memory": "2Gi"}));
    let input = json!([node("n1", "1"), pod("app", "1").uses("memory", "1Gi").on("n1"), scenario]);
    let out = holdfast(&format!("simulate - --for 1m {ledger}"), &input.to_string()).out;
    assert!(out.starts_with("WARNING: no pod died, 3 OOM kills,"), "{out}");
    assert!(out.contains("3 kills from 10s to 50s, by kernel (oom)"), "{out}");
    let answer = holdfast(&format!("why {ledger}"), "").out;
    assert!(answer.contains("By cause\n  oom: 3\n"), "{answer}");
}

#[test]
fn why_reads_a_dump_as_it_is_and_plays_what_is_yet_to_be_placed() {
    let tainted =
        node("n1", "1").with("spec.taints.0", no_execute("x").with("timeAdded", "2026-01-01T00:00:00Z"));
    let detail = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "\u{1b}[2Jno GPU"});
    let input = json!([
        tainted,
        node("n2", "1"),
        pod("doomed", "1").on("n1").tolerating("x", Some(90)).stored(),
        pod("judged", "1").with("status.conditions.0", detail).stored(),
        pod("evicted", "1").on("n1").with("status", json!({"phase": "Failed", "reason": "Evicted"})).stored(),
        deployment(1, &pod("huge", "9")),
        limit(json!({"paused": true})),
    ]);
    for (target, expected) in [
        ("pod/doomed", "it will be evicted in 1m30s: its node n1 was tainted x:NoExecute"),
        ("pod/doomed", "But the DisruptionLimit is paused"),
        ("pod/judged", "\\u{1b}[2Jno GPU"),
        ("pod/evicted", "cause: node-pressure (observed), by kubelet"),
        ("deploy/huge", "1 Insufficient cpu"),
    ] {
        let Outcome { out, err, .. } = holdfast(&format!("why {target} -f -"), &input.to_string());
        assert!(out.contains(expected) && !out.contains('\u{1b}'), "{target}: {out}{err}");
    }
}

#[test]
fn why_predicts_a_brake_only_if_it_has_the_nodes() {
    let says_held = |input: Value| {
        holdfast("why pod/app -f -", &input.to_string()).out.contains("be held, because no node is Ready")
    };
    let app = pod("app", "1").on("n1");
    assert_eq!((says_held(json!([app, node("n1", "1")])), says_held(json!([app]))), (true, false));
}

#[test]
fn the_manual_has_every_setting() {
    let manual = include_str!("../docs/settings.md");
    settings::all()
        .for_each(|setting| assert!(manual.contains(&format!("`{}`", setting.name)), "{}", setting.name));
}
