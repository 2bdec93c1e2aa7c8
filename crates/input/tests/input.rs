//! Files as people have them, and files that must be refused.

#![cfg(test)]

use std::fs;
use std::path::PathBuf;

use holdfast_codec::from_api;
use holdfast_input::{Input, read, read_text};
use holdfast_model::{Kind, Object, Pod, Resource, Selector, Strategy, Variant, Workload};
use serde_json::json;

const CLEAN: &str = "\
apiVersion: v1
kind: Node
metadata: {name: n1}
status:
  allocatable: {cpu: 2, memory: 1Gi}
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  containers:
  - name: main
    resources:
      requests: {cpu: 100m}
";

const NODE: &str =
    r#"{"metadata": {"name": "n1"}, "status": {"allocatable": {"cpu": "2000m", "memory": 1073741824}}}"#;
const POD: &str = r#"{"metadata": {"name": "web", "labels": null}, "spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": 0.1}}}]}}"#;

fn objects(input: Input) -> Vec<Object> {
    input.objects.into_iter().map(|located| located.value).collect()
}

fn parsed(text: &str) -> Vec<Object> {
    objects(read_text("in.yaml", text).unwrap())
}

fn error(text: &str) -> String {
    read_text("in.yaml", text).unwrap_err().to_string()
}

fn of_kind(kind: &str, object: &str) -> String {
    object.replacen('{', &format!(r#"{{"kind": "{kind}", "#), 1)
}

#[test]
fn every_shape_of_the_same_objects_reads_the_same() {
    let (node, pod) = (of_kind("Node", NODE), of_kind("Pod", POD));
    for text in [
        format!("# only a comment\n---\n---\n{CLEAN}\n---\n...\n"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace("cpu: 2,", "cpu: 2e0,").replace("100m", "'.1'"),
        CLEAN.replace("{name: n1}", "&shared {name: n1}\nextra: {<<: *shared}"),
        format!("{node}\n{pod}"),
        format!("{node}\n---\n{pod}"),
        format!("[{node}, {pod}]"),
        format!(r#"{{"items": [{node}, {pod}], "kind": "List"}}"#),
        format!(r#"{{"items": [{NODE}], "kind": "NodeList"}} {{"kind": "PodList", "items": [{POD}]}}"#),
        format!(r#"{{"items": [{NODE}, {POD}]}}"#),
        format!("kind: List\nitems:\n- {{kind: NodeList, items: [{NODE}]}}\n- {pod}"),
    ] {
        assert_eq!(parsed(&text), parsed(CLEAN), "{text}");
    }
}

#[test]
fn encodings_and_directories_read_the_same() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    };
    let marked = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect::<Vec<u8>>();
    let (node, pod) = CLEAN.split_once("---\n").unwrap();
    for (name, text) in [
        ("a.YAML", node),
        ("sub/b.yml", pod),
        (".git/c.yaml", "["),
        ("README.md", "["),
        ("kustomization.yaml", "resources: [a.YAML, sub]"),
    ] {
        write(&format!("tree/{name}"), text.as_bytes());
    }
    let paths = [
        write("bom", marked.as_bytes()),
        write("joined", format!("\u{feff}{node}---\n\u{feff}{pod}").as_bytes()),
        write("le", &utf16(u16::to_le_bytes)),
        write("be", &utf16(u16::to_be_bytes)),
        folder.path().join("tree"),
    ];
    for path in paths {
        assert_eq!(objects(read(std::slice::from_ref(&path)).unwrap()), parsed(CLEAN), "{}", path.display());
    }
    let message = |path: PathBuf| read(&[path]).unwrap_err().to_string();
    assert!(
        message(write("latin1.yaml", b"kind: Caf\xe9"))
            .ends_with("latin1.yaml: expected text in UTF-8, or in UTF-16 with a byte-order mark")
    );
    let sparse = write("huge.yaml", b"");
    fs::File::options().write(true).open(&sparse).unwrap().set_len(2 << 30).unwrap();
    assert!(message(sparse).ends_with("larger than the limit of 1 GiB for one file"));
}

#[test]
fn a_file_that_a_step_applies_is_found_beside_its_scenario_and_comes_later() {
    let folder = tempfile::tempdir().unwrap();
    let (node, pod) = CLEAN.split_once("---\n").unwrap();
    let dated =
        "{apiVersion: v1, kind: Namespace, metadata: {name: a, creationTimestamp: '2030-01-01T00:00:00Z'}}";
    fs::write(folder.path().join("later.yaml"), format!("{pod}\n---\n{dated}")).unwrap();
    fs::write(
        folder.path().join("main.yaml"),
        format!("{node}---\nkind: Scenario\nspec: {{steps: [{{at: 1m, apply: [later.yaml]}}]}}"),
    )
    .unwrap();
    let input = read(&[folder.path().to_owned()]).unwrap();
    assert!(input.assumptions[0].message.contains("later.yaml: a step applies it"));
    assert_eq!(input.newest_time, None);
    assert_eq!(objects(input), parsed(node));
}

#[test]
fn errors_give_the_line_and_what_was_expected() {
    let scenario = |spec: &str| format!("{CLEAN}---\nkind: Scenario\nspec:\n  {spec}");
    let bad_json = "{\"kind\": \"List\", \"items\": [\n{\"kind\": \"Secret\"},\n{\"kind\": \"Node\",\n\"metadata\": {\"name\": [1]}}]}";
    for (text, line, expected) in [
        (
            CLEAN.replace("100m", "100mb"),
            14,
            "Pod/web: spec.containers[0].resources.requests.cpu: expected a quantity such as 500m, 2, 1.5Gi or 1e9, found \"100mb\"",
        ),
        (format!("---\n---\n{}", CLEAN.replace("cpu: 2", "cpu: -2")), 7, "not negative"),
        (CLEAN.replace("{name: web}", "{}"), 9, "name is missing"),
        (CLEAN.replace("{name: web}", "{name: web, labels: {v: 1.10}}"), 9, "put it in quotes"),
        (CLEAN.replace("kind: Pod", "kind: pod"), 8, "expected Pod, found \"pod\""),
        (CLEAN.replace("{cpu: 100m}", "{cpu: 100m]"), 14, "cannot be read as YAML"),
        (CLEAN.replace("spec:", "spec: {}\nspec:"), 11, "cannot be read as YAML"),
        (format!("{}\n{bad_json}", of_kind("Node", NODE)), 5, "expected text, found a list"),
        (bad_json.replace("[1]", "[1"), 4, "cannot be read as JSON"),
        ("just some words".to_owned(), 1, "expected a Kubernetes object"),
        ("spec: {replicas: 3}".to_owned(), 1, "kind is missing"),
        (scenario("duration: 30"), 18, "expected a duration such as 30s"),
        (scenario("settings: {preemption-wiat: 1m}"), 18, "did you mean \"preemption-wait\"?"),
        (scenario("steps:\n  - {at: 1m, restart: all}\n  - {at: 1m}"), 20, "expected exactly one of apply"),
        (scenario("steps: [{at: 1m, delete: web}]"), 18, "expected kind/name"),
        (scenario("steps: [{at: 1m, scale: deployment/web}]"), 18, "replicas is missing"),
        (scenario("steps: [{at: 1m, apply: [nowhere.yaml]}]"), 18, "cannot apply nowhere.yaml"),
        (
            scenario("steps: [{at: 1m, fail: pod/web}]"),
            18,
            "expected node/NAME, zone/NAME, runtime/NODE, api-server",
        ),
        (scenario("expect: [{of: pod/web, runing: 1}]"), 18, "did you mean \"running\"?"),
        (
            scenario("steps: []").replace("kind: Scenario", "apiVersion: holdfast.io/v1\nkind: Scenario"),
            16,
            "expected holdfast.dev/v1alpha1",
        ),
    ] {
        let message = error(&text);
        assert!(message.starts_with(&format!("in.yaml:{line}: ")) && message.contains(expected), "{message}");
    }
}

#[test]
fn objects_that_no_api_server_would_take_are_refused() {
    let template = "template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a}]}}";
    for (kind, spec, expected) in [
        ("Pod", "containers: []".to_owned(), "at least one container"),
        ("ReplicaSet", template.replace("a: b", ""), "expected a selector"),
        ("ReplicaSet", format!("selector: {{matchLabels: {{a: c}}}}, {template}"), "matches the labels"),
        (
            "Deployment",
            format!("strategy: {{rollingUpdate: {{maxSurge: 0, maxUnavailable: 0%}}}}, {template}"),
            "more than 0",
        ),
        ("PodDisruptionBudget", "minAvailable: 150%".to_owned(), "at most 100%"),
        ("PodDisruptionBudget", "selector: {app: web}".to_owned(), "unknown field"),
    ] {
        let message = error(&format!("{{kind: {kind}, metadata: {{name: a}}, spec: {{{spec}}}}}"));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn input_with_nothing_to_simulate_is_refused() {
    for text in ["", "# nothing\n---\n", "{\"kind\": \"List\", \"items\": []}"] {
        assert!(error(text).ends_with("found none"), "{text}");
    }
    assert!(error("kind: Secret").ends_with("found only 1 Secret"));
}

#[test]
fn bombs_are_refused() {
    let laughs: String = (1..12)
        .map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)))
        .collect();
    let long_text = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(10_000));
    let deep_block: String = (0..1000).map(|depth| format!("{}a:\n", " ".repeat(depth))).collect();
    for text in [
        format!("a0: &a0 [x]\n{laughs}"),
        long_text,
        "[".repeat(100_000),
        "{\"a\":".repeat(100_000),
        deep_block,
    ] {
        let message = error(&text);
        assert!(message.contains("cannot be read as") && message.len() < 400, "{message:.400}");
    }
}

#[test]
fn what_is_skipped_or_doubtful_is_listed() {
    let others = "---\nkind: Secret\n---\nkind: Secret\n---\nkind: ResourceClaim\n---\n{apiVersion: serving.knative.dev/v1, kind: Service}";
    let input =
        read_text("in.yaml", &format!("{}{others}", CLEAN.replace("    resources:", "    resource:")))
            .unwrap();
    assert_eq!(
        input.assumptions.iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "Pod/web: spec.containers.resource: this field is unknown, and is ignored; did you mean \"resources\"?",
            "Left out, though they could change the outcome: 1 ResourceClaim",
            "Skipped, and taken to play no part: 2 Secret, 1 Service.serving.knative.dev",
        ]
    );
}

#[test]
fn old_api_versions_keep_their_old_meaning() {
    let template = "template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a}]}}";
    let text = format!(
        "{{apiVersion: extensions/v1beta1, kind: DaemonSet, metadata: {{name: a}}, spec: {{{template}}}}}\n---\n\
         {{apiVersion: policy/v1beta1, kind: PodDisruptionBudget, metadata: {{name: a}}, spec: {{selector: {{}}}}}}"
    );
    let [Object::Workload(set), Object::Budget(budget)] = &parsed(&text)[..] else { panic!("other kinds") };
    assert!(matches!(&set.strategy, Strategy::DaemonSet(settings) if settings.rolling.is_none()));
    assert_eq!(
        (&set.selector, &budget.selector),
        (&Selector::of_labels(&set.template.labels), &Selector::nothing())
    );
}

#[test]
fn a_template_digest_sees_every_change_but_no_default() {
    let digest = |container: &str| {
        let text = format!(
            "kind: Deployment\nmetadata: {{name: a}}\nspec:\n  template:\n    metadata: {{labels: {{a: b}}}}\n    spec: {{containers: [{container}]}}"
        );
        Workload::within(&parsed(&text)[0]).unwrap().template.digest
    };
    let plain = digest("{image: 'a:1', resources: {limits: {cpu: 1}}, env: [{name: A, value: x}]}");
    assert_eq!(
        plain,
        digest(
            "{env: [{value: x, name: A}], image: 'a:1', imagePullPolicy: IfNotPresent, resources: {limits: {cpu: 1000m}, requests: {}}}"
        )
    );
    assert_ne!(plain, digest("{image: 'a:1', resources: {limits: {cpu: 1}}, env: [{name: A, value: y}]}"));
}

#[test]
fn pods_with_one_generate_name_stay_apart() {
    let pod = CLEAN.split_once("---\n").unwrap().1.replace("name: web", "generateName: web-");
    let names: Vec<_> = parsed(&format!("{pod}---\n{pod}")).iter().map(ToString::to_string).collect();
    assert_eq!(names, ["Pod/web-00001", "Pod/web-00002"]);
}

#[test]
fn a_live_pod_that_is_not_understood_still_takes_its_room() {
    let spec = json!({"containers": [{"resources": {"requests": {"cpu": "2"}}}], "tolerations": [{"key": "a", "operator": "Gt", "value": "1"}]});
    let (object, problem) = from_api(Kind::Pod, &json!({"metadata": {"name": "future"}, "spec": spec}));
    let pod = Pod::within(&object).unwrap();
    assert_eq!(
        problem.unwrap().to_string(),
        "spec.tolerations[0].operator: expected one of Equal, Exists, found \"Gt\""
    );
    assert!(pod.spec.unsupported.is_some() && pod.footprint().amount(&Resource::Cpu) == 2000);
}
