//! Which pods and which sizes the node takes, and the cgroups that they get.

use holdfast_node::agent::{ApiCall, Call, Limits};
use holdfast_testkit::objects::Edit;
use serde_json::{Value, json};

use crate::world::{Fate, World};
use crate::{condition, container, pod};

#[test]
fn a_pod_that_asks_for_what_is_not_implemented_never_runs() {
    let mounting = pod("web", "serve")
        .with("spec.containers.0.volumeMounts.0", json!({"name": "data", "mountPath": "/data"}));
    let base = mounting.with("spec.volumes.0", json!({"name": "data", "emptyDir": {}}));
    for (path, value, named) in [
        ("volumes.0", json!({"name": "data", "csi": {"driver": "a"}}), "volumes[data].csi"),
        (
            "volumes.0",
            json!({"name": "data", "persistentVolumeClaim": {"claimName": "a"}}),
            "persistentVolumeClaim",
        ),
        (
            "volumes.0",
            json!({"name": "data", "projected": {"sources": [{"podCertificate": {}}]}}),
            "projected.podCertificate",
        ),
        ("volumes.0.emptyDir.medium", json!("HugePages"), "medium: HugePages"),
        (
            "containers.0.resources.requests",
            json!({"example.com/gpu": "1"}),
            "example.com/gpu (device plugins)",
        ),
        ("resourceClaims", json!([{"name": "a"}]), "resourceClaims"),
        ("hostUsers", json!(false), "hostUsers: false"),
        ("os.name", json!("windows"), "os.name: windows"),
        ("securityContext.seLinuxOptions.level", json!("s0"), "seLinuxOptions.level"),
        ("securityContext.supplementalGroupsPolicy", json!("Strict"), "Strict"),
        (
            "securityContext.sysctls",
            json!([{"name": "kernel.msgmax", "value": "1"}]),
            "unsafe sysctl kernel.msgmax",
        ),
        (
            "containers.0.securityContext.procMount",
            json!("Unmasked"),
            "containers[main].securityContext.procMount",
        ),
        ("containers.0.securityContext.inventedLater", json!(true), "securityContext.inventedLater"),
        ("containers.0.volumeMounts.0.recursiveReadOnly", json!("Enabled"), "recursiveReadOnly: Enabled"),
        ("containers.0.lifecycle.stopSignal", json!("SIGHUP"), "lifecycle.stopSignal"),
        ("containers.0.restartPolicy", json!("Never"), "containers[main].restartPolicy"),
        ("containers.0.securityContext.capabilities.ambient", json!(["A"]), "capabilities.ambient"),
        ("containers.0.livenessProbe.httpGet", json!({"port": 1, "later": 1}), "livenessProbe.later"),
        ("containers.0.readinessProbe.later", json!(1), "readinessProbe.later"),
        ("volumes.0.emptyDir.later", json!(1), "volumes[data].emptyDir.later"),
        ("volumes.0", json!({"name": "data", "secret": {"items": [{"user": 1}]}}), "secret.user"),
        ("containers.0.stdin", json!("yes"), "a spec that it cannot read"),
    ] {
        // The second has been admitted by a kubelet.
        let asking = base.clone().with(&format!("spec.{path}"), value);
        for pod in [asking.clone(), asking.with("status.startTime", "2020-01-01T00:00:00Z")] {
            let mut world = World::with([pod]);
            world.run_for(5);
            let status = world.status("web");
            assert_eq!([&status["phase"], &status["reason"]], ["Failed", "Unsupported"], "{path}");
            assert!(
                status["message"].as_str().unwrap().contains(named) && world.story().is_empty(),
                "{status}"
            );
        }
    }
}

#[test]
fn a_pod_that_runs_is_not_judged_again_until_it_needs_a_new_sandbox() {
    let volumes =
        json!([{"name": "data", "csi": {"driver": "a"}}, {"name": "none", "projected": {"sources": null}}]);
    let mut world = World::with([pod("web", "serve").with("spec.volumes", volumes)]);
    world.run_for(5);
    let debugger =
        container("debug", "serve").with("volumeMounts.0", json!({"name": "data", "mountPath": "/a"}));
    world.edit("web", |pod| pod.with("spec.ephemeralContainers.0", debugger).with("spec.defaultedLater", 1));
    world.restart();
    world.run_for(60);
    assert_eq!((world.story(), &world.container("web")["ready"]), (vec!["start web/main"], &json!(true)));
    world.machine.reboot(world.now);
    world.run_for(10);
    assert_eq!(
        world.status("web")["message"],
        "Pod was rejected: holdfast's node agent does not implement defaultedLater"
    );
    assert_eq!((world.times("start").len(), &world.container("web")["ready"]), (1, &json!(false)));
}

#[test]
fn a_container_does_not_start_without_its_target_or_with_variables_that_explode() {
    let doubling =
        |level: u32| json!({"name": format!("V{}", level + 1), "value": format!("$(V{level})$(V{level})")});
    let web = pod("web", "serve")
        .with("spec.containers.0.env", (0..64).map(doubling).collect::<Value>())
        .with("spec.ephemeralContainers.0", container("debug", "serve").with("targetContainerName", "main"));
    let mut world = World::with([web]);
    world.run_for(5);
    let messages = ["containerStatuses", "ephemeralContainerStatuses"]
        .map(|list| &world.status("web")[list][0]["state"]["waiting"]["message"]);
    assert_eq!(
        messages,
        ["its variables and arguments expand to more than 16 MiB", "unable to find target container main"]
    );
}

#[test]
fn a_size_that_does_not_fit_is_not_granted_whichever_write_was_the_last() {
    for writes in 0..3 {
        let mut world = World::with([pod("web", "serve").uses("cpu", "1")]);
        world.run_for(5);
        let mut left = writes;
        world.fate = Box::new(move |call| match call {
            Call::Api(ApiCall::SetPodStatus(..)) if left == 0 => Fate::Hung,
            Call::Api(ApiCall::SetPodStatus(..)) => {
                left -= 1;
                Fate::Prompt
            }
            _ => Fate::Prompt,
        });
        world.edit("web", |pod| pod.uses("cpu", "5"));
        world.run_for(5);
        world.fate = Box::new(|_| Fate::Prompt);
        world.restart();
        world.run_for(5);
        assert_eq!(world.story(), ["start web/main"]);
    }
}

#[test]
fn a_pod_waits_for_room_that_is_being_freed_and_is_rejected_if_there_is_none() {
    let sized = |name, cpu| pod(name, "stubborn").uses("cpu", cpu);
    let mut world = World::with([sized("old", "3")]);
    world.run_for(10);
    world.delete("old", 0);
    world.put(sized("new", "3"));
    world.run_for(60);
    world.put(sized("extra", "2"));
    world.run_for(10);
    assert_eq!(world.story(), ["start old/main", "signal old/main", "exit old/main 137", "start new/main"]);
    assert_eq!([&world.status("extra")["phase"], &world.status("extra")["reason"]], ["Failed", "OutOfcpu"]);
}

fn cgroup(world: &World, path: &str) -> (i64, Option<i64>, Option<i64>) {
    let limits: Limits = world.machine.cgroups[&format!("holdfast-pods.service/kubepods{path}")];
    (limits.weight(), limits.quota, limits.memory)
}

#[test]
fn cgroups_have_the_kubelets_hierarchy_and_values() {
    let limited = |name| pod(name, "serve").uses("cpu", "1").uses("memory", "1Mi");
    let mut world = World::with([
        limited("whole"),
        limited("part").with("spec.containers.1", container("free", "serve")),
        pod("tiny", "serve").uses("cpu", "1m"),
        pod("shared", "serve")
            .with("spec.resources", json!({"requests": {"cpu": "100m"}, "limits": {"cpu": "2"}})),
        pod("free", "serve"),
    ]);
    world.run_for(5);
    assert_eq!(cgroup(&world, ""), (157, None, Some(4 << 30)));
    assert_eq!(cgroup(&world, "/podwhole"), (39, Some(100_000), Some(1 << 20)));
    assert_eq!(cgroup(&world, "/burstable"), (43, None, None));
    assert_eq!(cgroup(&world, "/burstable/podpart"), (39, None, None));
    assert_eq!(cgroup(&world, "/burstable/podtiny"), (1, Some(1000), None));
    assert_eq!(cgroup(&world, "/burstable/podshared"), (4, Some(200_000), None));
    assert_eq!([cgroup(&world, "/besteffort"), cgroup(&world, "/besteffort/podfree")], [(1, None, None); 2]);
}

fn applied(world: &World, resource: &str) -> Value {
    world.container("web")["resources"]["limits"][resource].clone()
}

#[test]
fn a_resize_is_refused_deferred_or_applied_in_place_also_across_a_restart() {
    let mut world =
        World::with([pod("web", "serve").uses("cpu", "1"), pod("other", "serve").uses("cpu", "2")]);
    world.run_for(5);
    for (cpu, reason) in [("5", "Infeasible"), ("3", "Deferred")] {
        world.edit("web", |pod| pod.uses("cpu", cpu));
        world.run_for(5);
        world.restart();
        world.run_for(5);
        assert_eq!(condition(world.status("web"), "PodResizePending")["reason"], reason);
        assert_eq!(
            (applied(&world, "cpu"), cgroup(&world, "/burstable/podweb").1),
            (json!("1"), Some(100_000))
        );
    }
    world.delete("other", 1);
    world.run_for(5);
    assert_eq!((applied(&world, "cpu"), cgroup(&world, "/burstable/podweb").1), (json!("3"), Some(300_000)));
    assert!(!world.status("web").to_string().contains("PodResize"));
    assert_eq!(["start web", "update web"].map(|what| world.times(what).len()), [1, 1]);
}

#[test]
fn a_memory_limit_is_not_lowered_below_use_and_a_restart_comes_only_if_asked_for() {
    let policy = json!([{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]);
    let mut world = World::with([pod("web", "serve")
        .uses("memory", "2Mi")
        .uses("cpu", "1")
        .with("spec.containers.0.resizePolicy", policy)]);
    world.machine.usage.insert("web".into(), 1 << 20);
    world.run_for(5);
    world.edit("web", |pod| pod.uses("memory", "1Mi"));
    world.run_for(30);
    assert_eq!(condition(world.status("web"), "PodResizeInProgress")["reason"], "Error");
    assert_eq!((applied(&world, "memory"), cgroup(&world, "/podweb").2), (json!("2Mi"), Some(2 << 20)));
    world.machine.usage.clear();
    world.run_for(15);
    assert_eq!((applied(&world, "memory"), cgroup(&world, "/podweb").2), (json!("1Mi"), Some(1 << 20)));
    world.edit("web", |pod| pod.uses("cpu", "2"));
    world.run_for(5);
    assert_eq!(
        world.story(),
        ["start web/main", "update web/main", "signal web/main", "exit web/main 0", "start web/main"]
    );
    assert_eq!(applied(&world, "cpu"), "2");
}
