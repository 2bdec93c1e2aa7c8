//! Karpenter, as it is played under the stock policy.

use holdfast_model::{Kind, Node};
use holdfast_sim::Report;
use holdfast_testkit::karpenter::*;
use holdfast_testkit::objects::*;
use serde_json::{Value, json};

use crate::{Outcome, Play};

pub(crate) fn types() -> [Value; 3] {
    [instance_type("small", 2, 0.1), instance_type("medium", 4, 0.19), instance_type("large", 8, 0.3)]
}

pub(crate) fn typed(name: &str, of: usize) -> Value {
    pool_node(name, &types()[of], "a")
}

pub(crate) fn with_pool(pool: Value, objects: impl IntoIterator<Item = Value>) -> Play {
    Play::of([catalog(types()), pool].into_iter().chain(objects))
}

pub(crate) fn node_types(report: &Report) -> String {
    let mut types = Vec::from_iter(report.nodes.iter().filter_map(|node| node.instance_type.as_deref()));
    types.sort_unstable();
    types.join(" ")
}

pub(crate) fn annotated(object: Value, key: &str, value: &str) -> Value {
    object.with("metadata.annotations", json!({key: value}))
}

/// The second at which each node went.
pub(crate) fn node_deaths(report: &Report) -> Vec<u64> {
    let nodes = report.disruptions.iter().filter(|death| death.subject.kind == Kind::Node);
    nodes.map(|death| death.at.since(report.began).as_secs()).collect()
}

fn stock(pool: Value, objects: impl IntoIterator<Item = Value>) -> Play {
    with_pool(pool, objects).under_stock()
}

fn default_pool() -> Value {
    node_pool("default")
}

#[test]
fn a_claim_grows_until_the_largest_type_is_full() {
    stock(default_pool(), [deployment(9, &pod("web", "1"))]).always(|report| {
        assert_eq!((node_types(report), report.victims()), ("large small".into(), String::new()));
        assert_eq!(report.scale_ups.iter().map(|step| step.added).sum::<usize>(), 2);
    });
}

#[test]
fn it_replaces_an_underused_node_and_removes_an_empty_one() {
    let play = stock(default_pool(), [deployment(8, &pod("web", "1"))]).scale("10m", "deployment/web", 2);
    play.always(|report| {
        assert_eq!(
            (node_types(report), report.died_of("scale-down").matches("web").count()),
            ("small".into(), 2)
        );
        let last = &report.disruptions.last().unwrap().attribution;
        assert_eq!((last.actor.as_str(), last.why.ends_with("Underutilized")), ("karpenter", true));
    });
    play.scale("30m", "deployment/web", 0).always(|report| assert_eq!(node_types(report), ""));
}

#[test]
fn the_first_pool_by_weight_is_used_until_its_limits() {
    let first = node_pool("first").with("spec.weight", 9).with("spec.limits.cpu", "2");
    stock(default_pool(), [first, deployment(3, &pod("web", "2"))]).always(|report| {
        let in_first = report.nodes.iter().filter(|node| node.group.as_deref() == Some("first"));
        assert_eq!((in_first.count(), report.running()), (1, "web web web".into()));
    });
}

#[test]
fn it_spreads_over_zones_that_have_no_node_yet() {
    let web = pod("web", "100m")
        .with("spec.topologySpreadConstraints.0", hard_spread(ZONE, app("web")).with("minDomains", 2));
    stock(default_pool(), [deployment(2, &web)]).always(|report| {
        assert_ne!(report.nodes[0].zone, report.nodes[1].zone);
    });
}

#[test]
fn do_not_disrupt_and_a_spent_budget_keep_a_node() {
    let kept = annotated(pod("web", "1"), "karpenter.sh/do-not-disrupt", "true");
    for (objects, why) in [
        (vec![deployment(1, &kept)], "do-not-disrupt"),
        (vec![deployment(1, &pod("web", "1")), budget("web", "maxUnavailable", 0)], "PodDisruptionBudget"),
    ] {
        stock(default_pool(), objects.into_iter().chain([typed("n1", 2)])).always(|report| {
            assert_eq!(report.victims(), "");
            assert!(report.nodes[0].why(report.began).unwrap().contains(why));
        });
    }
    let for_a_while = annotated(pod("web", "1"), "karpenter.sh/do-not-disrupt", "1h");
    stock(default_pool(), [typed("n1", 2), deployment(1, &for_a_while)])
        .always(|report| assert!(matches!(node_deaths(report)[..], [3600..3800])));
}

#[test]
fn a_scheduled_budget_holds_it_back_until_its_window_closes() {
    let night = json!({"nodes": "0", "schedule": "0 0 * * *", "duration": "2h", "reasons": ["Empty"]});
    stock(default_pool().with("spec.disruption.budgets.0", night), [typed("n1", 0)])
        .always(|report| assert!(matches!(node_deaths(report)[..], [7200..7260])));
}

#[test]
fn drift_keeps_to_the_budget_and_expiry_does_not() {
    let pool = default_pool().with("spec.disruption.budgets.0.nodes", "1");
    let objects = || [typed("n1", 2), typed("n2", 2), typed("n3", 2), deployment(3, &pod("web", "8"))];
    let changed = pool.clone().with("spec.template.metadata.labels.image", "new");
    stock(pool.clone(), objects()).at("10m", "apply", changed).always(|report| {
        assert!(node_deaths(report).len() == 3 && node_deaths(report).is_sorted_by(|a, b| a + 60 < *b));
        assert!(report.cluster.all::<Node>().all(|node| node.meta.labels.get("image").is_some()));
    });
    stock(pool.with("spec.template.spec.expireAfter", "1h"), objects()).until("90m").always(|report| {
        assert_eq!(node_deaths(report), [3630; 3]);
        assert!(report.disruptions[0].attribution.why.contains("expired after 1h"));
    });
}

#[test]
fn a_nodes_deadline_overrides_a_pod_that_holds_its_drain_up() {
    let kept = deployment(1, &annotated(pod("web", "2"), "karpenter.sh/do-not-disrupt", "true"));
    let pool = default_pool().with("spec.template.spec.expireAfter", "1h");
    stock(pool.clone(), [typed("n1", 0), kept.clone()])
        .until("110m")
        .always(|report| assert_eq!(report.victims(), ""));
    stock(pool.with("spec.template.spec.terminationGracePeriod", "20m"), [typed("n1", 0), kept])
        .until("110m")
        .always(|report| assert_eq!((report.died_of("deleted"), report.times()[0]), ("web".into(), 4770)));
}

#[test]
fn without_a_catalog_it_launches_the_types_of_its_nodes_and_says_so() {
    Play::of([default_pool(), typed("n1", 1), deployment(2, &pod("web", "4"))]).under_stock().always(
        |report| {
            assert_eq!(node_types(report), "medium medium");
            assert!(
                report.assumes("launch only the 1 instance type")
                    && report.assumes("minimise CPU and memory")
            );
        },
    );
}

#[test]
fn a_lost_zone_gets_no_new_node() {
    stock(
        default_pool(),
        [typed("n1", 0), node("other", "0").label(ZONE, "b"), deployment(2, &pod("web", "1"))],
    )
    .at("1m", "fail", "zone/a")
    .until("20m")
    .always(|report| {
        let ready =
            Vec::from_iter(report.nodes.iter().filter(|node| node.ready).map(|node| node.zone.as_deref()));
        assert_eq!(ready, [Some("b"); 2]);
    });
}
