//! A pod's life when every call is answered.

use holdfast_node::agent::{File, VolumeKind};
use holdfast_testkit::objects::Edit;
use serde_json::json;

use crate::world::World;
use crate::{condition, container, exec, hook, pod};

#[test]
fn init_containers_sidecars_and_hooks_go_in_order_and_sidecars_stop_last() {
    let sidecar = |name| container(name, "serve").with("restartPolicy", "Always");
    let first =
        json!([sidecar("a").with("startupProbe", exec("up")), container("init", "exit 0 5"), sidecar("b")]);
    let hooks = json!({"postStart": hook("hello"), "preStop": hook("bye")});
    let web =
        pod("web", "serve").with("spec.initContainers", first).with("spec.containers.0.lifecycle", hooks);
    let mut world = World::with([web.with("spec.containers.1", container("second", "stubborn"))]);
    world.run_for(60);
    assert_eq!(condition(world.status("web"), "Ready")["status"], "True");
    assert_eq!(world.status("web")["podIPs"], json!([{"ip": "192.0.2.1"}, {"ip": "2001:db8::1"}]));
    world.delete("web", 20);
    world.run_for(60);
    let expected = "start web/a, exec web/a up, start web/init, exit web/init 0, start web/b, start web/main, exec web/main hello, \
        start web/second, signal web/second, exec web/main bye, signal web/main, exit web/main 0, \
        exit web/second 137, signal web/b, signal web/a";
    assert!(world.story().join(", ").starts_with(expected), "{:?}", world.story());
    assert_eq!([world.times("exit web/second"), world.times("signal web/b")], [[80], [80]]);
    world.assert_nothing_is_left();
}

#[test]
fn restarts_back_off_up_to_five_minutes_also_across_restarts_of_the_agent() {
    for restart_every in [1500, 50] {
        let mut world = World::with([pod("web", "exit 1 0")]);
        for _ in 0..1500 / restart_every {
            world.restart();
            world.run_for(restart_every);
        }
        let starts = world.times("start");
        assert_eq!(starts.len(), 10, "{starts:?}");
        for (pair, wait) in starts.windows(2).zip([0, 10, 20, 40, 80, 160, 300, 300, 300]) {
            assert!((wait..wait + 3).contains(&(pair[1] - pair[0])), "{starts:?}");
        }
        let status = world.container("web");
        assert_eq!(status["state"]["waiting"]["reason"], "CrashLoopBackOff");
        assert_eq!([&status["restartCount"], &status["lastState"]["terminated"]["exitCode"]], [9, 1]);
        assert_eq!(world.machine.containers.len(), 2, "old runs are collected");
    }
}

#[test]
fn a_long_run_ends_the_back_off() {
    let mut world = World::with([pod("web", "exit 1 600")]);
    world.run_for(2420);
    assert_eq!(world.times("start").len(), 5);
}

#[test]
fn a_shorter_grace_period_overtakes_a_longer_one_and_a_hook_spends_it() {
    let sleeper = pod("sleeper", "stubborn").with("spec.containers.0.lifecycle.preStop.sleep.seconds", 99);
    let mut world = World::with([pod("web", "stubborn"), sleeper]);
    world.run_for(10);
    world.delete("web", 600);
    world.delete("sleeper", 20);
    world.run_for(10);
    world.delete("web", 5);
    world.run_for(60);
    assert_eq!(
        ["exit web", "signal sleeper", "exit sleeper"].map(|what| world.times(what)),
        [[25], [30], [32]]
    );
    world.assert_nothing_is_left();
}

#[test]
fn probes_wait_for_startup_and_act_at_their_thresholds() {
    let probed = ["startup", "liveness", "readiness"].into_iter().fold(pod("web", "serve"), |pod, kind| {
        pod.with(&format!("spec.containers.0.{kind}Probe"), exec(kind))
    });
    let mut world = World::with([probed.with("spec.restartPolicy", "OnFailure")]);
    world.machine.failing.insert("startup");
    world.run_for(15);
    assert_eq!((world.times("exec web/main startup"), world.times("exec").len()), (vec![0, 10], 2));
    world.machine.failing.clear();
    world.run_for(10);
    assert_eq!([&world.container("web")["started"], &world.container("web")["ready"]], [true, true]);

    world.machine.failing.insert("readiness");
    world.run_for(20);
    assert_eq!(world.container("web")["ready"], true);
    world.run_for(10);
    assert_eq!(world.container("web")["ready"], false);

    // It takes the signal with exit code 0, and must come back all the same.
    world.machine.failing.insert("liveness");
    world.run_for(35);
    assert_eq!((world.times("signal"), world.times("start")), (vec![80], vec![0, 81]));
}

#[test]
fn a_missing_image_is_pulled_less_and_less_often_until_its_name_is_mended() {
    let mut world = World::with([pod("web", "serve").with("spec.containers.0.image", "missing:1")]);
    world.run_for(2);
    assert_eq!(world.container("web")["state"]["waiting"]["reason"], "ErrImagePull");
    world.run_for(98);
    assert_eq!(world.container("web")["state"]["waiting"]["reason"], "ImagePullBackOff");
    assert_eq!(world.times("pull"), [0, 10, 30, 70]);
    for image in ["web:1", "web:2"] {
        world.edit("web", |pod| pod.with("spec.containers.0.image", image));
        world.run_for(3);
        assert!(world.container("web")["image"] == image && world.container("web")["ready"] == true);
    }
}

#[test]
fn a_pod_waits_for_its_config_map_and_its_token_stays_fresh_without_it() {
    let token = json!({"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "key", "expirationSeconds": 600}}]}});
    let web = pod("web", "serve")
        .with("spec.volumes", json!([{"name": "settings", "configMap": {"name": "settings"}}, token]))
        .with(
            "spec.containers.0.volumeMounts",
            json!([{"name": "settings", "mountPath": "/a"}, {"name": "token", "mountPath": "/b"}]),
        );
    let content = |world: &World, volume: &str| {
        let VolumeKind::Files(files) = &world.machine.volumes["web"][volume] else { unreachable!() };
        let File { content, .. } = files["key"].clone();
        String::from_utf8(content).unwrap()
    };
    let mut world = World::with([web]);
    world.run_for(20);
    assert!(
        world.machine.sandboxes.is_empty()
            && world.events.iter().any(|event| event.message.ends_with(r#"configmap "settings" not found"#))
    );
    for value in ["old", "new"] {
        world.config_maps.insert("settings", value);
        world.run_for(70);
        assert_eq!([content(&world, "settings"), content(&world, "token")], [value, "0"]);
    }
    world.config_maps.clear();
    world.run_for(400);
    assert_eq!([content(&world, "settings"), content(&world, "token")], ["new", "8"]);
    assert_eq!(world.times("start").len(), 1);
}

#[test]
fn after_a_reboot_only_what_may_run_twice_does() {
    let with_init = |name, policy| {
        pod(name, "serve")
            .with("spec.initContainers.0", container("init", "exit 0 1"))
            .with("spec.restartPolicy", policy)
    };
    for (loses_containers, policy) in [(false, "Always"), (true, "Always"), (false, "OnFailure")] {
        let mut world = World::with([with_init("web", policy), with_init("job", "Never")]);
        world.run_for(20);
        world.machine.reboot(world.now);
        if loses_containers {
            (world.machine.sandboxes, world.machine.containers) = Default::default();
        }
        world.restart();
        world.run_for(20);
        assert_eq!(
            ["web/init", "web/main", "job/init", "job/main"]
                .map(|name| world.times(&format!("start {name}")).len()),
            [2, 2, 1, 1]
        );
        assert_eq!([&world.status("web")["phase"], &world.status("job")["phase"]], ["Running", "Failed"]);
        assert_eq!(world.container("web")["restartCount"], 1);
    }
}

#[test]
fn a_deadline_and_a_limit_on_storage_each_end_a_pod_with_their_reason() {
    let hoarder = pod("hoarder", "serve")
        .with("spec.volumes.0", json!({"name": "data", "emptyDir": {"sizeLimit": "1Mi"}}));
    let mut world = World::with([pod("job", "serve").with("spec.activeDeadlineSeconds", 50), hoarder]);
    world.machine.usage.insert("hoarder".into(), 1 << 20);
    world.run_for(70);
    assert_eq!(
        (world.times("signal"), &world.status("job")["reason"]),
        (vec![51], &json!("DeadlineExceeded"))
    );
    world.machine.usage.insert("hoarder".into(), 2 << 20);
    world.run_for(40);
    assert_eq!(
        world.status("hoarder")["message"],
        r#"Usage of EmptyDir volume "data" exceeds the limit "1Mi"."#
    );
    assert_eq!([&world.status("job")["phase"], &world.status("hoarder")["phase"]], ["Failed"; 2]);
}

#[test]
fn readiness_that_a_controller_has_taken_away_comes_back_and_nothing_else_is_written() {
    let mut world =
        World::with([pod("web", "serve").with("spec.containers.0.readinessProbe", exec("ready"))]);
    world.run_for(20);
    let writes = world.status_writes;
    world.restart();
    world.run_for(600);
    assert_eq!(world.status_writes, writes);
    world.edit("web", |pod| pod.with("status.conditions.2.status", "False"));
    assert_eq!(condition(world.status("web"), "Ready")["status"], "False");
    world.run_for(1);
    assert_eq!(
        (world.status_writes, &condition(world.status("web"), "Ready")["status"]),
        (writes + 1, &json!("True"))
    );
}
