//! Calls that fail, hang and land late, and an agent that is killed.

use std::time::Duration;

use holdfast_model::{Random, random_stream};
use holdfast_node::agent::{ApiCall, Call, Cgroup, HostCall, RuntimeCall};
use holdfast_testkit::objects::Edit;
use holdfast_testkit::random::seeds;
use rand::RngExt;
use serde_json::{Value, json};

use crate::world::{Fate, START, World};
use crate::{condition, container, exec, hook, pod};

#[test]
fn what_hangs_for_one_pod_holds_up_no_other() {
    let mut world = World::with([pod("leaving", "serve")]);
    world.run_for(5);
    world.fate = Box::new(|call| match call {
        Call::Host(HostCall::EnsureCgroup(Cgroup::Pod(_, pod), _)) if pod == "a" => Fate::Hung,
        Call::Host(HostCall::EnsureCgroup(Cgroup::Class(_), _) | HostCall::RemoveCgroup(_)) => Fate::Hung,
        Call::Runtime(RuntimeCall::RunSandbox(request)) if request.config.metadata.uid == "b" => Fate::Hung,
        Call::Runtime(RuntimeCall::Inspect(pod)) if pod == "c" => Fate::Hung,
        _ => Fate::Prompt,
    });
    ["a", "b", "c", "d"].into_iter().for_each(|name| world.put(pod(name, "serve").uses("cpu", "1")));
    world.delete("leaving", 30);
    world.run_for(3);
    assert_eq!(
        world.story(),
        ["start leaving/main", "signal leaving/main", "start d/main", "exit leaving/main 0"]
    );
    assert!(!world.pods.contains_key("leaving"));
    world.fate = Box::new(|_| Fate::Prompt);
    world.run_for(300);
    assert!(world.pods.keys().all(|pod| world.status(pod)["phase"] == "Running"));
}

#[test]
fn a_probe_that_cannot_be_run_kills_nothing_and_a_container_restarts_without_the_api() {
    let env = json!([{"name": "A", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "key"}}}]);
    let mut world = World::with([
        pod("probed", "serve").with("spec.containers.0.livenessProbe", exec("alive")),
        pod("crashing", "exit 1 700").with("spec.containers.0.env", env),
    ]);
    world.config_maps.insert("settings", "kept");
    world.run_for(5);
    world.fate = Box::new(|call| {
        if matches!(call, Call::Api(_) | Call::Runtime(RuntimeCall::Exec(_))) {
            Fate::Hung
        } else {
            Fate::Prompt
        }
    });
    world.run_for(1000);
    assert_eq!((world.times("signal").len(), world.times("start crashing").len()), (0, 2));
    assert_eq!(world.machine.containers.last().unwrap().config.env[0].value, "kept");
}

#[test]
fn a_start_that_fails_shows_what_became_of_the_container() {
    let first = json!([container("init", "exit 0 1")]);
    let job = pod("job", "exit 1 0").with("spec.restartPolicy", "Never").with("spec.initContainers", first);
    let mut world = World::with([job.with("spec.containers.1", container("other", "serve"))]);
    world.fate = Box::new(|call| {
        if matches!(call, Call::Runtime(RuntimeCall::Start { .. })) { Fate::Garbled } else { Fate::Prompt }
    });
    world.run_for(30);
    let status = world.status("job");
    assert!(!status.to_string().contains("waiting") && status["phase"] == "Running", "{status}");
}

#[test]
fn what_has_happened_unreported_is_not_held_against_a_pod() {
    let mut world = World::with([
        pod("web", "serve").with("spec.containers.0.lifecycle.postStart", hook("once")),
        pod("job", "exit 0 5").with("spec.restartPolicy", "Never").with("spec.activeDeadlineSeconds", 20),
    ]);
    world.fate = Box::new(|call| match call {
        Call::Api(ApiCall::SetPodStatus(pod, _)) if pod.uid == "web".into() => Fate::Hung,
        _ => Fate::Prompt,
    });
    world.run_for(3);
    world.fate = Box::new(|_| Fate::Hung);
    world.restart();
    world.run_for(60);
    world.machine.failing.insert("once");
    world.fate = Box::new(|_| Fate::Prompt);
    world.restart();
    world.run_for(10);
    assert_eq!((world.times("exec").len(), world.times("signal").len()), (2, 0));
    assert_eq!([&world.status("web")["phase"], &world.status("job")["phase"]], ["Running", "Succeeded"]);
}

#[test]
fn remains_that_cannot_be_removed_keep_no_orphan_running() {
    let names: Vec<String> = (0..20).map(|number| format!("pod-{number}")).collect();
    let mut world = World::with(names.iter().map(|name| pod(name, "serve")));
    world.run_for(5);
    world.fate = Box::new(|call| {
        if matches!(call, Call::Runtime(RuntimeCall::StopSandbox(_))) { Fate::Refused } else { Fate::Prompt }
    });
    names.iter().for_each(|name| world.delete(name, 0));
    world.restart();
    world.run_for(30);
    assert_eq!(world.times("exit").len(), 20);
    world.fate = Box::new(|_| Fate::Prompt);
    world.run_for(30);
    world.assert_nothing_is_left();
}

fn random_fate(random: &mut Random, share: f64) -> Fate {
    let wait = Duration::from_millis(1 << random.random_range(5..20));
    let faults = [Fate::Refused, Fate::Garbled, Fate::Hung, Fate::Late(wait), Fate::Slow(wait)];
    if random.random_bool(share) { faults[random.random_range(0..faults.len())] } else { Fate::Prompt }
}

/// Each has an init container and a sidecar. The name says how it should end up.
fn random_pod(random: &mut Random, number: usize) -> Value {
    let (outcome, policy, command) = [
        ("Running", "Always", "serve"),
        ("Running", "Always", "stubborn"),
        ("Succeeded", "Never", "exit 0 20"),
        ("Succeeded", "OnFailure", "exit 0 20"),
        ("Failed", "Never", "exit 1 20"),
        ("Looping", "Always", "exit 1 20"),
    ][random.random_range(0..6)];
    let first =
        json!([container("init", "exit 0 3"), container("sidecar", "serve").with("restartPolicy", "Always")]);
    pod(&format!("{outcome}-{number}"), command)
        .uses("cpu", "100m")
        .with("spec.restartPolicy", policy)
        .with("spec.initContainers", first)
        .with("spec.containers.0.livenessProbe", exec("alive"))
        .with("spec.volumes.0", json!({"name": "data", "emptyDir": {}}))
        .with("spec.containers.0.volumeMounts.0", json!({"name": "data", "mountPath": "/data"}))
}

#[test]
fn under_any_faults_nothing_runs_twice_or_dies_without_need_and_all_settles() {
    seeds(40).for_each(play);
}

fn play(seed: u64) {
    let (mut random, mut fates) = (random_stream(seed, "steps"), random_stream(seed, "fates"));
    let (mut world, mut deletions, share) = (World::with([]), Vec::new(), random.random_range(0.02..0.4));
    world.fate = Box::new(move |_| random_fate(&mut fates, share));
    for number in 0..40 {
        let names: Vec<String> =
            world.pods.keys().filter(|pod| deletions.iter().all(|(name, _)| name != *pod)).cloned().collect();
        match (random.random_range(0..8), names.get(random.random_range(0..names.len().max(1)))) {
            (0, _) => world.restart(),
            (1, Some(name)) => {
                let is_forced = random.random_bool(0.3);
                world.delete(name, if is_forced { 0 } else { 30 });
                deletions.push((name.clone(), (!is_forced).then_some(world.now.since(START).as_secs())));
            }
            (2 | 3, Some(name)) => {
                world.edit(name, |pod| pod.uses("cpu", &format!("{}m", random.random_range(10..100))))
            }
            (4 | 5, _) => world.put(random_pod(&mut random, number)),
            _ => {}
        }
        world.run_for(random.random_range(0..30));
    }
    world.fate = Box::new(|_| Fate::Prompt);
    world.run_for(900);

    for (name, deleted) in &deletions {
        assert!(!world.pods.contains_key(name), "seed {seed}: {name} is still there");
        let killed = world.times(&format!("exit {name}/main 137"));
        assert!(
            killed.iter().all(|at| deleted.is_none_or(|deleted| *at >= deleted + 30)),
            "seed {seed}: {name} was killed early"
        );
    }
    for (name, pod) in &world.pods {
        let (times, status) = (
            |what: &str, container: &str| world.times(&format!("{what} {name}/{container}")),
            &pod["status"],
        );
        let context = format!(
            "seed {seed}: {name} {status} {:?}",
            world
                .story()
                .iter()
                .filter(|line| line.contains(name) && !line.starts_with("exec"))
                .collect::<Vec<_>>()
        );
        let (outcome, starts) = (name.split('-').next().unwrap(), times("start", "main"));
        assert_eq!(status["phase"], outcome.replace("Looping", "Running"), "{context}");
        assert!(times("signal", "main").is_empty() && times("kill", "").is_empty(), "{context}");
        assert!(times("start", "init").len() == 1 && times("start", "sidecar").len() == 1, "{context}");
        assert!(
            times("exit", "init")[0] <= times("start", "sidecar")[0]
                && times("start", "sidecar")[0] <= starts[0],
            "{context}"
        );
        assert!(starts.len() == 1 || outcome == "Looping", "{context}");
        if outcome == "Running" {
            let cpu = pod["spec"]["containers"][0]["resources"]["limits"]["cpu"].as_str().unwrap();
            let main = world
                .machine
                .containers
                .iter()
                .find(|container| container.pod == name && container.config.metadata.name == "main")
                .unwrap();
            assert_eq!(
                format!("{}m", main.status.resources.linux.as_ref().unwrap().cpu_quota / 100),
                cpu,
                "{context}"
            );
            assert_eq!(condition(status, "Ready")["status"], "True", "{context}");
        }
    }
    world.pods.clone().keys().for_each(|name| world.delete(name, 30));
    world.run_for(100);
    world.assert_nothing_is_left();
}
