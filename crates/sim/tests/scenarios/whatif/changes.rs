//! `whatif apply`, `scale` and `restart`.

use holdfast_protocol::Loop;

use super::*;

fn with_web(replicas: u32, cpu: &str) -> Play {
    Play::of(nodes(1).chain([deployment(replicas, &pod("web", cpu))]))
}

#[test]
fn a_change_names_whom_it_preempts() {
    let report = with_web(4, "1").ask(&apply([deployment(1, &pod("api", "2").priority(100))]));
    assert!(report.says("it preempts 2 pods (Deployment/web)"));
    assert_eq!(report.faults(), "pod-unplaced Deployment/web");
}

#[test]
fn a_rollout_finishes_or_stalls() {
    let play = with_web(2, "1");
    let fits = play.ask(&apply([deployment(2, &pod("web", "1100m"))]));
    assert_eq!((fits.judged().grade, fits.died_of("owner")), (Grade::Ok, "web web".to_owned()));
    let too_large = play.ask(&apply([deployment(2, &pod("web", "3"))]));
    assert_eq!(too_large.faults(), "pod-unplaced Deployment/web, rollout-stalled Deployment/web");
}

#[test]
fn a_quota_stalls_a_rollout_and_a_scale_up_with_no_pod_pending() {
    let quota = object("v1", "ResourceQuota", "few").with("spec.hard.pods", "2");
    let play = Play::of(nodes(1).chain([quota, deployment(2, &pod("web", "1"))]));
    assert_eq!(
        play.ask(&apply([deployment(2, &pod("web", "500m"))])).faults(),
        "rollout-stalled Deployment/web"
    );
    let scaled = play.ask(&scale("deploy/web", 3));
    assert_eq!(scaled.faults(), "workload-short Deployment/web");
    assert!(scaled.finds("workload-short", "exceeded quota"));
}

#[test]
fn a_change_that_is_refused_fails_and_one_that_is_none_says_so() {
    let (play, web) = (with_web(1, "1"), deployment(1, &pod("web", "1")));
    assert!(play.ask(&apply([web.clone()])).says("changes nothing"));
    let reselected = web.with("spec.selector", app("x")).with("spec.template.metadata.labels.app", "x");
    assert_eq!(play.ask(&apply([reselected])).faults(), "admission-refused Deployment/web");
}

#[test]
fn scaling_fails_only_where_pods_do_not_fit() {
    let play = with_web(1, "1");
    let grades = [0, 4, 5].map(|replicas| play.ask(&scale("deployment/web", replicas)).judged().grade);
    assert_eq!(grades, [Grade::Ok, Grade::Ok, Grade::Failed]);
}

#[test]
fn a_restart_of_a_loop_with_nothing_to_act_on_is_no_clean_pass() {
    let grade = |only| with_web(1, "1").ask(&Question::Restart(Some(only))).judged().grade;
    assert_eq!(Loop::ALL.map(grade), [Grade::Ok, Grade::Ok, Grade::Warning, Grade::Warning, Grade::Warning]);
}

#[test]
fn a_restart_of_stocks_vertical_autoscaler_is_no_clean_pass() {
    let warns = |mode: &str| {
        let mut play = with_web(2, "1");
        play.objects.push(vpa("web", "web", mode));

        play.ask(&Question::Restart(Some(Loop::Vertical))).finds("restart-loses-peaks", "default/web")
    };
    assert_eq!(["Recreate", "InPlace", "Initial"].map(warns), [true, true, false]);
}
