//! Memory that a lowered limit frees goes to other pods only where a node can be added.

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
fn in_a_cluster_that_cannot_grow_the_limit_comes_back_before_its_memory_is_taken() {
    let play = lowered(small_nodes(), in_place());
    assert_eq!(memory_limits(&play.clone().until("78h").run()), [480; 2]);
    let play = play.at("79h", "apply", deployment(2, &sized("large", "100m", "7Gi")));
    for play in [play.clone(), play.at("79h", "restart", "vpa")] {
        let report = play.until("83h").run();
        assert_eq!((report.running().as_str(), report.pending().as_str()), ("web web", "large large"));
        assert_eq!(report.times(), [0; 0]);
    }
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
    assert_eq!((report.pending().as_str(), report.times()), ("large", vec![]));
}

#[test]
fn a_guaranteed_neighbour_does_not_grow_into_freed_memory() {
    let other = sized("other", "100m", "1Gi").uses("cpu", "100m").uses("memory", "1Gi");
    let neighbours = [deployment(2, &other), vpa("other", "other", "InPlace")];
    let play = lowered(small_nodes().into_iter().chain(neighbours), in_place())
        .usage("0s", "deployment/other", using("10m", "800Mi"))
        .usage("78h", "deployment/other", using("10m", "5Gi"));
    let report = play.until("83h").run();
    assert!(!report.died_of("oom").contains("web"), "{}", report.died_of("oom"));
}

#[test]
fn memory_is_not_lowered_where_nothing_could_keep_it_free_or_add_a_node() {
    let of_ours = deployment(1, &sized("other", "100m", "100Mi").with("spec.schedulerName", "holdfast"));
    let beside_kube_scheduler = lowered(small_nodes().into_iter().chain([of_ours]), in_place());
    let at_maximum = lowered([node_group("w", 1, 1, 1), node_group("other", 0, 1, 0)], in_place());
    for play in [beside_kube_scheduler, at_maximum, lowered(small_nodes(), recreating())] {
        let report = play.clone().until("80h").run();
        assert_eq!((memory_limits(&report), held(&report, "web")), (vec![6144; 2], "GuaranteedLimit"));
        let assuming = play.set("assume-cluster-can-grow", "true").until("80h").run();
        assert!(memory_limits(&assuming).iter().all(|memory| *memory < 600), "{:?}", assuming.pods);
    }
}
