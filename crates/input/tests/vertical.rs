//! The objects of vertical autoscaling, read and written.

#![cfg(test)]

use std::sync::Arc;

use holdfast_codec::{Method, from_api, request_call};
use holdfast_input::read_text;
use holdfast_model::horizontal::HorizontalAutoscaler;
use holdfast_model::vertical::{
    Checkpoint, CheckpointStatus, ContainerPolicy, EvictionRequirement, HistogramCheckpoint, Recommendation,
    Sizing, UpdateMode, VerticalAutoscaler, VerticalCondition, VerticalStatus,
};
use holdfast_model::{
    Amount, ConditionDetail, Key, Kind, Pod, Reference, Resize, ResizeStage, Resource, ResourceRequirements,
    Resources, Time, Variant,
};
use holdfast_protocol::{Action, Request, RequestId};
use serde_json::{Value, json};

const NOON: Time = Time::from_millis(1_767_355_200_000);

fn read<T: Variant>(kind: Kind, mut object: Value) -> Arc<T> {
    object["metadata"]["name"] = "web".into();
    T::within(&from_api(kind, &object).0).unwrap().clone()
}

fn vpa(object: Value) -> Arc<VerticalAutoscaler> {
    read(Kind::VerticalPodAutoscaler, object)
}

fn checkpoint(object: Value) -> Arc<Checkpoint> {
    read(Kind::VerticalPodAutoscalerCheckpoint, object)
}

fn sizes(cpu: Amount, memory: Amount) -> Resources {
    Resources::from_iter([(Resource::Cpu, cpu), (Resource::Memory, memory)])
}

/// Amounts on and off the edges of every suffix.
fn awkward_sizes() -> impl Iterator<Item = Resources> {
    let amounts =
        [0, 1, 587, 1000, 1024, 262_144_000, 1 << 30, 1_238_659_775, 100_000_000_000_000, i64::MAX.into()];
    amounts.into_iter().map(|amount| sizes(amount, amount))
}

fn body_of(kind: Kind, version: &str, action: Action) -> (Method, Value) {
    let key = Key::of("shop".into(), "web".into());
    let target = Reference { kind, key, uid: "u".into(), version: version.into() };
    let call = request_call(&Request { id: RequestId(1), target, action }, NOON);
    (call.method, serde_json::from_str(&call.body.unwrap().to_string()).unwrap())
}

#[test]
fn a_whole_spec_is_read_and_what_is_not_implemented_is_noted() {
    let text = "
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
metadata: {name: web}
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  recommenders: [{name: other}]
  startupBoost: {cpu: {type: Factor, factor: 2}}
  updatePolicy:
    updateMode: Off
    minReplicas: 1
    evictionRequirements: [{resources: [memory], changeRequirement: TargetHigherThanRequests}]
  resourcePolicy:
    containerPolicies:
    - {containerName: proxy, mode: Off, oomBumpUpRatio: '1.5'}
    - containerName: '*'
      minAllowed: {cpu: 2, memory: 1Gi}
      maxAllowed: {cpu: 500m, memory: 2Gi}
      controlledResources: [cpu]
      controlledValues: RequestsOnly
";
    let input = read_text("in.yaml", text).unwrap();
    let vpa = VerticalAutoscaler::within(&input.objects[0].value).unwrap();
    assert_eq!(vpa.target.as_ref().unwrap().to_string(), "Deployment/web");
    assert_eq!(
        (vpa.mode, vpa.min_replicas, &vpa.recommenders[..]),
        (UpdateMode::Off, Some(1), &["other".into()][..])
    );
    assert_eq!(
        vpa.eviction_requirements,
        [EvictionRequirement { resources: vec![Resource::Memory], is_growth: true }]
    );
    assert!(vpa.policy_for("proxy").is_off);
    let fallback = ContainerPolicy {
        container: "*".into(),
        is_off: false,
        min: sizes(2000, 1 << 30),
        max: sizes(500, 2 << 30),
        controlled: Some(vec![Resource::Cpu]),
        scales_limits: false,
    };
    assert_eq!(vpa.policy_for("app"), &fallback);
    let notes = format!("{:?}", input.assumptions);
    assert!(notes.contains("startupBoost") && notes.contains("oomBumpUpRatio"), "{notes}");
}

#[test]
fn auto_and_no_mode_are_recreate() {
    for policy in [json!({"updateMode": "Auto"}), json!({}), Value::Null] {
        let vpa = vpa(json!({"spec": {"updatePolicy": policy}}));
        assert_eq!((vpa.mode, &vpa.problem), (UpdateMode::Recreate, &None));
    }
}

#[test]
fn a_spec_that_is_not_understood_is_a_problem_and_such_a_status_is_none() {
    let future = vpa(json!({"spec": {"updatePolicy": {"updateMode": "Teleport"}}}));
    assert!(
        future.problem.as_ref().unwrap().starts_with("spec.updatePolicy.updateMode: expected one of Off")
    );

    let garbled =
        vpa(json!({"status": {"recommendation": {"containerRecommendations": [{"target": {"cpu": "-1"}}]}}}));
    assert_eq!((&garbled.problem, &garbled.status), (&None, &VerticalStatus::default()));
}

#[test]
fn a_status_reads_back_as_it_was_written() {
    let recommendation = |size: Resources| Recommendation {
        container: "app".into(),
        lower: Resources::default(),
        target: size,
        upper: sizes(3, 4),
        uncapped: sizes(5, 6),
    };
    let condition =
        |kind: &str, is_true, detail, since| VerticalCondition { kind: kind.into(), is_true, detail, since };
    let full = VerticalStatus {
        observed_generation: 7,
        recommendations: awkward_sizes().map(recommendation).collect(),
        conditions: vec![
            condition("RecommendationProvided", true, ConditionDetail::new("", ""), Some(NOON)),
            condition("UpdateHeld", false, ConditionDetail::new("Quota", "it would \"not\" fit"), None),
        ],
    };
    for status in [full, VerticalStatus::default()] {
        let (_, body) = body_of(Kind::VerticalPodAutoscaler, "1", Action::SetVerticalStatus(status.clone()));
        assert_eq!(vpa(body).status, status);
    }
}

#[test]
fn a_resize_reads_back_as_it_was_written() {
    for size in awkward_sizes() {
        let wanted =
            ResourceRequirements { requests: size, limits: Resources::from_iter([(Resource::Memory, 1025)]) };
        let sizing = Sizing { autoscaler: "web".into(), containers: vec![("app".into(), wanted.clone())] };
        let pod: Arc<Pod> = read(Kind::Pod, body_of(Kind::Pod, "1", Action::Resize(sizing)).1);
        assert_eq!(pod.spec.containers[0].resources, wanted);
    }
}

#[test]
fn a_checkpoint_reads_back_as_it_was_written() {
    let histogram = |total_weight| HistogramCheckpoint {
        reference: Some(NOON),
        total_weight,
        buckets: vec![(0, 1), (9, 10_000), (10, 7), (175, u32::MAX)],
    };
    let full = (1..2000).map(|step| CheckpointStatus {
        updated: Some(NOON),
        first_sample: Some(Time::from_millis(0)),
        last_sample: Some(NOON),
        samples: 1 << 40,
        cpu: histogram(0.1 * f64::from(step)),
        memory: histogram((f64::from(step) / 19.0).exp2()),
        exact: Some("1 2;3".into()),
    });
    for saved in full.chain([CheckpointStatus::default()]) {
        let action = Action::SaveCheckpoint {
            autoscaler: "vpa".into(),
            container: "app".into(),
            saved: saved.clone().into(),
        };
        let (method, body) = body_of(Kind::VerticalPodAutoscalerCheckpoint, "", action);
        let read = checkpoint(body);
        assert_eq!((method, &*read.autoscaler, &*read.container), (Method::Post, "vpa", "app"));
        assert_eq!(read.saved, Ok(saved));
    }
}

#[test]
fn a_corrupt_checkpoint_names_its_fault_and_is_no_read_error() {
    let with_cpu = |histogram| json!({"version": "v3", "cpuHistogram": histogram});
    for (status, expected) in [
        (json!({"version": "v2"}), "status.version: expected v3, found \"v2\""),
        (json!({"totalSamplesCount": 4}), "status: version is missing"),
        (json!("text"), "status: expected a map"),
        (json!({"version": "v3", "totalSamplesCount": -1}), "status.totalSamplesCount"),
        (json!({"version": "v3", "lastSampleStart": "noon"}), "status.lastSampleStart"),
        (with_cpu(json!({"totalWeight": -0.5})), "status.cpuHistogram.totalWeight"),
        (with_cpu(json!({"totalWeight": "NaN"})), "status.cpuHistogram.totalWeight"),
        (with_cpu(json!({"bucketWeights": {"176": 1}})), "status.cpuHistogram.bucketWeights.176"),
        (with_cpu(json!({"bucketWeights": {"x": 1}})), "status.cpuHistogram.bucketWeights.x"),
        (with_cpu(json!({"bucketWeights": {"3": -1}})), "status.cpuHistogram.bucketWeights.3"),
    ] {
        let object = json!({"kind": "VerticalPodAutoscalerCheckpoint", "metadata": {"name": "web-app"}, "status": status});
        let input = read_text("in.json", &object.to_string()).unwrap();
        let fault = Checkpoint::within(&input.objects[0].value).unwrap().saved.clone().unwrap_err();
        assert!(fault.starts_with(expected), "{fault}");
    }
    assert_eq!(checkpoint(json!({})).saved, Ok(CheckpointStatus::default()));
}

#[test]
fn only_utilisation_ties_a_horizontal_autoscaler_to_requests() {
    let goal = |name, key: &str| json!({"name": name, "target": {key: 50}});
    let of_app = json!({"name": "memory", "container": "app", "target": {"averageUtilization": 50}});
    let in_annotation = json!([{"resource": {"name": "memory", "targetAverageUtilization": 50}}]).to_string();
    let (cpu, memory) = ((Resource::Cpu, None), (Resource::Memory, None));
    for (version, mut spec, annotation, expected) in [
        ("v1", json!({}), "", vec![cpu.clone()]),
        ("v1", json!({}), in_annotation.as_str(), vec![memory.clone()]),
        (
            "v1",
            json!({"targetCPUUtilizationPercentage": 50}),
            &in_annotation,
            vec![cpu.clone(), memory.clone()],
        ),
        ("v2", json!({}), "", vec![cpu]),
        ("v2", json!({"metrics": [{"resource": goal("memory", "averageUtilization")}]}), "", vec![memory]),
        ("v2", json!({"metrics": [{"resource": goal("cpu", "averageValue")}, {"pods": {}}]}), "", vec![]),
        (
            "v2",
            json!({"metrics": [{"containerResource": of_app}]}),
            "",
            vec![(Resource::Memory, Some("app".into()))],
        ),
    ] {
        spec["maxReplicas"] = json!(5);
        let metadata = json!({"annotations": {"autoscaling.alpha.kubernetes.io/metrics": annotation}});
        let object =
            json!({"apiVersion": format!("autoscaling/{version}"), "metadata": metadata, "spec": spec});
        let hpa: Arc<HorizontalAutoscaler> = read(Kind::HorizontalPodAutoscaler, object);
        let found = hpa.utilisation_metrics().map(|own| (own.resource.clone(), own.container.clone()));
        assert_eq!(found.collect::<Vec<_>>(), expected, "{spec}");
    }
}

#[test]
fn a_pod_tells_what_it_runs_with_and_how_far_a_resize_is() {
    let pod_with = |conditions: &[(&str, &str)]| -> Arc<Pod> {
        let condition = |(kind, reason): &(&str, &str)| json!({"type": kind, "status": "True", "reason": reason, "lastTransitionTime": "2026-01-02T12:00:00Z"});
        let policies = json!([
            {"resourceName": "cpu", "restartPolicy": "NotRequired"},
            {"resourceName": "memory", "restartPolicy": "RestartContainer"},
        ]);
        let running = json!({"name": "app", "allocatedResources": {"cpu": "2"}, "resources": {"requests": {"cpu": "1", "memory": "2"}}});
        let status = json!({"containerStatuses": [running], "conditions": conditions.iter().map(condition).collect::<Value>()});
        read(
            Kind::Pod,
            json!({"spec": {"containers": [{"name": "app", "resizePolicy": policies}]}, "status": status}),
        )
    };
    let pod = pod_with(&[]);
    assert_eq!(pod.spec.containers[0].restarts_on, [Resource::Memory]);
    assert_eq!((&pod.status.applied[0].1.requests, pod.status.resize), (&sizes(1000, 2), None));
    for (conditions, stage) in [
        (&[("PodResizeInProgress", "")][..], ResizeStage::InProgress),
        (&[("PodResizeInProgress", "Error")], ResizeStage::Error),
        (&[("PodResizeInProgress", "Error"), ("PodResizePending", "Deferred")], ResizeStage::Deferred),
        (&[("PodResizePending", "Infeasible")], ResizeStage::Infeasible),
    ] {
        assert_eq!(pod_with(conditions).status.resize, Some(Resize { stage, since: NOON }));
    }
}
