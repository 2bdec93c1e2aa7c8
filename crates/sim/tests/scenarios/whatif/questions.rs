//! Questions about what is not there, and input with nothing to judge.

use holdfast_sim::whatif::Place;

use super::*;

#[test]
fn what_is_not_there_is_refused_with_the_nearest_name() {
    let web = |namespace: &str| deployment(1, &pod("web", "1")).with("metadata.namespace", namespace);
    let play =
        Play::of([zoned("worker-1.eu.internal", "4", "eu-a").label("pool", "blue"), web("x"), web("y")]);
    let labelled = |text| Question::Lose(vec![Place::labelled(text).unwrap()]);
    for (question, expected) in [
        (drain("worker-1"), "there is no node/worker-1; did you mean \"worker-1.eu.internal\"?"),
        (drain("eu-a"), "there is no node/eu-a; did you mean \"zone/eu-a\"?"),
        (lose("zone/eu-b"), "there is no zone/eu-b; did you mean \"eu-a\"?"),
        (labelled("pool=bleu"), "no node matches pool=bleu; did you mean \"blue\"?"),
        (labelled("pol=blue"), "no node matches pol=blue; did you mean \"pool\"?"),
        (scale("deploy/wbe", 2), "there is no deployment/wbe; did you mean \"web\"?"),
        (scale("sts/web", 2), "there is no statefulset/web; did you mean \"deployment/web\"?"),
        (scale("deploy/web", 2), "deployment/web is in namespaces x, y; expected -n to say which"),
        (scale("nodegroup/pool", 2), "there is no nodegroup/pool"),
    ] {
        assert_eq!(play.refusal(&question), expected);
    }
}

#[test]
fn nothing_to_judge_is_no_pass() {
    for (objects, expected) in [
        (vec![node("n1", "4")], "no pods and no workloads"),
        (vec![pod("web", "1").on("n1")], "the input has no nodes"),
        (vec![node("n1", "4"), deployment(0, &pod("web", "1"))], "no workload of the input wants a pod"),
    ] {
        let refusal = Play::of(objects).refusal(&drain("n1"));
        assert!(refusal.contains(expected), "{refusal}");
    }
}
