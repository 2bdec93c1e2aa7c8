//! The vertical autoscaler and its webhook, with only the rights of the chart.

use std::collections::BTreeSet;

use holdfast_model::{Amount, Kind, Quantity, well_known};
use holdfast_testkit::objects::*;
use holdfast_testkit::{
    Client, ControlPlane, Kubelet, Metrics, Process, eventually, free_ports, linger, wait_until,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::chart::{self, EVICTION_WEBHOOK, LOOPS, SIZING_WEBHOOK};
use crate::{HOLDFAST, condition, death_of, install_definitions, ready_node, running, start, verdict};

const CONFIGURATION: &str =
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/holdfast-vpa";
const VERTICAL: [Kind; 2] = [Kind::VerticalPodAutoscaler, Kind::VerticalPodAutoscalerCheckpoint];
const TEMPLATE_MILLICORES: Amount = 100;

/// The fields are dropped in this order.
struct Cluster {
    metrics: Metrics,
    kubelet: Kubelet,
    _stock: [Process; 2],
    plane: ControlPlane,
    /// Where the webhook listens.
    port: u16,
}

impl Cluster {
    fn start(values: Value) -> Self {
        let plane = ControlPlane::start();
        plane.install(HOLDFAST, "crds --vpa", &VERTICAL);
        chart::install(&plane, values.with("loops.0", "vpa"));
        plane.api.create_all(&[ready_node("n1"), ready_node("n2")]);
        Self {
            metrics: Metrics::start(&plane),
            kubelet: Kubelet::start(&plane.api),
            _stock: [plane.stock_controllers("deployment,replicaset,disruption"), plane.stock_scheduler()],
            plane,
            port: free_ports::<1>()[0],
        }
    }

    fn run(&self, flags: &str) -> Process {
        let common = "--leader-elect=false --recommender-interval 1s";
        chart::start(
            &self.plane,
            LOOPS,
            &format!("{common} --webhook-address=127.0.0.1:{} {flags}", self.port),
        )
    }

    fn url(&self) -> String {
        format!("https://127.0.0.1:{}/pods", self.port)
    }

    /// With a self-made certificate, once the API server trusts that.
    fn run_registered(&self, flags: &str) -> Process {
        let process = self.run(&format!("--webhook-url={} {flags}", self.url()));
        wait_until("the webhook is called", || is_probe_marked(&self.plane.api));
        process
    }

    /// Pods that ask for less than they use, with their autoscaler, which is returned.
    fn deploy(&self, app: &str, replicas: u32, mode: &str) -> Value {
        let api = &self.plane.api;
        let resources = json!({"requests": {"cpu": "100m", "memory": "300Mi"}, "limits": {"cpu": "200m"}});
        api.create(&deployment(
            replicas,
            &pod(app, "0").with("spec.containers.0.resources", resources).grace(1),
        ));
        wait_until("its pods run", || running(api, app).len() == replicas as usize);
        self.metrics.set(app, "500m", "400Mi");
        api.create(&vpa(app, app, mode))
    }
}

fn is_probe_marked(api: &Client) -> bool {
    let probe = pod("probe", "1").label(well_known::PROBE, "true");
    let admitted = api.post("/api/v1/namespaces/default/pods?dryRun=All", &probe).unwrap();
    admitted["metadata"]["annotations"][well_known::PROBE].is_string()
}

fn names(pods: &[Value]) -> BTreeSet<String> {
    pods.iter().map(|pod| name_of(pod).to_owned()).collect()
}

fn millicores(resources: &Value) -> Amount {
    resources["cpu"].as_str().unwrap().parse::<Quantity>().unwrap().millis()
}

/// The CPU request and limit that the kubelet has applied.
fn applied(pod: &Value) -> [Amount; 2] {
    ["requests", "limits"].map(|side| millicores(&pod["status"]["containerStatuses"][0]["resources"][side]))
}

#[track_caller]
fn target(api: &Client, autoscaler: &Value) -> Value {
    eventually("there is a recommendation", || {
        let status = api.get(autoscaler)["status"].take();
        Some(status["recommendation"]["containerRecommendations"][0]["target"].clone())
            .filter(Value::is_object)
    })
}

/// Waits for an `UpdateHeld` condition whose message contains `text`.
#[track_caller]
fn held(api: &Client, autoscaler: &Value, text: &str) {
    let mut last = Value::Null;
    wait_until(&format!("updates are held with {text:?}"), || {
        let held = condition(&api.get(autoscaler), well_known::UPDATE_HELD).clone();
        if std::mem::replace(&mut last, held) != last {
            println!("{last}");
        }
        last["status"] == "True" && last["message"].as_str().is_some_and(|detail| detail.contains(text))
    });
}

/// Waits until the app has this many pods, all with more than their template asks for.
#[track_caller]
fn grown(api: &Client, app: &str, replicas: usize) -> Vec<Value> {
    let have_grown = |pods: &Vec<Value>| {
        pods.len() == replicas && pods.iter().all(|pod| applied(pod)[0] > TEMPLATE_MILLICORES)
    };
    eventually(&format!("the pods of {app} have grown"), || Some(running(api, app)).filter(have_grown))
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn pods_are_sized_at_birth_in_place_and_by_eviction_and_a_kill_changes_nothing() {
    let cluster = Cluster::start(json!({}));
    let (plane, api) = (&cluster.plane, &cluster.plane.api);
    let _ledger = start(plane, "watch");
    let autoscalers = [cluster.deploy("lone", 1, "InPlaceOrRecreate"), cluster.deploy("pair", 2, "Recreate")];
    let (lone, pair) = (running(api, "lone"), running(api, "pair"));
    let first = cluster.run_registered("");

    let wanted = millicores(&target(api, &autoscalers[0]));
    assert!((500..750).contains(&wanted), "{wanted}");
    assert_eq!(condition(&api.get(&autoscalers[0]), "RecommendationProvided")["status"], "True");
    let resized = grown(api, "lone", 1);
    assert_eq!((names(&resized), applied(&resized[0])), (names(&lone), [wanted, 2 * wanted]));

    for replacement in grown(api, "pair", 2) {
        let wanted = millicores(&target(api, &autoscalers[1]));
        assert_eq!(applied(&replacement), [wanted, 2 * wanted]);
        assert_eq!(
            replacement["metadata"]["annotations"]["vpaUpdates"],
            "Pod resources updated by pair: container 0: cpu request, memory request, cpu limit"
        );
    }
    for name in names(&pair) {
        let death = death_of(plane, &format!("pod/{name}"), "VerticalPodAutoscaler");
        assert_eq!(verdict(&death), ["resize", "decided", "holdfast/vpa"]);
    }
    wait_until("events and the limit tell of it", || {
        let spent = api.get(&limit(Value::Null))["status"]["spent"].take();
        spent == 2 && api.events("EvictedByVPA").len() == 2 && api.events("InPlaceResizedByVPA").len() == 1
    });
    wait_until("history is saved", || api.list(Kind::VerticalPodAutoscalerCheckpoint).len() == 2);
    assert!(!first.log().contains("forbidden"), "{}", first.log());

    // A process that had lost the history would follow these samples down.
    let state = || {
        let size = |pod: &Value| (name_of(pod).to_owned(), applied(pod));
        let pods: Vec<_> =
            ["lone", "pair"].iter().flat_map(|app| running(api, app)).map(|pod| size(&pod)).collect();
        (autoscalers.each_ref().map(|autoscaler| target(api, autoscaler)), pods)
    };
    let before = state();
    drop(first);
    ["lone", "pair"].iter().for_each(|app| cluster.metrics.set(app, "500m", "100Mi"));
    let _second = cluster.run_registered("");
    for _ in 0..10 {
        linger(1);
        assert_eq!(state(), before);
    }
    cluster.metrics.set("lone", "900m", "100Mi");
    wait_until("the new process is seen to work", || applied(&running(api, "lone")[0])[0] > 900);
    assert_eq!(names(&cluster.kubelet.terminated()), names(&pair));
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn nothing_is_evicted_until_the_webhook_is_reached_and_the_budget_allows() {
    let cluster = Cluster::start(json!({"evictionWebhook": "enforce"}));
    let (plane, api) = (&cluster.plane, &cluster.plane.api);
    let autoscaler = cluster.deploy("web", 2, "Recreate");
    let register =
        |webhook, trusted| chart::route_webhook(plane, webhook, &cluster.port.to_string(), trusted);
    plane.write_certificate("other");
    register(SIZING_WEBHOOK, "other.crt");
    register(EVICTION_WEBHOOK, "server.crt");
    let _process = cluster.run("--tls-cert-file=server.crt --tls-private-key-file=server.key");
    let server = format!("--server=https://127.0.0.1:{}", cluster.port);
    wait_until("it is ready", || plane.try_kubectl(&format!("get --raw /readyz {server}")).is_ok());

    held(api, &autoscaler, "came back unchanged");
    linger(3);
    assert!(cluster.kubelet.terminated().is_empty());

    let budget = api.create(&budget("web", "maxUnavailable", 0));
    register(SIZING_WEBHOOK, "server.crt");
    held(api, &autoscaler, "PodDisruptionBudget default/web");
    assert!(cluster.kubelet.terminated().is_empty());

    api.delete(&budget, None).unwrap();
    grown(api, "web", 2);
    assert_eq!(cluster.kubelet.terminated().len(), 2);
    assert_eq!(
        api.get(&limit(Value::Null))["status"]["spent"],
        2,
        "its own webhook must not charge it again"
    );
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn a_stock_checkpoint_is_imported_and_sizes_a_new_pod_through_the_service() {
    let cluster = Cluster::start(json!({}));
    let api = &cluster.plane.api;
    let ago = |hours| format!("{:.0}", Timestamp::now() - SignedDuration::from_hours(hours));
    // Bucket 36 ends at 1.016 cores, or 1.016 GB: twice what the pods use now.
    let histogram =
        |weight| json!({"referenceTimestamp": ago(0), "totalWeight": weight, "bucketWeights": {"36": 10000}});
    let status = json!({
        "version": "v3", "lastUpdateTime": ago(0), "firstSampleStart": ago(192), "lastSampleStart": ago(0),
        "totalSamplesCount": 11520, "cpuHistogram": histogram(200), "memoryHistogram": histogram(2),
    });
    let checkpoint = object("autoscaling.k8s.io/v1", "VerticalPodAutoscalerCheckpoint", "web-main")
        .with("spec", json!({"vpaObjectName": "web", "containerName": "main"}))
        .with("status", status);
    api.try_create(&checkpoint).unwrap();
    let autoscaler = cluster.deploy("web", 1, "Initial");
    // No proxy routes a cluster IP here.
    cluster.plane.kubectl("delete service holdfast -n holdfast");
    cluster.plane.kubectl("create service externalname holdfast -n holdfast --external-name=127.0.0.1");
    let _process = cluster.run("");
    wait_until("the webhook is called", || is_probe_marked(api));

    wait_until("the checkpoint is taken over", || {
        api.get(&checkpoint)["metadata"]["annotations"][well_known::HISTORY].is_string()
    });
    let target = target(api, &autoscaler);
    let memory = target["memory"].as_str().unwrap().parse::<Quantity>().unwrap().units();
    assert!(
        (1000..1400).contains(&millicores(&target)) && (1000..1400).contains(&(memory / 1_000_000)),
        "{target}"
    );
    assert_eq!(api.get(&checkpoint)["status"]["firstSampleStart"], checkpoint["status"]["firstSampleStart"]);
    let old = running(api, "web").remove(0);
    assert_eq!(applied(&old)[0], TEMPLATE_MILLICORES);
    api.delete(&old, None).unwrap();
    assert_eq!(applied(&grown(api, "web", 1)[0])[0], millicores(&target));
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn it_starts_only_with_the_definitions_and_then_keeps_its_webhook_registered() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    let command = "run --controllers vpa --webhook-address=127.0.0.1:0";
    let refuses_with = |advice: &str| {
        let output = plane.output(HOLDFAST, command);
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && error.contains(advice), "{error}");
        assert_eq!(api.read(CONFIGURATION).unwrap_err().code, 404);
    };
    install_definitions(&plane);
    refuses_with("holdfast crds --vpa | kubectl apply -f -");
    plane.install(HOLDFAST, "crds --vpa", &VERTICAL);
    plane.kubectl("delete crd disruptionlimits.holdfast.dev");
    wait_until("the definition is gone", || api.try_list(Kind::DisruptionLimit).is_err());
    refuses_with("holdfast crds | kubectl apply -f -");
    install_definitions(&plane);

    // No pod is created here, so the API server never calls the Service.
    let replicas = [start(&plane, command), start(&plane, command)];
    let webhook = || api.read(CONFIGURATION).unwrap_or_default()["webhooks"][0].clone();
    wait_until("both have registered", || replicas.iter().all(|own| own.log().contains("registered the")));
    assert_eq!(
        ["namespace", "name"].map(|key| webhook()["clientConfig"]["service"][key].clone()),
        ["default", "holdfast"]
    );
    std::fs::write(plane.path("template"), "{{(index .webhooks 0).clientConfig.caBundle | base64decode}}")
        .unwrap();
    let bundle = plane.kubectl("get mutatingwebhookconfiguration holdfast-vpa -o go-template-file=template");
    assert_eq!(bundle.matches("BEGIN CERTIFICATE").count(), 2, "{bundle}");

    let edit = json!({"name": "vpa.holdfast.dev", "failurePolicy": "Fail", "objectSelector": app("web")});
    std::fs::write(plane.path("edit.json"), json!({"webhooks": [edit]}).to_string()).unwrap();
    plane.kubectl("patch mutatingwebhookconfiguration holdfast-vpa --patch-file=edit.json");
    wait_until("it fails open again", || webhook()["failurePolicy"] == "Ignore");
    assert_eq!(webhook()["objectSelector"], app("web"));
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn a_pod_that_is_pending_for_its_growth_is_resized_and_runs() {
    let cluster = Cluster::start(json!({}));
    let api = &cluster.plane.api;
    let autoscaler = cluster.deploy("web", 1, "Initial");
    let _process = cluster.run_registered("");
    target(api, &autoscaler);

    // The gate holds the new pod back until its room is taken.
    let gate = json!({"spec": {"template": {"spec": {"schedulingGates": [{"name": "example.com/wait"}]}}}});
    api.patch(&object("apps/v1", "Deployment", "web"), &gate).unwrap();
    let gated = eventually("the pod is made", || {
        api.list(Kind::Pod).into_iter().find(|pod| pod["spec"]["nodeName"].is_null())
    });
    assert!(millicores(&gated["spec"]["containers"][0]["resources"]["requests"]) > 500);
    api.create_all(&["n1", "n2"].map(|node| pod(&format!("on-{node}"), "3700m").on(node)));
    api.patch(&gated, &json!({"spec": {"schedulingGates": null}})).unwrap();

    let resized =
        eventually("it runs", || running(api, "web").into_iter().find(|pod| name_of(pod) == name_of(&gated)));
    assert!((200..=300).contains(&applied(&resized)[0]), "{resized}");
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn a_restart_for_a_resize_is_in_the_ledger() {
    let cluster = Cluster::start(json!({}));
    let (plane, api) = (&cluster.plane, &cluster.plane.api);
    let _ledger = start(plane, "watch");
    let policy = json!({"resourceName": "cpu", "restartPolicy": "RestartContainer"});
    let template = pod("web", "100m").with("spec.containers.0.resizePolicy.0", policy);
    let template = template.with("spec.containers.0.resources.limits.cpu", "2");
    api.create(&deployment(2, &template.with("spec.containers.0.resources.requests.memory", "460Mi")));
    wait_until("its pods run", || running(api, "web").len() == 2);
    cluster.metrics.set("web", "500m", "400Mi");
    api.create(&vpa("web", "web", "InPlaceOrRecreate"));

    let _process = cluster.run_registered("");
    for name in names(&grown(api, "web", 2)) {
        let death = death_of(plane, &format!("pod/{name}"), "asks to change the cpu request of main");
        assert_eq!(verdict(&death), ["resize", "decided", "holdfast/vpa"]);
    }
    assert!(cluster.kubelet.terminated().is_empty());
}
