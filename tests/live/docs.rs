//! Runs each command that the README and the manual show, in order, on a real API server.

use std::path::{Path, PathBuf};
use std::process::Command;

use holdfast_model::{Kind, well_known};
use holdfast_testkit::objects::*;
use holdfast_testkit::{ControlPlane, Kubelet, Process, wait_until};
use serde_json::json;

use crate::{HOLDFAST, once_up, ready_node};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// The others count on the chart that the first installs. Its last command, which removes that, is run last of all.
const FIRST: &str = "docs/install.md";

fn pages() -> Vec<PathBuf> {
    let manual = std::fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut pages: Vec<PathBuf> =
        manual.filter(|page| page.extension().is_some_and(|own| own == "md")).collect();
    pages.sort_by_key(|page| (!page.ends_with(FIRST), page.clone()));
    pages.insert(1, Path::new(ROOT).join("README.md"));
    pages
}

fn commands_in(page: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap().replace("\\\n", "");
    let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    blocks.flat_map(str::lines).map(|line| line.split(" # ").next().unwrap().trim().to_owned()).collect()
}

/// What the pages take the reader's cluster to have.
fn furnish(plane: &ControlPlane) {
    let api = &plane.api;
    plane.install(HOLDFAST, "crds --vpa", &[Kind::VerticalPodAutoscaler]);
    let taint = json!({"key": well_known::SLOW_STARTS_TAINT, "effect": "NoSchedule"});
    api.create_all(&[
        ready_node("n1").with("spec.taints.0", taint),
        ready_node("n2"),
        ready_node("workers-5"),
    ]);
    api.create(&deployment(2, &pod("web", "1")));
    let in_system = |object: serde_json::Value| api.create(&object.with("metadata.namespace", "kube-system"));
    for name in ["cluster-autoscaler", "vpa-updater", "vpa-recommender", "vpa-admission-controller"] {
        in_system(deployment(0, &pod(name, "1")));
    }
    in_system(object("v1", "ConfigMap", "cluster-autoscaler-status"));
    plane.apply(&object(
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration",
        "vpa-webhook-config",
    ));
    std::fs::create_dir_all(plane.path(".local/bin")).unwrap();
    for folder in ["examples", "deploy"] {
        std::os::unix::fs::symlink(Path::new(ROOT).join(folder), plane.path(folder)).unwrap();
    }
}

fn shell(plane: &ControlPlane, script: &str) -> Command {
    let tools =
        ["HOLDFAST_TEST_BIN", "HOLDFAST_TEST_HELM"].map(|name| std::env::var(name).unwrap()).join(":");
    let (own, home) = (Path::new(HOLDFAST).parent().unwrap().display(), plane.path(""));
    let mut shell = Command::new("/bin/bash");
    shell.args(["-o", "pipefail", "-c", script]).current_dir(&home).env_clear();
    shell.env("PATH", format!("{own}:{tools}:{}:/usr/bin:/bin", home.join(".local/bin").display()));
    shell.env("HOME", &home).env("KUBECONFIG", plane.path("kubeconfig")).env("IMAGE", "holdfast");
    shell
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn every_command_in_the_docs_runs() {
    let plane = ControlPlane::start();
    furnish(&plane);
    let (kubelet, stock) = (
        Kubelet::start(&plane.api),
        (plane.stock_controllers("deployment,replicaset"), plane.stock_scheduler()),
    );
    wait_until("the pods run", || kubelet.started().len() == 2);
    drop(stock);

    let mut commands: Vec<String> = pages().iter().flat_map(|page| commands_in(page)).collect();
    commands.sort_by_key(|command| command.starts_with("helm uninstall"));
    assert!(commands.len() > 50, "{commands:?}");
    let mut background = Vec::new();
    for (number, command) in commands.iter().enumerate() {
        println!("$ {command}");
        let words: Vec<&str> = command.split(' ').skip_while(|word| word.contains('=')).collect();
        let script = match words.as_slice() {
            // These build and test holdfast itself, as this very run does.
            ["cargo", ..] => continue,
            [script, ..] if script.starts_with("scripts/") => format!("test -x {ROOT}/{script}"),
            // The guard may run only in the guest, so only its flags are checked.
            ["holdfast", "node", ..] => format!("{command} --help"),
            ["holdfast", "watch" | "run", ..] => {
                let script = format!("exec {}", command.trim_end_matches('&'));
                background.push(once_up(Process::start(
                    shell(&plane, &script),
                    &plane.path(&format!("{number}.log")),
                )));
                continue;
            }
            _ => command.clone(),
        };
        let output = shell(&plane, &script).output().unwrap();
        // 1 is a verdict on the cluster.
        let is_verdict = words[0] == "holdfast" && output.status.code() == Some(1);
        assert!(output.status.success() || is_verdict, "{}", String::from_utf8_lossy(&output.stderr));
    }
    assert!(background.iter_mut().all(Process::is_running));
}
