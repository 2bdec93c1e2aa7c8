//! Input as other tools write it: bundles, dumps, archives, Helm's output and GitOps folders.

#![cfg(test)]

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use flate2::write::GzEncoder;
use holdfast_input::{Input, InputError, Origin, read, read_in, read_text};
use holdfast_model::{Pod, Variant, Workload};
use holdfast_protocol::Topic;
use serde_json::{Value, json};

const NODE: &str = "apiVersion: v1\nkind: Node\nmetadata:\n  name: n1\n";
const BUDGET: &str =
    "apiVersion: policy/v1\nkind: PodDisruptionBudget\nmetadata:\n  name: web\nspec:\n  minAvailable: 1\n";
const BOTH: [&str; 2] = ["Node/n1", "PodDisruptionBudget/web"];

type Files<'a> = [(&'a str, &'a [u8])];

/// Writes the files to a new folder, and reads `path` in it.
fn read_among(files: &Files<'_>, path: &str) -> Result<Input, InputError> {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    read(&[folder.path().join(path)])
}

fn read_file(bytes: impl AsRef<[u8]>) -> Result<Input, InputError> {
    read_among(&[("in", bytes.as_ref())], "in")
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn tar(files: &Files<'_>) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, *bytes).unwrap();
    }
    archive.into_inner().unwrap()
}

fn names(input: &Input) -> Vec<String> {
    input.objects.iter().map(|object| object.value.to_string()).collect()
}

#[track_caller]
fn assumes(input: &Input, topic: Topic, words: &str) {
    let says = input.assumptions.iter().any(|own| own.topic == topic && own.message.contains(words));
    assert!(says, "{words}: {:#?}", input.assumptions);
}

#[track_caller]
fn refuses(outcome: Result<Input, InputError>, words: &str) {
    let message = outcome.map(|input| names(&input)).unwrap_err().to_string();
    assert!(message.contains(words) && message.len() < 700, "{words}: {message:.700}");
}

fn dumped(name: &str, spec: Value) -> Value {
    json!({"metadata": {"name": name, "uid": format!("uid-{name}")}, "spec": spec})
}

fn dumped_as(version: &str, kind: &str, spec: Value) -> Value {
    let mut object = dumped("odd", spec);
    (object["apiVersion"], object["kind"]) = (version.into(), kind.into());
    object
}

fn workload_spec(replicas: u32, pod: Value) -> Value {
    let labels = json!({"app": "web"});
    json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}})
}

fn containers() -> Value {
    json!({"containers": [{"name": "main"}]})
}

#[test]
fn gzip_is_told_by_its_bytes_and_found_in_folders() {
    let joined = [gzip(NODE), gzip(format!("---\n{BUDGET}"))].concat();
    assert_eq!(names(&read_file(&joined).unwrap()), BOTH);
    for name in ["b.yaml.gz", "b.JSON.GZ", "b.gz"] {
        let input = read_among(&[("a.yaml", NODE.as_bytes()), (name, &gzip(BUDGET))], "").unwrap();
        assert_eq!(names(&input), BOTH);
    }
    refuses(read_file(gzip(BUDGET.replace(": 1", ": one"))), "in:6: ");
    let cut = &joined[..joined.len() - 12];
    refuses(read_among(&[("a.yaml", NODE.as_bytes()), ("b.yaml.gz", cut)], ""), "cut short");
    refuses(read_file(b"PK\x03\x04rest"), "unzip it");
}

#[test]
fn a_support_bundle_reads_the_same_as_a_folder_and_as_an_archive() {
    let sets = json!([dumped("web-1", workload_spec(1, containers()))]).to_string();
    let budgets = json!({"metadata": {}, "items": [dumped("web", json!({"minAvailable": 1}))]}).to_string();
    let events = json!([dumped("started", json!({}))]).to_string();
    let files: &Files<'_> = &[
        ("b/analysis.json", br#"[{"name": "node.count", "severity": "warn"}]"#),
        ("b/cluster-info/cluster_version.json", br#"{"info": {"major": "1"}, "string": "v1.34.1"}"#),
        (
            "b/cluster-resources/cronjobs/shop.json",
            br#"{"kind": "CronJobList", "apiVersion": "batch/v1", "items": []}"#,
        ),
        (
            "b/cluster-resources/custom-resources/a.example.test/shop.yaml",
            b"- kind: Disk\n  spec:\n    ip: ***HIDDEN***:80\n    ***HIDDEN***: 1\n    ***HIDDEN***: 2",
        ),
        ("b/cluster-resources/deployments-errors.json", b""),
        ("b/cluster-resources/events/jobs.json", events.as_bytes()),
        (
            "b/cluster-resources/nodes.json",
            br#"{"kind": "NodeList", "items": [{"metadata": {"name": "n1"}}]}"#,
        ),
        ("b/cluster-resources/pod-disruption-budgets/shop.json", budgets.as_bytes()),
        ("b/cluster-resources/pods/logs/shop/web/main.log", b"\xff{"),
        ("b/cluster-resources/pvs-errors.json", br#"["persistentvolumes is forbidden"]"#),
        ("b/cluster-resources/replicasets/shop.json", sets.as_bytes()),
        ("b/._analysis.json", b"\0\x05"),
    ];
    let archive = tar(files);
    let in_folder = read_among(&[("bundle.tgz", &gzip(&archive))], "");
    for input in [read_among(files, "b"), read_file(&archive), read_file(gzip(&archive)), in_folder] {
        let input = input.unwrap();
        assert_eq!(names(&input), ["Node/n1", "PodDisruptionBudget/web", "ReplicaSet/web-1"]);
        assumes(&input, Topic::Input, "Skipped 3 documents without a Kubernetes object");
        assumes(&input, Topic::Input, "Skipped 1 file not named as YAML or JSON");
        assumes(&input, Topic::MissingObject, "could change the outcome: PersistentVolume");
        assumes(&input, Topic::NotModelled, "play no part: 1 Disk, 1 events");
        assumes(&input, Topic::Input, "Skipped 1 empty file");
        assert_eq!(input.assumptions.len(), 5, "{:#?}", input.assumptions);
    }
    let packed = gzip(&archive);
    refuses(read_file(&packed[..packed.len() - 4]), "cut short");
    assert!(read_file(&archive[..archive.len() / 2 + 7]).is_err());
    refuses(read_file(tar(&[("x/pdb.yaml", BUDGET.replace(": 1", ": [").as_bytes())])), "in/x/pdb.yaml:");
}

#[test]
fn a_dump_may_have_the_text_null_for_null() {
    let mut pod = dumped_as("v1", "Pod", json!({"containers": [{"name": "main", "ports": "null"}]}));
    pod["status"] = json!({"conditions": [{"type": "Ready", "status": "True", "lastProbeTime": "null"}]});
    let list = json!({"apiVersion": "v1", "kind": "List", "metadata": {"continue": "null"}, "items": [pod]});
    let input = read_text("in", &list.to_string()).unwrap();
    assert_eq!((names(&input), input.assumptions), (vec!["Pod/odd".to_owned()], Vec::new()));
    refuses(read_text("in", &BUDGET.replace(": 1", ": 'null'")), "expected a whole number");
}

#[test]
fn the_logs_in_a_cluster_info_dump_are_skipped() {
    let start = b"==== START logs for container main of pod shop/web ====\n".as_slice();
    let log = b"{\"kind\": \"Node\", \"metadata\": {\"name\": \"logged\"}}\n\xff no line end".as_slice();
    let end = b"==== END logs for container main of pod shop/web ====\n".as_slice();
    let list = |kind: &str, name: &str| {
        format!("{}\n", json!({"kind": kind, "items": [{"metadata": {"name": name}}]}))
    };
    let json = (list("NodeList", "n1"), list("PodDisruptionBudgetList", "web"), 5);
    for (before, after, line) in [json, (NODE.to_owned(), format!("---\n{BUDGET}"), 9)] {
        let input = read_file([before.as_bytes(), start, log, end, after.as_bytes()].concat()).unwrap();
        assert_eq!(names(&input), BOTH);
        assert_eq!(Origin::lines(&[&input.objects[1].origin]), [line]);
        assumes(&input, Topic::Input, "leaves out PodDisruptionBudgets");
        refuses(read_file([before.as_bytes(), start, log].concat()), "cut short");
    }
}

#[test]
fn of_helms_output_only_what_an_install_makes_is_read() {
    let hook = |event: &str| {
        let metadata = json!({"name": event, "annotations": {"helm.sh/hook": event}});
        json!({"kind": "Pod", "metadata": metadata, "spec": containers()})
    };
    let (test, migration) = (hook("test"), hook("pre-upgrade"));
    let text = format!(
        "Release \"web\" has been upgraded. Happy Helming!\nNAME: web\nNAMESPACE: shop\nSTATUS: pending-upgrade\n\
         REVISION: 2\nCOMPUTED VALUES:\nkind: Deployment\n\nHOOKS:\n---\n{test}\n---\n{migration}\nMANIFEST:\n---\n\
         # Source: web/templates/pdb.yaml\n{BUDGET}\nNOTES:\n1. Run this: {{ a\nkind: Secret\n---\n{NODE}"
    );
    for text in [text.replace('\n', "\r\n"), text] {
        let input = read_text("in", &text).unwrap();
        assert_eq!(names(&input), ["Pod/pre-upgrade", "PodDisruptionBudget/web", "Node/n1"]);
        assert_eq!(input.objects[1].value.meta().namespace(), "shop");
        assumes(&input, Topic::NotModelled, "1 Pod (a Helm hook");
        refuses(read_text("in", &text.replace("minAvailable: 1", "minAvailable: one")), "in:22: ");
    }
    let pulled =
        format!("Pulled: example.test/web:1\nDigest: sha256:00\n---\n{NODE}---\n# empty\n---\n{BUDGET}");
    assert_eq!(names(&read_text("in", &pulled).unwrap()), BOTH);
}

#[test]
fn a_key_may_be_repeated_only_with_the_same_value() {
    let labelled = |second: &str| {
        format!("{NODE}  labels:\n    tier: 1\n    app: web\n    tier: {second}\n---\n{BUDGET}")
    };
    let input = read_text("in", &labelled("'1'")).unwrap();
    assert_eq!(names(&input), BOTH);
    assert_eq!(input.objects[0].value.meta().labels.get("tier").unwrap(), "1");
    refuses(read_text("in", &labelled("2")), "in:8: ");
    refuses(read_text("in", &format!("{NODE}{BUDGET}")), "\"apiVersion\" is repeated with another value");
}

#[test]
fn what_is_no_object_is_counted_but_a_damaged_manifest_is_refused() {
    let beside =
        |name: &str, text: &str| read_among(&[("a.yaml", NODE.as_bytes()), (name, text.as_bytes())], "");
    for (name, text) in [
        ("values.yaml", "replicaCount: 3\n"),
        ("values.yaml", "kind: DaemonSet\nimage: {tag: 1.10}\n"),
        ("Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n"),
        ("playbook.yml", "- hosts: all\n"),
        ("notes.yaml", "just some words"),
        ("tsconfig.json", "{\"a\": 1, // why\n ]"),
        ("schema.json", r#"{"type": "array", "items": {"type": "string"}}"#),
        (
            "kustomization.yaml",
            "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nresources: [a.yaml]",
        ),
    ] {
        let input = beside(name, text).unwrap();
        assert_eq!(names(&input), ["Node/n1"]);
        assumes(&input, Topic::Input, "Skipped 1 document without a Kubernetes object");
        assumes(&input, Topic::Input, name);
    }
    for (text, words) in [
        (BUDGET.replace("  name", "\tname: ["), "cannot be read as YAML"),
        (BUDGET.replace("kind", "Kind"), "kind is missing"),
        (BUDGET.replace("spec:", "---\nspec:"), "kind is missing"),
        ("apiVersion: policy/v1\n".to_owned(), "kind is missing"),
        ("kind: Scenario\nsteps: []".to_owned(), "unknown field"),
        (r#"{"apiVersion": "v1", "items": [{"#.to_owned(), "cut short"),
    ] {
        refuses(beside("b.yaml", &text), words);
    }
    refuses(beside("kustomization.yaml", "patches: ["), "cannot be read as YAML");
    refuses(read_text("values.yaml", "replicaCount: 3"), "found only 1 document without a Kubernetes object");
}

#[test]
fn what_must_be_rendered_is_refused_with_that_advice() {
    let overlay = |kustomization: &str, path: &str| {
        let patch = b"apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec: {replicas: 5}";
        let files: &Files<'_> = &[
            ("base/all.yaml", NODE.as_bytes()),
            ("prod/a-patch.yaml", patch),
            ("prod/kustomization.yaml", kustomization.as_bytes()),
        ];
        refuses(read_among(files, path), "render it first with `kustomize build`");
        refuses(read_file(tar(&files[1..])), "render it first with `kustomize build`");
    };
    overlay("resources: [../base]\npatches: [{path: a-patch.yaml}]", "");
    overlay("namespace: shop", "prod");
    overlay("resources: [../../base]", "prod");
    overlay("resources: ['https://example.test/base']", "prod/kustomization.yaml");
    refuses(
        read_text("in", "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization"),
        "kustomize build",
    );
    let of_flux = b"apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nspec: {path: ./apps}";
    let input = read_among(&[("a.yaml", NODE.as_bytes()), ("kustomization.yaml", of_flux)], "").unwrap();
    assumes(&input, Topic::NotModelled, "1 Kustomization.kustomize.toolkit.fluxcd.io");

    for text in [
        BUDGET.replace(": 1", ": {{ .Values.least }}"),
        BUDGET.replace(": web", ": \"{{ .Release.Name }}\""),
        BUDGET.replace(": web", ": '{{.Release.Name}}'"),
        format!("{{{{- if .Values.pdb }}}}\n{BUDGET}{{{{- end }}}}\n"),
        "{{ include \"common.budget\" . }}\n".to_owned(),
    ] {
        refuses(
            read_among(&[("a.yaml", NODE.as_bytes()), ("templates/b.yaml", text.as_bytes())], ""),
            "with Helm",
        );
    }
}

#[test]
fn a_list_is_refused_wherever_it_is_cut_among_its_items() {
    let item = |object: &str| format!("- {}\n", object.trim_end().replace('\n', "\n  "));
    let items = format!("apiVersion: v1\nitems:\n{}{}", item(NODE), item(BUDGET));
    assert_eq!(names(&read_text("in", &format!("{items}kind: List\n")).unwrap()), BOTH);
    for length in "apiVersion: v1\nitems:".len()..=items.len() {
        refuses(read_text("in", &items[..length]), "cut short");
    }
    refuses(
        read_text("in", &format!("{items}kind: List\nmetadata: {{continue: eyJ2}}")),
        "one page of several",
    );
}

#[test]
fn an_object_that_an_api_server_accepted_is_approximated() {
    let deployment = |pod: Value| dumped_as("apps/v1", "Deployment", workload_spec(1, pod));
    let with = |key: &str, value: Value| json!({"containers": [{"name": "main"}], key: value});
    let claim = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data\n"}}]);
    let scope = json!({"matchExpressions": [{"scopeName": "FromTheFuture", "operator": "Exists"}]});
    for object in [
        deployment(with("volumes", claim.clone())),
        deployment(with("tolerations", json!([{"key": "a", "operator": "Gt", "value": "1"}]))),
        deployment(with("overhead", json!({"cpu": "-1"}))),
        dumped_as("v1", "ResourceQuota", json!({"scopeSelector": scope})),
        dumped_as(
            "autoscaling.k8s.io/v1",
            "VerticalPodAutoscaler",
            json!({"updatePolicy": {"updateMode": "New"}}),
        ),
    ] {
        let input = read_text("in", &object.to_string()).unwrap();
        assert_eq!(input.objects.len(), 1);
        assumes(&input, Topic::NotModelled, "an API server accepted it, so it is approximated");
        refuses(read_text("in", &object.to_string().replace("uid-odd", "")), "expected");
    }
    let input = read_text("in", &dumped_as("v1", "Pod", with("volumes", claim)).to_string()).unwrap();
    assert_eq!(Pod::within(&input.objects[0].value).unwrap().claims().next().unwrap().name, "data\n");

    let vast = dumped_as("apps/v1", "Deployment", workload_spec(2_000_000_000, containers()));
    let input = read_text("in", &vast.to_string()).unwrap();
    assert_eq!(Workload::within(&input.objects[0].value).unwrap().wanted(), 5000);
    assumes(&input, Topic::NotModelled, "it asks for 2000000000 pods");

    let group = dumped_as("scheduling.k8s.io/v1beta1", "PodGroup", json!({})).to_string();
    for text in [group.replace("uid-odd", ""), group] {
        assumes(&read_text("in", &format!("{NODE}---\n{text}")).unwrap(), Topic::NotModelled, "1 PodGroup");
    }
    refuses(read_text("in", &dumped_as("v1", "Pod", Value::Null).to_string()), "expected a pod spec");
}

#[test]
fn a_namespace_is_given_only_to_objects_that_name_none() {
    let folder = tempfile::tempdir().unwrap();
    let path: PathBuf = folder.path().join("in.yaml");
    let placed = BUDGET.replace("name: web", "name: db\n  namespace: data");
    fs::write(&path, format!("{NODE}---\n{BUDGET}---\n{placed}")).unwrap();
    let input = read_in(&[path], Some("shop".into())).unwrap();
    let namespaces: Vec<_> = input.objects.iter().map(|own| own.value.meta().namespace().as_str()).collect();
    assert_eq!(namespaces, ["", "shop", "data"]);
}

#[test]
fn names_and_nodes_past_their_limits_are_refused() {
    let group = |name: &str, size: usize| {
        let spec = json!({"size": size, "template": {"allocatable": {"cpu": 1}}});
        json!({"kind": "NodeGroup", "metadata": {"name": name}, "spec": spec})
    };
    let named = |length: usize| NODE.replace("n1", &"n".repeat(length));
    assert!(read_text("in", &named(253)).is_ok());
    let dumped_name = format!("{}  uid: u\n", named(1 << 20));
    for text in [named(254), named(1 << 20), dumped_name, group(&"g".repeat(254), 1).to_string()] {
        refuses(read_text("in", &text), "expected at most 253 characters");
    }
    refuses(read_text("in", &format!("{NODE}  labels: {{a: {}}}", "v".repeat(2000))), "at most 1024");

    let groups = |count: usize, size| (0..count).map(move |number| group(&format!("g{number}"), size));
    assert!(read_text("in", &Value::from_iter(groups(5, 20_000)).to_string()).is_ok());
    refuses(
        read_text("in", &Value::from_iter(groups(45, 20_000)).to_string()),
        "120000 nodes; expected at most",
    );
    let scale = |number| json!({"at": "1s", "scale": format!("nodegroup/g{number}"), "replicas": 20_000});
    let scenario = json!({"kind": "Scenario", "spec": {"steps": Value::from_iter((0..6).map(scale))}});
    refuses(
        read_text("in", &Value::from_iter(groups(6, 0).chain([scenario])).to_string()),
        "nodes; expected at most",
    );
}

#[test]
fn each_environment_is_an_alternative_with_its_own_manifests() {
    let manifest = |kind: &str, environment: &str| {
        format!("{{kind: {kind}, metadata: {{name: web, labels: {{env: {environment}}}}}}}\n---\n")
    };
    let environments = |input: Input| -> Vec<String> {
        let labels = |input: Input| {
            let labels = input.objects.iter().filter_map(|own| own.value.meta().labels.get("env"));
            labels.map(|label| label.as_str()).collect::<Vec<_>>().join(" ")
        };
        input.alternatives().unwrap().into_iter().map(labels).collect()
    };
    let parts =
        [("Service", "dev"), ("Service", "prod"), ("Lease", "prod"), ("Service", "test"), ("Lease", "test")];
    let texts = parts.map(|(kind, environment)| manifest(kind, environment));
    for layout in ["ENV/KIND.yaml", "KIND/ENV.yaml", "ENV-KIND.yaml"] {
        let paths = parts.map(|(kind, environment)| layout.replace("ENV", environment).replace("KIND", kind));
        let files: Vec<_> =
            paths.iter().zip(&texts).map(|(path, text)| (path.as_str(), text.as_bytes())).collect();
        let found = environments(read_among(&files, "").unwrap());
        assert!(["prod prod", "test test"].iter().all(|own| found.contains(&own.to_string())), "{found:?}");
        assert_eq!(found.len(), 3, "{found:?}");
    }
    assert_eq!(environments(read_text("in", &texts[1..].concat()).unwrap()), ["prod prod", "test test"]);
    assert_eq!(environments(read_text("in", &texts[0].repeat(2)).unwrap()), ["dev dev"]);
}

const WEB: &str = "{apiVersion: v1, kind: Namespace, metadata: {name: web}}";

#[test]
fn an_object_of_one_environment_stays_out_of_the_others() {
    let service = |port: u32| {
        format!("{{apiVersion: v1, kind: Service, metadata: {{name: web, labels: {{port: p{port}}}}}}}")
    };
    let (ours, theirs) = (service(1), service(2));
    let budget =
        "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {minAvailable: 2}}";
    let files = [
        ("prod/web.yaml", ours.as_bytes()),
        ("prod/budget.yaml", budget.as_bytes()),
        ("staging/web.yaml", theirs.as_bytes()),
    ];
    let alternatives = read_among(&files, "").unwrap().alternatives().unwrap();
    assert_eq!(alternatives.iter().map(|input| input.objects.len()).collect::<Vec<_>>(), [2, 1]);
}

#[test]
fn a_kustomization_must_list_just_the_manifests_beside_it() {
    let with = |list: &str| {
        read_among(
            &[
                ("kustomization.yaml", list.as_bytes()),
                ("a.yaml", WEB.as_bytes()),
                ("b.yaml", WEB.as_bytes()),
            ],
            "",
        )
    };
    assert!(with("resources: [./a.yaml, b.yaml]").is_ok());
    refuses(with("resources: [a.yaml]"), "leaves out");
    refuses(with("resources: [a.yaml, b.yaml, gitlab.test/org/repo]"), "is not there");
}

#[test]
fn a_packaged_chart_in_a_folder_is_skipped_and_a_dump_in_a_folder_lacks_budgets() {
    let chart = gzip(tar(&[
        ("redis/Chart.yaml", b"name: redis"),
        ("redis/templates/a.yaml", b"kind: {{ .Values.kind }}\nmetadata: {}"),
    ]));
    let empty = br#"{"apiVersion": "v1", "kind": "ReplicationControllerList", "items": []}"#;
    let files = [
        ("charts/redis-1.0.tgz", &chart[..]),
        ("web.yaml", WEB.as_bytes()),
        ("default/replication-controllers.json", empty),
    ];
    assert_eq!(read_among(&files, "").unwrap().forbidden, [holdfast_model::Kind::PodDisruptionBudget]);
}
