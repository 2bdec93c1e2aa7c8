//! The node as a whole: its status, memory pressure, and images.

use std::time::Duration;

use holdfast_node::agent::{Call, Images, ResourceStats, RuntimeCall};
use holdfast_node::cri;
use holdfast_testkit::objects::Edit;
use serde_json::Value;

use crate::world::{Fate, World};
use crate::{condition, pod};

fn holds(world: &World, kind: &str) -> bool {
    condition(&world.node["status"], kind)["status"] == "True"
}

#[test]
fn pods_are_evicted_in_the_kubelets_order_and_only_as_many_as_it_takes() {
    let mut world = World::with([
        pod("critical", "stubborn").with("spec.priority", 2_000_000_000),
        pod("modest", "stubborn").uses("memory", "2Gi"),
        pod("important", "stubborn").with("spec.priority", 10),
        pod("small", "stubborn"),
        pod("large", "stubborn"),
    ]);
    world.run_for(5);
    let usage = [("critical", 2000), ("modest", 1000), ("important", 900), ("small", 90), ("large", 100)];
    world.machine.usage.extend(usage.map(|(pod, mebibytes)| (pod.into(), mebibytes << 20)));
    world.run_for(3);
    // The next agent must finish what this one has begun.
    world.restart();
    world.run_for(60);
    let evicted: Vec<&String> =
        world.pods.keys().filter(|pod| world.status(pod)["phase"] != "Running").collect();
    assert_eq!(evicted, ["large"]);
    assert_eq!(world.status("large")["reason"], "Evicted");
    assert_eq!(condition(world.status("large"), "DisruptionTarget")["reason"], "TerminationByKubelet");

    world.machine.usage.insert("critical".into(), 2200 << 20);
    world.run_for(60);
    assert_eq!(
        world.story()[world.story().len() - 4..],
        ["signal small/main", "exit small/main 137", "signal important/main", "exit important/main 137"]
    );
    assert!(holds(&world, "MemoryPressure"));
    world.run_for(300);
    assert!(!holds(&world, "MemoryPressure"));
}

#[test]
fn the_node_bears_with_its_runtime_for_30_seconds_and_stays_deleted() {
    let mut world = World::with([]);
    world.run_for(1);
    assert!(holds(&world, "Ready"));
    for fate in [Fate::Refused, Fate::Late(Duration::from_secs(60))] {
        world.fate =
            Box::new(
                move |call| {
                    if matches!(call, Call::Runtime(RuntimeCall::Health)) { fate } else { Fate::Prompt }
                },
            );
        world.run_for(24);
        assert!(holds(&world, "Ready"));
        world.run_for(10);
        assert!(!holds(&world, "Ready"));
        world.fate = Box::new(|_| Fate::Prompt);
        world.run_for(40);
        assert!(holds(&world, "Ready"));
    }
    world.node = Value::Null;
    world.tell_of_node();
    world.run_for(600);
    assert!(world.node.is_null());
}

#[test]
fn only_idle_images_go_and_only_from_a_full_disk() {
    let image =
        |id: &str| cri::Image { id: id.to_owned(), size: 5, pinned: id == "pinned", ..cri::Image::default() };
    let (all, in_use) =
        (["used", "pinned", "a", "b", "c"].map(image).into(), ["used".to_owned()].into_iter().collect());
    let mut world = World::with([]);
    world.machine.images = Images { all, in_use, disk: ResourceStats { capacity: 100, available: 16 } };
    world.run_for(310);
    assert_eq!(world.node["status"]["images"].as_array().unwrap().len(), 5);
    world.machine.images.disk.available = 12;
    world.run_for(60);
    assert_eq!(
        world.machine.images.all.iter().map(|image| &image.id).collect::<Vec<_>>(),
        ["used", "pinned", "c"]
    );
}
