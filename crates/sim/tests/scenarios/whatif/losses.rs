//! `whatif lose`.

use super::*;

#[test]
fn a_workload_is_down_from_the_moment_that_its_node_is_lost() {
    let report = Play::of(nodes(3).chain([lone_on_n1("web")])).ask(&lose("n1"));
    let outage = &report.judged().outages[0];
    assert_eq!((outage.from, report.faults()), (report.began, String::new()));
    assert!((350..365).contains(&outage.length().unwrap().as_secs()), "the grace period and the toleration");
}

#[test]
fn a_stateful_set_never_replaces_a_pod_on_a_lost_node() {
    let report = Play::of(nodes(3).chain([apart("StatefulSet", "db", 3)])).ask(&lose("n1"));
    assert_eq!(report.faults(), "pod-stranded StatefulSet/db");
    assert!(report.finds("pod-stranded", OUT_OF_SERVICE) && report.says("no workload reaches zero"));
}

#[test]
fn daemons_are_not_missed() {
    let agent = workload("DaemonSet", &only_on("n1", pod("agent", "100m")));
    let report = Play::of(nodes(3).chain([agent, deployment(3, &pod("web", "1"))])).ask(&lose("n1"));
    assert_eq!(report.judged().grade, Grade::Ok);
    assert!(report.says("losing n1 takes down 2 pods"));
}

#[test]
fn a_zone_whose_pods_do_not_fit_elsewhere_leaves_them_pending() {
    let objects = [zoned("n1", "4", "a"), zoned("n2", "4", "b"), deployment(2, &pod("web", "3"))];
    assert_eq!(Play::of(objects).ask(&lose("zone/a")).faults(), "pod-unplaced Deployment/web");
}

#[test]
fn losing_every_node_is_no_pass_though_nothing_is_evicted() {
    let report = Play::of(nodes(1).chain([deployment(2, &pod("web", "1"))])).ask(&lose("n1"));
    assert!(report.disruptions.is_empty());
    assert_eq!(report.faults(), "pod-stranded Deployment/web, workload-at-zero Deployment/web");
}

#[test]
fn what_karpenter_would_consolidate_anyway_hides_no_outage() {
    use crate::karpenter::{typed, with_pool};

    let nodes = ["n1", "n2", "n3", "n4"].map(|name| typed(name, 2));
    let replicas = |name, nodes| dumps::replicas(name, "1", nodes, |pod| pod);
    let objects = [nodes.to_vec(), replicas("lone", &["n1"]), replicas("web", &["n2", "n3", "n4"])].concat();
    let report = with_pool(holdfast_testkit::karpenter::node_pool("default"), objects).ask(&lose("n1"));
    assert!(report.judged().outages[0].length().unwrap().as_secs() > 50, "the grace period");
    assert!(!report.died_of("scale-down").contains("web"));
}
