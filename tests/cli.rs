//! The command line, as outside scripts use it.

#![cfg(test)]

use std::io::Write;
use std::process::{Command, Stdio};

use holdfast_model::settings::SETTINGS;
use holdfast_testkit::objects::*;
use serde_json::{Value, json};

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
fn every_example_meets_its_expectations_in_many_orders() {
    for example in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap() {
        let outcome =
            holdfast(&format!("simulate examples/{} --runs=50", example.unwrap().file_name().display()), "");
        assert!(
            outcome.code == 0 && outcome.out.contains("the worst of 50 runs, of which 0 failed"),
            "{}{}",
            outcome.out,
            outcome.err
        );
    }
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
    assert_eq!(
        holdfast(&format!("simulate - -o json --for 42s --seed {}", report["seed"]), &input).out,
        worst.out
    );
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
        ("run --controllers scheduler,vpa --kubeconfig none", "", "no vpa loop"),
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
    for text in [result.out, refusal.err] {
        assert!(text.contains("\\u{1b}[2J") && !text.contains(['\u{1b}', '\u{202e}']), "{text}");
    }
}

#[test]
fn the_manual_has_every_setting() {
    let manual = include_str!("../docs/settings.md");
    SETTINGS
        .iter()
        .for_each(|setting| assert!(manual.contains(&format!("`{}`", setting.name)), "{}", setting.name));
}
