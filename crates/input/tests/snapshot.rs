//! What a snapshot keeps, what it leaves out, and how it is read back.

#![cfg(test)]

use std::collections::BTreeSet;

use holdfast_codec::parse_rfc3339;
use holdfast_input::{Gap, Input, Snapshot, Stripped, read_text};
use holdfast_model::{Kind, Object, Variant, Workload};
use serde_json::{Value, json};

const CLUSTER: &str = include_str!("cluster.yaml");
const TAKEN: &str = "2026-02-01T00:00:00Z";

fn originals() -> Vec<Value> {
    serde_saphyr::from_str(CLUSTER).unwrap()
}

fn kind_of(object: &Value) -> Kind {
    Kind::named(object["kind"].as_str().unwrap()).unwrap()
}

fn snapshot_of(objects: &[Value]) -> Snapshot {
    let mut snapshot = Snapshot::new(parse_rfc3339(TAKEN).unwrap());
    for object in objects {
        snapshot.add(kind_of(object), Ok(vec![Stripped::new(kind_of(object), object)]));
    }
    snapshot
}

fn read(text: impl ToString) -> Input {
    read_text("snapshot.json", &text.to_string()).unwrap()
}

fn digest(input: &Input) -> u64 {
    Workload::within(&input.objects[0].value).unwrap().template.digest
}

#[test]
fn nothing_private_is_kept() {
    let mut objects = originals();
    objects.push(json!({"kind": "ConfigMap", "metadata": {"name": "app"}, "data": {"status": "SECRET", "priorities": "SECRET"}}));
    let text = snapshot_of(&objects).to_string();
    assert_eq!(text.lines().filter(|line| line.contains("SECRET")).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn every_kind_reads_back_as_its_original_does() {
    let (original, replayed) = (read(CLUSTER), read(snapshot_of(&originals())));
    let objects = |input: &Input| input.objects.iter().map(|own| own.value.clone()).collect::<Vec<_>>();
    let kinds: BTreeSet<Kind> = objects(&replayed).iter().map(Object::kind).collect();
    assert_eq!(kinds, Kind::ALL.iter().copied().collect());
    assert_eq!(original.objects.len(), replayed.objects.len());
    objects(&original).iter().zip(&objects(&replayed)).for_each(|(a, b)| assert_eq!(a, b));

    let settings = |input: &Input| input.settings.iter().map(|own| own.value.clone()).collect::<Vec<_>>();
    assert_eq!((settings(&replayed).len(), settings(&replayed)), (2, settings(&original)));
}

#[test]
fn a_custom_resource_reads_back_as_its_original_does_without_its_secrets() {
    let template = originals().into_iter().find(|object| kind_of(object) == Kind::Deployment).unwrap()["spec"]["template"].take();
    let canary = json!({"maxSurge": 2, "trafficRouting": {"plugins": "SECRET"}, "analysis": {"args": [{"value": "SECRET"}]}});
    let triggers = json!([{"type": "cpu", "metadata": {"value": "60"}}, {"type": "redis", "metadata": {"value": "SECRET"}}]);
    for (name, spec) in [
        ("Rollout", json!({"replicas": 2, "template": template, "strategy": {"canary": canary}})),
        (
            "ScaledObject",
            json!({"scaleTargetRef": {"name": "web"}, "minReplicaCount": 2, "triggers": triggers}),
        ),
        (
            "Prometheus",
            json!({"replicas": 2, "nodeSelector": {"a": "b"}, "remoteWrite": [{"url": "SECRET"}]}),
        ),
        ("Cluster", json!({"instances": 3, "bootstrap": {"password": "SECRET"}})),
    ] {
        let kind = holdfast_model::custom::CustomKind::named(name).unwrap();
        let original = json!({"apiVersion": kind.api_version, "kind": name, "metadata": {"name": "x", "uid": "u"}, "spec": spec});
        let kept = Stripped::of_custom(kind, &original).to_string();
        assert!(!kept.contains("SECRET"), "{kept}");
        assert_eq!(read(kept).objects[0].value, read(original).objects[0].value);
    }
}

#[test]
fn a_template_differs_by_what_was_left_out_and_by_an_edit_of_what_was_kept() {
    let web = originals().into_iter().find(|object| kind_of(object) == Kind::Deployment).unwrap();
    let mut changed = web.clone();
    changed["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"] = "other".into();
    let text = snapshot_of(&[web]).to_string();
    assert_ne!(digest(&read(snapshot_of(&[changed]))), digest(&read(&text)));
    assert_ne!(digest(&read(text.replace("web:1", "web:2"))), digest(&read(&text)));
}

#[test]
fn its_time_and_its_gaps_are_assumptions() {
    let mut snapshot = snapshot_of(&originals());
    snapshot.add(Kind::PodDisruptionBudget, Err(Gap::Forbidden));
    snapshot.add(Kind::DisruptionLimit, Err(Gap::Absent));
    let input = read(snapshot);
    assert_eq!(input.newest_time, parse_rfc3339(TAKEN));
    for words in
        [[TAKEN, "snapshot"], ["may not list", "PodDisruptionBudget"], ["not serve", "DisruptionLimit"]]
    {
        assert!(
            input.assumptions.iter().any(|own| words.iter().all(|word| own.message.contains(word))),
            "{words:?}"
        );
    }
}

#[test]
fn a_later_format_an_empty_snapshot_and_a_cut_one_are_refused() {
    let text = snapshot_of(&originals()).to_string();
    let later = text.replace(r#""version":1,"#, r#""version":2,"#);
    for (text, cause) in [
        (later.replace(r#""kind":"Pod""#, r#""kind":7"#), "s.json:1: version: this snapshot has format 2"),
        (later.replace(r#""items""#, r#""objects""#), "upgrade holdfast"),
        (snapshot_of(&[]).to_string(), "found none"),
        (text[..text.len() - 3].to_owned(), "cannot be read as"),
    ] {
        let error = read_text("s.json", &text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn it_asks_only_for_the_config_maps_that_autoscalers_and_deschedulers_use() {
    let pod = |command: &str, mounted: &str| {
        let container = json!({"command": command.split(' ').collect::<Value>()});
        let spec =
            json!({"containers": [container], "volumes": [{"name": "v", "configMap": {"name": mounted}}]});
        json!({"kind": "Pod", "metadata": {"name": "p"}, "spec": spec})
    };
    let snapshot = snapshot_of(&[
        pod("./cluster-autoscaler --status-config-map-name ours", "cloud"),
        pod("./cluster-autoscaler --status-config-map-name a,metadata.namespace=b", "cloud"),
        pod("/bin/descheduler --descheduling-interval 5m", "policy"),
        pod("/bin/descheduler --dry-run --v 3", "trial"),
        pod("serve", "app"),
    ]);
    assert_eq!(
        Vec::from_iter(snapshot.config_map_names()),
        ["cluster-autoscaler-priority-expander", "cluster-autoscaler-status", "ours", "policy"]
    );
}
