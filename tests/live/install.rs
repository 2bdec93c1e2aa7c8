//! The chart as a whole: what it installs, what its accounts may do, and what can be seen from outside.

use std::collections::BTreeSet;
use std::process::Command;

use holdfast_model::Kind;
use holdfast_testkit::objects::*;
use holdfast_testkit::{ControlPlane, Kubelet, LIMITED, eventually, wait_until};
use serde_json::{Value, json};

use crate::chart::{self, CHART, DRY_RUN, LEDGER, LOOPS};
use crate::{HOLDFAST, bound_node, fetch, metric, printed, ready_node, verdict, why};

const ALL_LOOPS: [&str; 4] = ["scheduler", "node-lifecycle", "vpa", "autoscaler"];

/// Each as `VERB RESOURCE`, in the namespace `default`.
fn rights_of(plane: &ControlPlane, workload: &str) -> BTreeSet<String> {
    let review =
        object("authorization.k8s.io/v1", "SelfSubjectRulesReview", "").with("spec.namespace", "default");
    std::fs::write(plane.path("review.json"), review.to_string()).unwrap();
    chart::enrol(plane, workload);
    let path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews";
    let answer = plane.kubectl(&format!("create --raw {path} -f review.json --kubeconfig={workload}"));
    let answer: Value = serde_json::from_str(&answer).unwrap();
    let words = |list: &Value| {
        list.as_array().unwrap().iter().map(|own| own.as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let mut rights = BTreeSet::new();
    for rule in answer["status"]["resourceRules"].as_array().unwrap() {
        for resource in words(&rule["resources"]).iter().filter(|own| !own.starts_with("selfsubject")) {
            rights.extend(words(&rule["verbs"]).iter().map(|verb| format!("{verb} {resource}")));
        }
    }
    rights
}

fn writes_of(plane: &ControlPlane, workload: &str) -> Vec<String> {
    let is_read = |right: &String| ["get ", "list ", "watch "].iter().any(|verb| right.starts_with(verb));
    rights_of(plane, workload).into_iter().filter(|right| !is_read(right)).collect()
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn by_default_it_only_watches_and_why_asks_it_with_the_users_own_rights() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    chart::install_with(&plane, &json!({}));
    assert!(api.list(Kind::Deployment).is_empty() && api.list(Kind::DaemonSet).is_empty());
    assert_eq!(writes_of(&plane, LEDGER), ["delete ledgerqueries", "patch ledgerqueries/status"]);
    api.create(&ready_node("n1"));
    let kubelet = Kubelet::start(api);
    let ledger = chart::start(&plane, LEDGER, "");
    let victim = api.create(&pod("web", "1").on("n1").grace(1));
    wait_until("it runs", || kubelet.started().len() == 1);
    api.evict(&victim).unwrap();
    wait_until("it is gone", || api.list(Kind::Pod).is_empty());

    let question = format!("--since 1h --kubeconfig={LIMITED}");
    plane.allow(&[("list", "*")]);
    let refused = eventually("the user may look", || {
        let output = plane.output(HOLDFAST, &format!("why -o json {question}"));
        serde_json::from_slice::<Value>(&output.stdout).ok()
    });
    assert!(
        refused["disruptions"] == json!([]) && refused.to_string().contains("cannot create resource"),
        "{refused}"
    );

    plane.kubectl(&format!("delete clusterrolebinding {LIMITED}"));
    plane.kubectl(&format!("create clusterrolebinding why --clusterrole=holdfast-why --user={LIMITED}"));
    wait_until("the role holds", || {
        plane.try_kubectl(&format!("auth can-i create ledgerqueries --kubeconfig={LIMITED}")).is_ok()
    });
    let remote = eventually("the ledger has it", || {
        Some(why(&plane, &question)["disruptions"].take()).filter(|deaths| deaths[0].is_object())
    });
    assert_eq!(verdict(&remote[0])[..2], ["eviction", "observed"]);
    assert_eq!(remote, why(&plane, "--ledger ledger-holdfast.db")["disruptions"]);
    let text = printed(&plane, &format!("why pod/web {question}"));
    assert!(text.contains("From the ledger in the cluster") && !text.contains("may not list"), "{text}");
    assert!(plane.kubectl("get ledgerqueries").contains("No resources"));

    let evictions = r#"holdfast_terminations_total{kind="Pod",cause="eviction""#;
    wait_until("it is counted", || metric(&ledger, evictions) == Some(1.0));
    assert_eq!(metric(&ledger, "holdfast_unknown_cause_ratio"), Some(1.0), "nothing saw who evicted it");
    assert!(["/healthz", "/readyz"].iter().all(|path| fetch(&ledger, path).contains("200 OK")));
    assert!(fetch(&ledger, "/ledger-holdfast.db").contains("404"));
    for line in ledger.log().lines() {
        assert_eq!(serde_json::from_str::<Value>(line).unwrap()["level"], "INFO", "{line}");
    }

    drop(ledger);
    assert!(printed(&plane, &format!("why {question}")).contains("nothing answered"));
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn with_everything_on_its_pods_are_restricted_its_rights_are_bounded_and_one_command_removes_it() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    let values = json!({"loops": ALL_LOOPS, "dryRun": ALL_LOOPS, "evictionWebhook": "enforce", "guard": {"enabled": true}});
    chart::install_with(&plane, &values);
    plane.kubectl("label namespace default pod-security.kubernetes.io/enforce=restricted");
    for (workload, is_restricted) in
        [(LOOPS, true), (LEDGER, true), (DRY_RUN, true), ("holdfast-guard", false)]
    {
        let mut spec = chart::pod_of(&plane, workload)["spec"].take();
        assert_eq!(spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"], true);
        // The StatefulSet's controller would add the volume.
        spec["containers"][0]["volumeMounts"].take();
        let admitted =
            api.post("/api/v1/namespaces/default/pods?dryRun=All", &pod("try", "1").with("spec", spec));
        assert_eq!(
            admitted.as_ref().err().map(|own| own.message.contains("PodSecurity")),
            (!is_restricted).then_some(true)
        );
    }
    assert_eq!(writes_of(&plane, DRY_RUN), [""; 0]);
    assert_eq!(writes_of(&plane, "holdfast-guard"), ["create events", "patch nodes", "patch nodes/status"]);
    assert!(rights_of(&plane, LOOPS).iter().all(|right| !right.contains('*') && !right.contains("secrets")));
    let create_pod =
        |flags: &str| plane.try_kubectl(&format!("run probe --image=none --kubeconfig={LOOPS} {flags}"));
    wait_until("a real pod is refused", || {
        plane.try_kubectl("delete pod probe -n holdfast").ok();
        create_pod("").is_err_and(|why| why.contains("only as dry runs"))
    });
    create_pod("--dry-run=server").unwrap();

    chart::install_with(&plane, &values.with("namespaces.0", "holdfast"));
    wait_until("no pod outside can be touched", || {
        writes_of(&plane, LOOPS).iter().all(|right| !right.contains(" pods"))
    });

    chart::helm(&plane, "uninstall holdfast");
    let kinds = "clusterroles,roles,deployments,statefulsets,daemonsets,crds,mutatingwebhookconfigurations,validatingwebhookconfigurations";
    wait_until("only holdfast's own definitions are left", || {
        let left = plane.kubectl(&format!("get {kinds} -A -o name"));
        left.lines().filter(|name| name.contains("holdfast")).all(|name| {
            ["disruptionlimits", "instancecatalogs"]
                .iter()
                .any(|kind| name.ends_with(&format!("/{kind}.holdfast.dev")))
        })
    });
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn a_guards_token_changes_only_its_own_node_and_leases() {
    const GUARD: &str = "holdfast-guard";
    let plane = ControlPlane::start();
    let api = &plane.api;
    chart::install(&plane, json!({"guard": {"enabled": true}}));
    api.create_all(&[ready_node("n1"), ready_node("n2")]);
    let own = pod("guard", "1m").on("n1").with("metadata.namespace", "holdfast");
    api.create(&own.with("spec.serviceAccountName", GUARD));
    chart::enrol_with(&plane, GUARD, "--bound-object-kind=Pod --bound-object-name=guard");

    // kubectl reads what it is about to patch, which the guard does not.
    plane.kubectl("create clusterrole status-reader --verb=get --resource=nodes/status");
    plane.kubectl(&format!("create clusterrolebinding status-reader --clusterrole=status-reader --serviceaccount=holdfast:{GUARD}"));

    let as_guard = |command: &str| plane.try_kubectl(&format!("{command} --kubeconfig={GUARD}"));
    let is_refused = |command: &str| as_guard(command).is_err_and(|why| why.contains("a guard may"));
    let taint = |node| format!("taint node {node} --overwrite holdfast.dev/slow-starts:NoSchedule");
    let condition =
        json!({"status": {"conditions": [{"type": "holdfast.dev/SlowStarts", "status": "True"}]}});
    let complain = |node| format!("patch node {node} --subresource=status --patch={condition}");
    wait_until("the policy holds", || is_refused(&format!("{} --dry-run=server", taint("n2"))));
    assert!(is_refused(&taint("n2")) && is_refused(&complain("n2")));
    as_guard(&taint("n1")).unwrap();
    as_guard(&complain("n1")).unwrap();

    let claim = |name: &str, holder: &str| {
        let lease = object("coordination.k8s.io/v1", "Lease", name).with("spec.holderIdentity", holder);
        std::fs::write(plane.path("lease.json"), lease.with("metadata.namespace", "holdfast").to_string())
            .unwrap();
        "create -f lease.json"
    };
    assert!(is_refused(claim("holdfast-guard-0", "n2")) && is_refused(claim("other", "n1")));
    plane.kubectl(claim("holdfast-guard-0", "n2"));
    as_guard(claim("holdfast-guard-1", "n1")).unwrap();
    assert!(is_refused("delete lease holdfast-guard-0 --wait=false"));
    as_guard("delete lease holdfast-guard-1 --wait=false").unwrap();

    // A token that belongs to no pod names no node.
    chart::enrol(&plane, GUARD);
    assert!(is_refused("label node n1 some=thing"));
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn a_confined_scheduler_has_all_the_rights_that_it_needs_and_spares_other_namespaces() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    api.create_all(&[object("v1", "Namespace", "shop"), priority_class(5), ready_node("n1")]);
    chart::install(&plane, json!({"loops": ["scheduler"], "namespaces": ["shop"]}));
    let ours = |name, cpu| pod(name, cpu).with("spec.schedulerName", "holdfast").grace(0);
    let in_shop = |pod: Value| pod.with("metadata.namespace", "shop");
    let outside = [api.create(&ours("bystander", "2").on("n1")), api.create(&ours("stranger", "1m"))];
    api.create(&in_shop(ours("first", "1").on("n1")));
    api.create(&in_shop(ours("second", "1").on("n1")));
    let scheduler = chart::start(&plane, LOOPS, "");

    assert_eq!(bound_node(api, &api.create(&in_shop(ours("urgent", "2").priority(5)))), "n1");
    assert_eq!(outside.each_ref().map(|pod| api.get(pod)), outside);
    assert_eq!(metric(&scheduler, "scheduler_preemption_victims_sum"), Some(2.0));
    wait_until("the limit has counted them", || metric(&scheduler, "holdfast_limit_remaining") == Some(8.0));
    assert!(!scheduler.log().contains("WARN"), "{}", scheduler.log());
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn promtool_passes_the_alerts_and_every_metric_in_them_is_served() {
    let promtool =
        std::env::var("HOLDFAST_TEST_PROMTOOL").expect("HOLDFAST_TEST_PROMTOOL is not set: run scripts/test");
    let rules = format!("{CHART}/files/alerts.yaml");
    for arguments in [
        ["check", "rules", &rules],
        ["test", "rules", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/live/alerts.yaml")],
    ] {
        let output = Command::new(&promtool).args(arguments).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
    }

    let plane = ControlPlane::start();
    chart::install_with(&plane, &json!({"loops": ["scheduler"]}));
    let rendered = chart::helm(&plane, "template holdfast ./chart --set=image=x,monitoring.enabled=true");
    assert!(rendered.contains("No replica runs the {{ $labels.loop }} loop"));
    let served =
        [LOOPS, LEDGER].map(|workload| fetch(&chart::start(&plane, workload, ""), "/metrics")).concat();
    let text = std::fs::read_to_string(rules).unwrap();
    let names = text
        .split(|letter: char| !letter.is_ascii_lowercase() && letter != '_')
        .filter(|word| word.starts_with("holdfast_"));
    // The guard runs only in the guest.
    for name in names.filter(|name| !name.starts_with("holdfast_guard_")) {
        assert!(
            served.lines().any(|line| line.split(['{', ' ']).next() == Some(name)),
            "{name} is not among: {served}"
        );
    }
}

#[test]
#[ignore = "needs bash and tar: run scripts/test"]
fn a_release_archive_runs_by_itself_as_a_plugin_and_completes_flags() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"
        tar -xzf "$("$ROOT/scripts/release")" --strip-components=1
        ./holdfast example preemption | ./kubectl-holdfast simulate - | head -n 1
        ./kubectl-holdfast why --help | grep Usage
        source completions/holdfast.bash
        COMP_WORDS=(holdfast run --dry) COMP_CWORD=2
        _holdfast holdfast --dry run
        echo "${COMPREPLY[@]}"
    "#;
    let mut shell = Command::new("bash");
    shell
        .args(["-ec", script])
        .current_dir(&folder)
        .env("ROOT", env!("CARGO_MANIFEST_DIR"))
        .env("CARGO_TARGET_DIR", folder.path());
    let output = shell.env("HOLDFAST_RELEASE_BINARY", env!("CARGO_BIN_EXE_holdfast")).output().unwrap();
    let detail = String::from_utf8(output.stdout).unwrap();
    let expected = ["OK: 9 pods died", "Usage: kubectl holdfast why", "\n--dry-run\n"];
    assert!(
        expected.iter().all(|own| detail.contains(own)),
        "{detail}{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
