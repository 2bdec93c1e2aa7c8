//! The engine's running counts against a fresh engine's. The filters and scores themselves are held
//! to kube-scheduler by the live tests.

#![cfg(test)]

use std::collections::BTreeMap;
use std::sync::Arc;

use holdfast_model::{Key, Kind, Object, Phase, Pod, Resource, Resources, Variant};
use holdfast_placement::{Engine, Rejection, Trial};
use holdfast_testkit::objects::*;
use holdfast_testkit::random::Dice;
use serde_json::Value;

fn as_pod(value: &Value) -> Arc<Pod> {
    Pod::within(&converted(&value.clone().stored())).unwrap().clone()
}

fn engine_of<'a>(objects: impl IntoIterator<Item = &'a Object>) -> Engine {
    let mut engine = Engine::default();
    objects.into_iter().for_each(|object| drop(engine.put(object.clone())));
    engine
}

fn fresh_twin(engine: &Engine) -> Engine {
    engine_of(Kind::ALL.iter().flat_map(|kind| engine.store().objects(*kind)))
}

/// By node, the pod's score there or why it does not fit.
fn answers(trial: &mut Trial<'_>, pod: &Arc<Pod>) -> BTreeMap<String, Result<i64, Rejection>> {
    let prepared = trial.prepare(pod).unwrap();
    let (fitting, others): (Vec<_>, Vec<_>) =
        trial.node_ids().iter().partition(|node| trial.fits(&prepared, **node));
    let fast_filter = trial.fast_filter(&prepared);
    assert!(
        fitting.iter().all(|node| fast_filter.passes(*node))
            && !others.iter().any(|node| fast_filter.passes(*node))
    );
    let scores = trial.scores(&prepared, &fitting).into_iter().map(Ok);
    let rejections = others.iter().map(|node| trial.check(&prepared, *node).map(|()| 0));
    let names = fitting.iter().chain(&others).map(|node| trial.node_info(*node).name.to_string());
    names.zip(scores.chain(rejections)).collect()
}

fn change_something(engine: &mut Engine, dice: &mut Dice) {
    let (node, name) = (format!("n{}", dice.between(0, 5)), format!("pod-{}", dice.between(0, 19)));
    match dice.between(0, 11) {
        0 => drop(engine.remove(Kind::Node, &Key::global(&node))),
        1..=2 => drop(engine.put(converted(&dice.node(&node)))),
        3 => {
            drop(engine.put(converted(
                &object("v1", "Namespace", "blue").label("team", dice.pick(&["red", "blue"])),
            )))
        }
        4 => {
            // A new version that shares its spec with the old one.
            let Some(mut pod) =
                engine.store().all::<Pod>().nth(dice.between(0, 3) as usize).map(|own| Pod::clone(own))
            else {
                return;
            };
            match dice.between(0, 2) {
                0 => pod.meta.labels = pod.meta.labels.with("app", "other"),
                1 => pod.status.phase = dice.pick(&[Phase::Running, Phase::Failed]),
                _ => pod.status.granted = vec![("main".into(), Resources::from_iter([(Resource::Cpu, 700)]))],
            }
            engine.put(pod.into());
        }
        roll => {
            for namespace in ["red", "blue"] {
                engine.remove(Kind::Pod, &Key::new(namespace, &name));
            }
            let mut pod = dice.pod(&name, 25).on(&node).stored();
            dice.maybe(20, &mut pod, "metadata.deletionTimestamp", |_| "2026-01-01T00:00:00Z");
            if roll > 5 {
                engine.put(converted(&pod));
            }
        }
    }
}

#[test]
fn after_any_changes_and_trials_it_answers_as_a_fresh_engine_does() {
    for seed in 0..40 {
        let (dice, engine) = (&mut Dice::new(seed), &mut Engine::default());
        let probes: Vec<Arc<Pod>> =
            (0..4).map(|number| as_pod(&dice.pod(&format!("probe-{number}"), 35))).collect();
        for _ in 0..50 {
            change_something(engine, dice);
            let mut twin = fresh_twin(engine);
            for probe in &probes {
                assert_eq!(
                    answers(&mut engine.trial(), probe),
                    answers(&mut twin.trial(), probe),
                    "seed {seed}"
                );
            }

            // A trial change gives what the same real change gives. The next round shows that it left no trace.
            let leaver = engine.store().objects(Kind::Pod).next().cloned();
            let mut trial = engine.trial();
            if let Some(leaver) = leaver {
                trial.remove(&leaver.meta().uid);
                twin.remove(Kind::Pod, leaver.key());
            }
            if let Some(&node) = trial.node_ids().first() {
                trial.place(&probes[0], node);
                twin.put(
                    Pod { node: Some(trial.node_info(node).name.clone()), ..Pod::clone(&probes[0]) }.into(),
                );
            }
            assert_eq!(
                answers(&mut trial, &probes[1]),
                answers(&mut twin.trial(), &probes[1]),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn counts_survive_the_census_being_taken_anew() {
    let shy = |name| {
        let term = serde_json::json!({"labelSelector": app("shy"), "topologyKey": HOSTNAME});
        pod(name, "1m")
            .label("app", "shy")
            .with("spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution.0", term)
    };
    let engine = &mut engine_of(
        &[node("n1", "1"), node("n2", "1"), shy("first").on("n1").stored()].each_ref().map(converted),
    );
    // Each of these leaves a cohort behind.
    for number in 0..5000 {
        let passing = converted(&pod("passing", "1m").label("run", &number.to_string()).on("n2").stored());
        engine.put(passing.clone());
        engine.remove(Kind::Pod, passing.key());
    }
    let answers = answers(&mut engine.trial(), &as_pod(&shy("second")));
    assert_eq!((answers["n1"], answers["n2"].is_ok()), (Err(Rejection::AntiAffinity), true));
}
