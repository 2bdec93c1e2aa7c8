//! Room that a lowered limit frees goes to other pods only under `assume-cluster-can-grow`.

use super::harm::{guaranteed, limits};
use super::*;

/// Two replicas of 6Gi that use little, and more from hour 82 on. Each node has 8Gi.
fn lowered(cluster: impl IntoIterator<Item = Value>, autoscaler: Value) -> Play {
    Play::of(cluster.into_iter().chain([deployment(2, &guaranteed("1", "6Gi")), autoscaler]))
        .set("scan-interval", "5m")
        .set("recommender-interval", "5m")
        .usage("0s", "deployment/web", using("100m", "400Mi"))
        .usage("82h", "deployment/web", using("100m", "5Gi"))
}

fn small_nodes() -> [Value; 2] {
    ["n1", "n2"].map(|name| node(name, "4").with("status.allocatable.memory", "8Gi"))
}

fn memory_limits(report: &Report) -> Vec<Amount> {
    limits(report).into_iter().map(|[_, memory]| memory).filter(|memory| *memory > 0).collect()
}

#[test]
fn in_a_cluster_that_cannot_grow_no_pod_gets_the_room() {
    let play = lowered(small_nodes(), in_place());
    assert_eq!(memory_limits(&play.clone().until("78h").run()), [480; 2]);
    for large in [sized("large", "100m", "7Gi"), sized("large", "3500m", "100Mi")] {
        let play = play.clone().at("79h", "apply", deployment(2, &large));
        for play in [
            play.clone(),
            play.clone().at("79h", "restart", "all"),
            play.clone().at("79h", "fail", "api-server").at("79h40s", "recover", "api-server"),
            play.clone().at("78h59m50s", "apply", vpa("web", "web", "Off")),
            play.clone().at("78h59m50s", "delete", "vpa/web").at("78h59m55s", "restart", "all"),
        ] {
            let report = play.until("110h").run();
            assert_eq!((report.running().as_str(), report.pending().as_str()), ("web web", "large large"));
            assert_eq!((report.times(), memory_limits(&report)), (vec![], vec![6144; 2]));
        }
    }
}

#[test]
fn a_group_at_its_limit_lends_no_room() {
    let group = |max| node_group("w", 1, max, 2).with("spec.template.allocatable.memory", "8Gi");
    let capped = lowered([group(20)], in_place()).set("max-nodes-total", "3");
    for play in [lowered([group(3)], in_place()), capped] {
        let report =
            play.at("79h", "apply", deployment(3, &sized("large", "100m", "7Gi"))).until("83h").run();
        assert_eq!((report.running().as_str(), report.times()), ("large web web", vec![]));
    }
}

#[test]
fn no_room_is_kept_under_an_autoscaler_that_is_off() {
    let set = |memory| {
        workload("StatefulSet", &guaranteed("1", memory)).with("spec.updateStrategy.type", "OnDelete")
    };
    let play = Play::of([
        small_nodes()[0].clone(),
        set("2Gi"),
        vpa("web", "web", "Off").with("spec.targetRef.kind", "StatefulSet"),
    ])
    .at("1m", "apply", set("7Gi"))
    .at("3m", "restart", "all")
    .at("5m", "apply", sized("other", "100m", "5Gi"));
    assert_eq!(play.until("6m").run().running(), "other web");
}

#[test]
fn a_pod_that_fits_beside_the_templates_size_leaves_the_limit_lowered() {
    let play =
        lowered(small_nodes(), in_place()).at("79h", "apply", deployment(2, &sized("small", "100m", "1Gi")));
    let report = play.until("79h1m").run();
    assert_eq!((report.running().as_str(), memory_limits(&report)), ("small small web web", vec![480; 2]));
}

#[test]
fn no_victim_is_chosen_on_the_strength_of_freed_memory() {
    let low = |name| sized(name, "100m", "1Gi").priority(-5);
    let play = lowered(small_nodes(), in_place())
        .at("78h", "apply", [low("a").on("n1"), low("b").on("n2")])
        .at("79h", "apply", sized("large", "100m", "7Gi"));
    let report = play.until("83h").run();
    assert_eq!((report.running(), report.pending()), ("a b web web".into(), "large".into()));
    assert_eq!(report.times(), [0u64; 0]);
}

#[test]
fn a_guaranteed_neighbour_does_not_grow_into_freed_memory() {
    let other = sized("other", "100m", "1Gi").uses("cpu", "100m").uses("memory", "1Gi");
    let neighbours = [deployment(2, &other), vpa("other", "other", "InPlace")];
    let play = lowered(small_nodes().into_iter().chain(neighbours), in_place())
        .usage("0s", "deployment/other", using("10m", "800Mi"))
        .usage("78h", "deployment/other", using("10m", "5Gi"));
    let report = play.until("83h").run();
    assert_eq!(report.died_of("oom").matches("web").count(), 2);
    assert_eq!(memory_limits(&report).iter().filter(|memory| **memory >= 6144).count(), 2);
}

#[test]
fn limits_are_not_lowered_where_nothing_could_keep_it_free_or_add_a_node() {
    let of_ours = deployment(1, &sized("other", "100m", "100Mi").with("spec.schedulerName", "holdfast"));
    let beside_kube_scheduler = lowered(small_nodes().into_iter().chain([of_ours]), in_place());
    for play in [beside_kube_scheduler, lowered(small_nodes(), recreating())] {
        let report = play.clone().until("80h").run();
        assert_eq!((memory_limits(&report), held(&report, "web")), (vec![6144; 2], "GuaranteedLimit"));
        let assuming = play.set("assume-cluster-can-grow", "true").until("80h").run();
        assert!(memory_limits(&assuming).iter().all(|memory| *memory < 600), "{:?}", assuming.pods);
    }
}

#[test]
fn growth_past_the_template_is_not_kept_against_a_preemptor() {
    let cluster = [small_nodes()[0].clone(), deployment(1, &guaranteed("1", "1Gi")), in_place()];
    let play = Play::of(cluster).usage("0s", "deployment/web", using("2500m", "400Mi"));
    assert!(limits(&play.clone().until("9h").run())[0][0] > 2000);
    let play = play.at("9h", "restart", "all").at("10h", "apply", sized("high", "2", "100Mi").priority(100));
    let report = play.until("10h10m").run();
    assert_eq!((report.running().as_str(), report.times()), ("high web", vec![]));
}

#[test]
fn a_limit_whose_room_was_taken_before_a_restart_comes_back_when_there_is_room() {
    let squatter = |node| sized(&format!("on-{node}"), "100m", "7Gi").on(node);
    let play = lowered(small_nodes(), in_place())
        .at("78h", "apply", [squatter("n1"), squatter("n2")])
        .at("78h10m", "restart", "all")
        .at("79h", "delete", "pod/on-n1")
        .at("79h", "delete", "pod/on-n2");
    let report = play.until("80h").run();
    assert_eq!((memory_limits(&report), report.died_of("oom").as_str()), (vec![6144; 2], ""));
}

#[test]
fn a_raised_template_takes_no_room_that_is_kept_for_a_neighbour() {
    let set = |memory| {
        let template = sized("db", "100m", memory).uses("cpu", "100m").uses("memory", memory);
        workload("StatefulSet", &template).with("spec.updateStrategy.type", "OnDelete")
    };
    let db = [set("1Gi"), vpa("db", "db", "InPlaceOrRecreate").with("spec.targetRef.kind", "StatefulSet")];
    let play = lowered(small_nodes().into_iter().chain(db), in_place())
        .usage("0s", "statefulset/db", using("10m", "400Mi"))
        .at("79h", "apply", set("7Gi"));
    let report = play.until("83h").run();
    assert_eq!(report.died_of("oom"), "web web");
    assert_eq!(
        (report.times().len(), memory_limits(&report).iter().filter(|memory| **memory >= 6144).count()),
        (2, 2)
    );
}
