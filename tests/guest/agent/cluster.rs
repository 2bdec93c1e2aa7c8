//! A working cluster of an API server, its workload controllers and holdfast, under each cgroup driver.

use std::io::{Read, Write};
use std::net::TcpStream;

use holdfast_model::{Kind, Quantity};
use holdfast_testkit::guest::{Daemon, eventually, wait_until};
use holdfast_testkit::objects::{Edit, deployment, name_of, object, vpa};
use holdfast_testkit::{Metrics, free_ports};
use serde_json::{Value, json};

use super::running;
use crate::node::{Node, holdfast};

#[test]
#[ignore = "needs the guest: scripts/test --guest"]
fn a_cluster_works_with_the_delegated_driver() {
    a_cluster_works("delegated");
}

#[test]
#[ignore = "needs the guest: scripts/test --guest"]
fn a_cluster_works_with_the_systemd_driver() {
    a_cluster_works("systemd");
}

fn a_cluster_works(driver: &str) {
    let node = Node::for_agent(driver);
    let plane = &node.plane;
    let kinds = [Kind::VerticalPodAutoscaler, Kind::VerticalPodAutoscalerCheckpoint, Kind::DisruptionLimit];
    plane.install(holdfast(), "crds --vpa", &kinds);
    let metrics = Metrics::start(plane);
    let _controllers = plane.stock_controllers("deployment,replicaset");
    let [webhook] = free_ports();
    let loops = format!(
        "run --controllers scheduler,vpa --scheduler-name default-scheduler --recommender-interval 1s \
         --webhook-address 127.0.0.1:{webhook} --webhook-url https://127.0.0.1:{webhook}/pods"
    );
    let _holdfast = [plane.run(holdfast(), &loops), plane.run(holdfast(), "watch")];
    let agent = node.start_agent("");
    assert!(agent.log().contains(&format!("with the {driver} cgroup driver")));

    // The first pod brings the bridge and the directory of network namespaces.
    plane.api.create(&running("first", "sleep infinity"));
    node.wait_until_running("first");
    node.delete_all_pods();
    wait_until("its sandbox is gone", || node.guest.exec("ls /var/lib/holdfast/pods").is_empty());
    let before = node.guest.counts();

    let web = a_deployment_gets_the_kubelets_cgroups(&node, driver);
    kubectl_reaches_it(&node, &web);
    only_the_api_server_may_call(&node, &web);
    the_autoscaler_resizes_it_in_place(&node, driver, &metrics, &web);
    a_limit_is_not_lowered_below_use(&node);
    an_oom_kill_reaches_why(&node);
    let agent = a_new_agent_adopts_it(&node, agent, &web);

    plane.api.delete(&object("apps/v1", "Deployment", "web"), None).unwrap();
    plane.api.clear(Kind::ReplicaSet);
    node.delete_all_pods();
    wait_until("units, cgroups and mounts are as they were", || node.guest.counts() == before);
    let left =
        "find /var/lib/holdfast/pods /var/lib/holdfast/secrets /var/log/pods /var/log/containers -mindepth 1
                ctr --namespace k8s.io containers list --quiet";
    wait_until("no file and no container is left", || node.guest.output(left).stdout.is_empty());
    assert!(!agent.log().contains("forbidden"), "{}", agent.log());
}

/// `cpu.weight`, `cpu.max` and `memory.max` of the container's cgroup, and of the two above it.
fn cgroup_values(node: &Node, pod: &str) -> [String; 3] {
    let id = node.pod(pod)["status"]["containerStatuses"][0]["containerID"]
        .as_str()
        .unwrap()
        .replace("containerd://", "");
    let cgroup = node.guest.exec(&format!("find /sys/fs/cgroup -name '*{id}*'"));
    ["", "/..", "/../.."]
        .map(|up| node.guest.exec(&format!("cd {cgroup}{up}; echo $(cat cpu.weight cpu.max memory.max)")))
}

/// Of a Burstable pod that is the only one. systemd may round a quota up to a whole percent at any time.
fn has_cgroup_values(node: &Node, driver: &str, pod: &str, [weight, quota, memory]: [u64; 3]) -> bool {
    let rounded = if driver == "systemd" { quota.next_multiple_of(1000) } else { quota };
    let allowed = [quota, rounded].map(|quota| format!("{weight} {quota} 100000 {memory}"));
    let [of_container, of_pod, of_class] = cgroup_values(node, pod);
    println!("{pod}: {of_container}, in {of_pod}, in {of_class}");
    allowed.contains(&of_container)
        && allowed.contains(&of_pod)
        && of_class == format!("{weight} max 100000 max")
}

/// Returns the name of its pod.
fn a_deployment_gets_the_kubelets_cgroups(node: &Node, driver: &str) -> String {
    let resources =
        json!({"requests": {"cpu": "100m", "memory": "300Mi"}, "limits": {"cpu": "255m", "memory": "400Mi"}});
    let script = "echo one; echo two >&2; echo page >/tmp/index.html; exec httpd -f -p 8080 -h /tmp";
    let web = running("web", script)
        .with("spec.nodeName", Value::Null)
        .with("spec.containers.0.resources", resources)
        .with("spec.containers.0.readinessProbe", json!({"httpGet": {"port": 8080}, "timeoutSeconds": 30}))
        .with("spec.volumes.0", json!({"name": "data", "emptyDir": {"medium": "Memory"}}))
        .with(
            "spec.containers.0.volumeMounts.0",
            json!({"name": "data", "mountPath": "/data", "subPath": "part"}),
        );
    node.plane.api.create(&deployment(1, &web));
    let name = eventually("it has a pod", || {
        node.plane.api.list(Kind::Pod).first().map(|own| name_of(own).to_owned())
    });
    node.wait_for_status(&name, r#""ready":true"#);
    assert!(has_cgroup_values(node, driver, &name, [4, 25_500, 400 << 20]));
    name
}

fn kubectl_reaches_it(node: &Node, web: &str) {
    let plane = &node.plane;
    let mut lines: Vec<String> = plane.kubectl(&format!("logs {web}")).lines().map(str::to_owned).collect();
    lines.sort();
    assert_eq!(lines, ["one", "two"]);
    assert_eq!(plane.kubectl(&format!("logs {web} --tail 1")).lines().count(), 1);
    assert!(
        plane
            .try_kubectl(&format!("logs {web} --previous"))
            .unwrap_err()
            .contains("previous terminated container")
    );
    assert_eq!(plane.kubectl(&format!("exec {web} -- cat /tmp/index.html")), "page\n");
    assert!(plane.try_kubectl(&format!("exec {web} -- false")).unwrap_err().contains("exit code 1"));

    let [port] = free_ports();
    let _forward = plane.run(
        holdfast_testkit::binary("kubectl"),
        &format!("port-forward --address 127.0.0.1 {web} {port}:8080"),
    );
    let (mut stream, mut page) =
        (eventually("it listens", || TcpStream::connect(("127.0.0.1", port)).ok()), String::new());
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut page)).unwrap();
    assert!(page.ends_with("page\n"), "{page}");

    plane.kubectl(&format!(
        "debug {web} --profile general --image localhost/busybox:test --target main -c peek -- ps"
    ));
    node.wait_for_status(web, "Completed");
    assert!(plane.kubectl(&format!("logs {web} -c peek")).contains("httpd -f"));

    plane
        .api
        .create(&running("talker", "echo early; sleep 15; echo late").with("spec.restartPolicy", "Never"));
    node.wait_for_status("talker", "startedAt");
    assert_eq!(plane.kubectl("logs talker --follow"), "early\nlate\n");
}

fn only_the_api_server_may_call(node: &Node, web: &str) {
    let get = |credentials: &str| {
        let server =
            format!("--server https://127.0.0.1:{} --insecure-skip-tls-verify", node.guest.node_port);
        node.plane.try_kubectl(&format!("{server} {credentials} get --raw /metrics/resource"))
    };
    let with_certificate =
        |name: &str| get(&format!("--client-certificate {name}.crt --client-key {name}.key"));
    node.plane.write_certificate("self-signed");
    for refused in [get(""), with_certificate("self-signed")] {
        assert!(refused.as_ref().is_err_and(|why| !why.contains("Forbidden")), "{refused:?}");
    }
    assert!(with_certificate("stranger").unwrap_err().contains("Forbidden (user=stranger"));

    let metrics = with_certificate("api-server").unwrap();
    let container = format!("{{container=\"main\",namespace=\"default\",pod=\"{web}\"}}");
    for (scope, labels) in
        [("node", ""), ("pod", &container.replace("container=\"main\",", "")), ("container", &container)]
    {
        for measure in ["cpu_usage_seconds_total", "memory_working_set_bytes"] {
            let sample =
                metrics.lines().find_map(|line| line.strip_prefix(&format!("{scope}_{measure}{labels} ")));
            let numbers: Vec<f64> =
                sample.expect(&metrics).split(' ').map(|own| own.parse().unwrap()).collect();
            assert!(matches!(numbers[..], [value, millis] if value > 0.0 && millis > 1e12), "{metrics}");
        }
    }
}

fn the_autoscaler_resizes_it_in_place(node: &Node, driver: &str, metrics: &Metrics, web: &str) {
    let (tasks, status) = (node.tasks(), || node.pod(web)["status"]["containerStatuses"][0].take());
    metrics.set("web", "500m", "500Mi");
    let autoscaler = node.plane.api.create(&vpa("web", "web", "InPlaceOrRecreate"));
    wait_until("it has a new size", || status()["resources"]["requests"]["cpu"] != "100m");
    node.plane.api.delete(&autoscaler, None).unwrap();
    wait_until("it has the size of its spec", || {
        status()["resources"] == node.pod(web)["spec"]["containers"][0]["resources"]
    });

    let amount = |side: &str, name: &str| {
        status()["resources"][side][name].as_str().unwrap().parse::<Quantity>().unwrap()
    };
    let (request, limit) = (amount("requests", "cpu").millis(), amount("limits", "cpu").millis());
    let (weight, memory) =
        (1 + (request * 1024 / 1000 - 2) * 9999 / 262_142, amount("limits", "memory").units());
    let values = [weight, limit * 100, memory / 4096 * 4096].map(|own| own.try_into().unwrap());
    assert!(request >= 500 && memory > 500 << 20, "{}", status());
    wait_until("the cgroups have it", || has_cgroup_values(node, driver, web, values));
    assert!(node.tasks().is_subset(&tasks) && status()["restartCount"] == 0, "{}", status());
}

fn a_limit_is_not_lowered_below_use(node: &Node) {
    let hoarder =
        running("hoarder", "head -c 30m /dev/zero >/dev/shm/hoard; touch /tmp/full; sleep infinity").with(
            "spec.containers.0.readinessProbe",
            json!({"exec": {"command": ["ls", "/tmp/full"]}, "timeoutSeconds": 30}),
        );
    node.plane.api.create(&hoarder.uses("memory", "100Mi"));
    node.wait_for_status("hoarder", r#""ready":true"#);
    let patch = json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"memory": "20Mi"}, "limits": {"memory": "20Mi"}}}]}});
    node.plane.kubectl(&format!("patch pod hoarder --subresource resize --patch {patch}"));
    node.wait_for_status("hoarder", "cannot decrease memory limits");
    node.plane.kubectl("exec hoarder -- rm /dev/shm/hoard");
    wait_until("it has shrunk", || {
        cgroup_values(node, "hoarder")[..2].iter().all(|own| own.ends_with(" 20971520"))
    });
    assert_eq!(node.pod("hoarder")["status"]["containerStatuses"][0]["restartCount"], 0);
}

fn an_oom_kill_reaches_why(node: &Node) {
    // containerd 1.6 misses a kill that comes before it has begun to watch for one.
    let glutton = running("glutton", "sleep 10; tail /dev/zero")
        .uses("memory", "24Mi")
        .with("spec.restartPolicy", "Never");
    node.plane.api.create(&glutton);
    assert_eq!(
        node.wait_for_status("glutton", "exitCode")["containerStatuses"][0]["state"]["terminated"]["reason"],
        "OOMKilled"
    );
    let death = eventually("why tells of it", || {
        let answer = node.plane.output(holdfast(), "why pod/glutton -o json --ledger holdfast.db").stdout;
        serde_json::from_slice::<Value>(&answer).ok()?["disruptions"].get(0).cloned()
    });
    assert_eq!([&death["cause"], &death["certainty"]], ["oom", "observed"], "{death}");
    assert!(death.to_string().contains("its memory limit was 24Mi"), "{death}");
}

fn a_new_agent_adopts_it<'a>(node: &'a Node, agent: Daemon<'a>, web: &str) -> Daemon<'a> {
    node.plane.api.create(&running("doomed", "sleep infinity"));
    node.wait_until_running("doomed");
    node.wait_for_status("glutton", r#""phase":"Failed""#);
    let (tasks, pod) = (node.tasks(), node.pod(web));
    drop(agent);
    node.plane.api.delete(&node.pod("doomed"), Some(0)).unwrap();
    let agent = node.start_agent("");
    wait_until("the pod that was deleted meanwhile is gone", || node.tasks().len() == tasks.len() - 2);
    assert_eq!(node.plane.kubectl(&format!("exec {web} -c main -- echo here")), "here\n");
    assert!(node.tasks().is_subset(&tasks));
    assert_eq!(node.pod(web), pod, "its status has been written");
    agent
}
