//! The autoscalers' requests and definitions, as a real API server takes them.

use std::sync::Arc;
use std::time::Duration;

use holdfast_codec::{Call, Method, event_call, request_call};
use holdfast_model::autoscaler::{ConfigMap, GroupJournal, Journal, NodeNote};
use holdfast_model::vertical::{
    Checkpoint, CheckpointStatus, HistogramCheckpoint, Recommendation, Sizing, VerticalAutoscaler,
    VerticalCondition, VerticalStatus,
};
use holdfast_model::{
    Amount, ConditionDetail, Effect, Key, Kind, Node, Pod, Reference, Resource, ResourceRequirements,
    Resources, Taint, Time, Variant, well_known,
};
use holdfast_protocol::{
    Action, AutoscalerEvent, Drain, Event, EventKind, Reason, Request, RequestId, ResizeEviction,
};
use holdfast_testkit::objects::*;
use holdfast_testkit::{ControlPlane, wait_until};
use serde_json::{Value, json};

pub(crate) fn plane_with_definitions() -> ControlPlane {
    let plane = ControlPlane::start();
    let kinds = [Kind::DisruptionLimit, Kind::VerticalPodAutoscaler, Kind::VerticalPodAutoscalerCheckpoint];
    plane.install(crate::HOLDFAST, "crds --vpa", &kinds);
    plane
}

/// Sends the request for this version of the object.
fn send(plane: &ControlPlane, object: &Value, action: Action) -> Result<String, String> {
    let target = Reference::new(kind_of(object), converted(object).meta());
    let Call { method, path, body } =
        request_call(&Request { id: RequestId(1), target, action }, Time::default());
    std::fs::write(plane.path("body.json"), body.unwrap_or_default().to_string()).unwrap();
    let patch = |style| {
        let subresource = path.split_once(&format!("/{}/", name_of(object))).map_or("", |(_, rest)| rest);
        let named = format!("{}/{}", kind_of(object).plural(), name_of(object));
        format!("patch {named} --subresource={subresource} --type={style} --patch-file=body.json")
    };
    plane.try_kubectl(&match method {
        Method::Post => format!("create --raw={path} -f body.json"),
        Method::DryRun => format!("create --raw={path}?dryRun=All -f body.json"),
        Method::StrategicMergePatch => patch("strategic"),
        Method::MergePatch => patch("merge"),
        Method::JsonPatch => patch("json"),
        Method::Get => format!("get --raw={path}"),
        Method::Delete => panic!("{method:?} {path}"),
    })
}

fn stored<T: Variant>(plane: &ControlPlane, object: &Value) -> Arc<T> {
    T::within(&converted(&plane.api.get(object))).unwrap().clone()
}

#[track_caller]
fn assert_refused(outcome: Result<String, String>, reason: &str) {
    assert!(outcome.as_ref().is_err_and(|refusal| refusal.contains(reason)), "{outcome:?}");
}

fn sizes(cpu: Amount, memory: Amount) -> Resources {
    Resources::from_iter([(Resource::Cpu, cpu), (Resource::Memory, memory)])
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn our_definition_keeps_stocks_fields_and_a_status_is_replaced_whole() {
    let plane = plane_with_definitions();
    let boost = json!({"cpu": {"type": "Factor", "factor": 2, "durationSeconds": 30}});
    let policy = json!({
        "containerName": "*", "mode": "Off", "minAllowed": {"cpu": 1}, "maxAllowed": {"memory": "1Gi"},
        "controlledResources": ["cpu"], "controlledValues": "RequestsOnly", "oomBumpUpRatio": "1.5",
        "oomMinBumpUp": 100, "memoryAggregationIntervalSeconds": 60, "memoryAggregationIntervalCount": 4,
        "startupBoost": boost,
    });
    let requirement = json!({"resources": ["cpu"], "changeRequirement": "TargetLowerThanRequests"});
    let written = (vpa("web", "web", "Off").with("spec.startupBoost", boost))
        .with("spec.recommenders.0.name", "other")
        .with("spec.updatePolicy.minReplicas", 1)
        .with("spec.updatePolicy.evictAfterOOMSeconds", 60)
        .with("spec.updatePolicy.evictionRequirements.0", requirement)
        .with("spec.resourcePolicy.containerPolicies.0", policy);
    let first = plane.api.create(&written);
    assert_eq!(first["spec"], written["spec"]);

    let target = sizes(587, 1_238_659_775);
    let provided = VerticalCondition {
        kind: "RecommendationProvided".into(),
        is_true: true,
        detail: ConditionDetail::default(),
        since: Some(Time::from_millis(1000)),
    };
    let full = VerticalStatus {
        observed_generation: 1,
        recommendations: vec![Recommendation {
            container: "main".into(),
            target,
            ..Recommendation::default()
        }],
        conditions: vec![provided],
    };
    for status in [full.clone(), VerticalStatus::default(), full.clone()] {
        send(&plane, &plane.api.get(&first), Action::SetVerticalStatus(status.clone())).unwrap();
        assert_eq!(stored::<VerticalAutoscaler>(&plane, &first).status, status);
    }
    assert_refused(send(&plane, &first, Action::SetVerticalStatus(full)), "Conflict");
    let row = plane.kubectl("get vpa --no-headers");
    assert!(row.split_whitespace().take(5).eq(["web", "Off", "587m", "1238659775", "True"]), "{row}");
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn a_checkpoint_is_created_once_and_then_loses_its_old_buckets() {
    let plane = plane_with_definitions();
    let saved = |bucket, exact: Option<&str>| {
        let cpu =
            HistogramCheckpoint { reference: None, total_weight: 0.1 + 0.2, buckets: vec![(bucket, 10_000)] };
        let memory = HistogramCheckpoint { total_weight: 100.0_f64.exp2(), ..cpu.clone() };
        CheckpointStatus {
            updated: Some(Time::from_millis(1000)),
            cpu,
            memory,
            exact: exact.map(Into::into),
            ..CheckpointStatus::default()
        }
    };
    let save = |over: &Value, saved: CheckpointStatus| {
        send(
            &plane,
            over,
            Action::SaveCheckpoint {
                autoscaler: "web".into(),
                container: "main".into(),
                saved: saved.into(),
            },
        )
    };
    let absent = object("autoscaling.k8s.io/v1", "VerticalPodAutoscalerCheckpoint", "web-main");
    save(&absent, saved(1, None)).unwrap();
    assert_refused(save(&absent, saved(2, None)), "AlreadyExists");

    let first = plane.api.get(&absent);
    plane.kubectl("label vpacheckpoint web-main team=shop");
    for next in [saved(3, Some("{}")), saved(4, None)] {
        save(&plane.api.get(&absent), next.clone()).unwrap();
        assert_eq!(stored::<Checkpoint>(&plane, &absent).saved, Ok(next));
    }
    assert_refused(save(&first, saved(5, None)), "Conflict");
    assert_eq!(plane.api.get(&absent)["metadata"]["labels"]["team"], "shop");
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn a_resize_and_an_eviction_reach_only_the_version_that_they_name() {
    let plane = ControlPlane::start();
    let first = plane.api.create(&pod("web", "100m").on("n1").with("status.phase", "Running"));
    let wanted = ResourceRequirements { requests: sizes(587, 1_238_659_775), limits: Resources::default() };
    let resize = Action::Resize(Sizing {
        autoscaler: "web".into(),
        containers: vec![("main".into(), wanted.clone())],
    });
    send(&plane, &first, resize.clone()).unwrap();
    assert_eq!(stored::<Pod>(&plane, &first).spec.containers[0].resources, wanted);

    let eviction = ResizeEviction {
        autoscaler: Key::default(),
        node: "n1".into(),
        changes: Vec::new(),
        obstacle: String::new(),
    };
    let evict = Action::Evict(Reason::Resize(eviction).into(), None);
    assert_refused(send(&plane, &first, resize), "Conflict");
    let namesake = first.clone().with("metadata.uid", "another");
    assert_refused(send(&plane, &namesake, evict.clone()), "Conflict");
    assert!(!crate::is_terminating(&plane.api, &first));
    // An eviction that failed on its version would use up the budget all the same.
    send(&plane, &first, evict).unwrap();
    assert!(crate::is_terminating(&plane.api, &first));
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn the_probe_passes_the_restricted_security_level() {
    let plane = ControlPlane::start();
    plane.kubectl("label namespace default pod-security.kubernetes.io/enforce=restricted");
    let ordinary = pod("probe", "1");
    wait_until("the level is enforced", || {
        plane.api.post("/api/v1/namespaces/default/pods?dryRun=All", &ordinary).is_err()
    });
    assert!(send(&plane, &ordinary, Action::Probe).unwrap().contains(well_known::PROBE));
    assert_eq!(plane.api.get(&ordinary), Value::Null);
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn a_note_comes_and_goes_with_its_taints_and_cordon_and_spares_other_annotations() {
    let plane = ControlPlane::start();
    let first = plane.api.create(&node("n1", "4").with("metadata.annotations.team", "shop"));
    let note =
        Arc::new(NodeNote { group: "workers".into(), why: "it is \"idle\"".into(), ..NodeNote::default() });
    let taint = Taint {
        key: well_known::TO_BE_DELETED.into(),
        value: "1".into(),
        effect: Effect::NoSchedule,
        added: None,
    };
    for (note, taints, unschedulable) in [(Some(note), vec![taint], true), (None, Vec::new(), false)] {
        let action = Action::SetNodeNote { note: note.clone(), taints: taints.clone(), unschedulable };
        send(&plane, &plane.api.get(&first), action.clone()).unwrap();
        assert_refused(send(&plane, &first, action), "Conflict");
        let node = stored::<Node>(&plane, &first);
        assert_eq!(
            (&node.note, &node.taints, node.unschedulable == Some(true)),
            (&note, &taints, unschedulable)
        );
    }
    assert_eq!(plane.api.get(&first)["metadata"]["annotations"], json!({"team": "shop"}));
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn a_confirmation_lists_the_nodes_unfinished_pods_and_an_eviction_can_shorten_their_grace() {
    let plane = ControlPlane::start();
    let in_phase = |name, phase| pod(name, "1").on("n1").grace(3600).with("status.phase", phase);
    let web = plane.api.create(&in_phase("web", "Running"));
    plane.api.create_all(&[
        in_phase("starting", "Pending").with("metadata.namespace", "kube-system"),
        in_phase("done", "Succeeded"),
        in_phase("failed", "Failed"),
        pod("elsewhere", "1").on("n2"),
        pod("pending", "1"),
    ]);
    let reason = Reason::ScaleDown(Drain { node: "n1".into(), why: String::new() });
    send(&plane, &web, Action::Evict(reason.into(), Some(Duration::from_secs(600)))).unwrap();
    assert_eq!(plane.api.get(&web)["metadata"]["deletionGracePeriodSeconds"], 600);

    let list = send(&plane, &node("n1", "4"), Action::ConfirmPods(Vec::new())).unwrap();
    let list: Value = serde_json::from_str(&list).unwrap();
    assert_eq!(
        list["items"].as_array().unwrap().iter().map(name_of).collect::<Vec<_>>(),
        ["web", "starting"]
    );
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn the_status_is_created_once_and_each_save_makes_a_new_version() {
    let plane = ControlPlane::start();
    let group = GroupJournal { scaled_up: Some(Time::from_millis(1500)), ..GroupJournal::default() };
    let journal = Journal { groups: [("workers".into(), group)].into() };
    let save = |over: &Value| {
        send(&plane, over, Action::SaveAutoscaler { journal: journal.clone().into(), status: Arc::default() })
    };
    let absent = object("v1", "ConfigMap", "cluster-autoscaler-status");
    save(&absent).unwrap();
    assert_refused(save(&absent), "AlreadyExists");
    plane.kubectl("label configmap cluster-autoscaler-status team=shop");
    for _ in 0..3 {
        let before = plane.api.get(&absent);
        save(&before).unwrap();
        assert_refused(save(&before), "Conflict");
    }
    assert_eq!(stored::<ConfigMap>(&plane, &absent).journal, Some(Ok(journal)));
    assert_eq!(plane.api.get(&absent)["metadata"]["labels"]["team"], "shop");
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn every_event_of_the_cluster_autoscaler_is_taken_for_a_node_and_for_its_config_map() {
    let plane = ControlPlane::start();
    let status = object("v1", "ConfigMap", "status").with("metadata.namespace", "kube-system");
    for object in [node("n1", "4"), status].map(|object| plane.api.create(&object)) {
        let regarding = Reference::new(kind_of(&object), converted(&object).meta());
        for kind in AutoscalerEvent::ALL {
            let event = Event::new(EventKind::Autoscaler(*kind), regarding.clone(), "a note".to_owned());
            let call = event_call(&event, "", Time::from_millis(1000));
            let stored = plane.api.post(&call.path, &call.body.unwrap()).unwrap();
            assert_eq!(
                [&stored["reason"], &stored["reportingController"]],
                [kind.name(), "holdfast.dev/autoscaler"]
            );
        }
    }
}
