//! The agent on a node whose parts hang or run short, and beside a kubelet.

use holdfast_model::Kind;
use holdfast_testkit::guest::{NODE, is_ready, pod, wait_until};
use holdfast_testkit::objects::{Edit, object};
use serde_json::{Value, json};

use super::running;
use crate::node::Node;

#[test]
#[ignore = "needs the guest: scripts/test --guest"]
fn the_delegated_driver_bears_with_a_frozen_systemd_a_hung_runtime_and_a_lack_of_memory() {
    let node = Node::for_agent("delegated");
    let agent = node.start_agent("--eviction-memory 2200Mi");
    node.plane.api.create(&pod("resident").uses("memory", "50Mi"));
    node.wait_until_running("resident");
    let tasks = node.tasks();

    node.freeze_systemd(true);
    drop(agent);
    let _agent = node.start_agent("--eviction-memory 2200Mi");
    node.plane.api.create(&pod("unhindered"));
    node.wait_until_running("unhindered");
    node.plane.kubectl("delete pod unhindered --timeout=10m");
    node.freeze_systemd(false);

    a_hung_runtime_stops_no_lease(&node);
    a_private_image_is_pulled_with_its_secret(&node);
    files_follow_their_sources_and_logs_are_rotated(&node);
    the_pod_that_is_over_its_request_is_evicted(&node);
    assert!(tasks.is_subset(&node.tasks()));
}

/// Waits for two renewals.
fn wait_for_lease(node: &Node) {
    let renewed = || {
        node.plane.api.list(Kind::Lease).into_iter().find(|own| own["metadata"]["name"] == NODE).unwrap()["spec"]["renewTime"].take()
    };
    for _ in 0..2 {
        let last = renewed();
        wait_until("the Lease is renewed", || renewed() != last);
    }
}

fn a_hung_runtime_stops_no_lease(node: &Node) {
    node.guest.exec("systemctl kill --kill-whom main --signal STOP containerd");
    node.plane.api.create(&pod("patient"));
    wait_until("the node is not ready", || !is_ready(&node.plane));
    assert!(node.object().to_string().contains("the container runtime does not answer"));
    wait_for_lease(node);
    node.guest.exec("systemctl kill --kill-whom main --signal CONT containerd");
    node.wait_until_running("patient");
    wait_until("the node is ready", || is_ready(&node.plane));
}

/// The registry is busybox's httpd on the guest's loopback.
fn a_private_image_is_pulled_with_its_secret(node: &Node) {
    node.guest.exec(
        r#"mkdir -p /srv/v2/private/blobs /srv/v2/private/manifests; cd /srv/v2/private
           tar -xf /opt/images.tar config.json layer.tar
           blob() { sum=sha256:$(sha256sum <$1 | cut -c-64); cp $1 blobs/$sum
                    echo "{\"mediaType\": \"application/vnd.oci.image.$2\", \"digest\": \"$sum\", \"size\": $(wc -c <$1)}"; }
           echo "{\"schemaVersion\": 2, \"config\": $(blob config.json config.v1+json), \"layers\": [$(blob layer.tar layer.v1.tar)]}" >manifests/v.oci
           cp manifests/v.oci manifests/sha256:$(sha256sum <manifests/v.oci | cut -c-64)
           printf '.oci:application/vnd.oci.image.manifest.v1+json\n/v2:reader:dummy\n' >/srv/httpd.conf
           busybox httpd -p 127.0.0.1:5000 -h /srv -c /srv/httpd.conf"#,
    );
    let logins = json!({"auths": {"localhost:5000": {"username": "reader", "password": "dummy"}}});
    let secret = object("v1", "Secret", "login").with("type", "kubernetes.io/dockerconfigjson");
    let private = pod("private").with("spec.containers.0.image", "localhost:5000/private:v.oci");
    node.plane.api.create(&private.with("spec.imagePullSecrets.0.name", "login"));
    node.wait_for_status("private", "ImagePullBackOff");
    node.plane.apply(&secret.with("stringData", json!({".dockerconfigjson": logins.to_string()})));
    node.wait_until_running("private");
}

fn files_follow_their_sources_and_logs_are_rotated(node: &Node) {
    let settings = |value: &str| object("v1", "ConfigMap", "settings").with("data.key", value);
    node.plane.apply(&settings("old"));
    let script = "head -c 11m /dev/zero | tr '\\0' x; echo; while sleep 2; do cat /settings/key; echo; done";
    let reader = running("reader", script)
        .with("spec.volumes.0", json!({"name": "settings", "configMap": {"name": "settings"}}))
        .with("spec.containers.0.volumeMounts.0", json!({"name": "settings", "mountPath": "/settings"}));
    node.plane.api.create(&reader);
    let says = |text: &str| node.plane.try_kubectl("logs reader --tail 1").is_ok_and(|own| own == text);
    wait_until("it reads the old value", || says("old\n"));
    node.plane.apply(&settings("new"));
    wait_until("it reads the new value", || says("new\n"));
    assert_eq!(node.guest.exec("ls /var/log/pods/default_reader_*/main | wc -l"), "2");
    assert_eq!(
        node.guest.exec("tail -n 1 /var/log/containers/reader_default_main-*.log | cut -d ' ' -f 4"),
        "new"
    );
}

fn the_pod_that_is_over_its_request_is_evicted(node: &Node) {
    let hoarder = running("hoarder", "head -c 700m /dev/zero >/hoard/all; sleep infinity")
        .with("spec.volumes.0", json!({"name": "hoard", "emptyDir": {"medium": "Memory"}}))
        .with("spec.containers.0.volumeMounts.0", json!({"name": "hoard", "mountPath": "/hoard"}));
    node.plane.api.create(&hoarder);
    let status = node.wait_for_status("hoarder", r#""phase":"Failed""#);
    assert_eq!(status["reason"], "Evicted");
    assert!(
        status["message"].as_str().unwrap().starts_with("The node was low on resource: memory."),
        "{status}"
    );
    assert!(status["conditions"].to_string().contains("TerminationByKubelet"), "{status}");
    wait_until("the node has memory pressure", || {
        node.object().to_string().contains("KubeletHasInsufficientMemory")
    });
    node.plane.api.create(&pod("late"));
    node.wait_for_status("late", "The node had condition: [MemoryPressure]");
    wait_for_lease(node);
    let has_failed = |own: &Value| own["status"]["phase"] == "Failed";
    assert_eq!(node.plane.api.list(Kind::Pod).into_iter().filter(has_failed).count(), 2);
}

#[test]
#[ignore = "needs the guest: scripts/test --guest"]
fn the_systemd_driver_does_without_job_signals_and_outlasts_a_frozen_systemd() {
    let node = Node::for_agent("systemd");
    // The bus keeps JobRemoved from the members of one group. runc is not among them.
    node.guest.write(
        "/etc/dbus-1/system.d/deaf.conf",
        r#"<busconfig><policy group="games"><deny receive_interface="org.freedesktop.systemd1.Manager" receive_member="JobRemoved"/></policy></busconfig>"#,
    );
    node.guest.exec(
        "sed -i '/receive_sender/d' /usr/share/dbus-1/system.d/org.freedesktop.systemd1.conf
         systemctl reload dbus",
    );
    let agent = node
        .guest
        .start_agent(&node.plane, &format!("setpriv --groups games {}", node.guest.agent_command("")));
    let leaving = node.plane.api.create(&pod("leaving"));
    node.wait_until_running("leaving");
    let uid = leaving["metadata"]["uid"].as_str().unwrap().replace('-', "_");
    assert!(
        agent.log().contains(&format!("no JobRemoved has come for kubepods-besteffort-pod{uid}.slice")),
        "{}",
        agent.log()
    );

    let fickle = running("fickle", "sleep infinity").with(
        "spec.containers.0.readinessProbe",
        json!({"exec": {"command": ["ls", "/tmp/up"]}, "periodSeconds": 3, "timeoutSeconds": 30}),
    );
    node.plane.api.create(&fickle);
    node.wait_until_running("fickle");
    node.freeze_systemd(true);
    node.plane.api.create(&pod("waiting"));
    wait_until("its Event names systemd", || {
        node.plane
            .api
            .events("FailedCreatePodContainer")
            .iter()
            .any(|own| own["note"].as_str().unwrap().contains("systemd did not answer"))
    });
    wait_for_lease(&node);
    node.plane.kubectl("exec fickle -- touch /tmp/up");
    node.wait_for_status("fickle", r#""ready":true"#);
    assert!(is_ready(&node.plane) && !node.runs("waiting"));
    node.freeze_systemd(false);
    node.wait_until_running("waiting");
    node.delete_all_pods();
    wait_until("the slices are gone", || node.inventory().slices() == 0);
}

#[test]
#[ignore = "needs the guest: scripts/test --guest"]
fn it_touches_no_pod_of_a_kubelet_and_names_what_stands_in_its_way() {
    let node = Node::start();
    node.plane.api.create(&pod("theirs"));
    node.wait_until_running("theirs");
    let tasks = node.tasks();
    for (flags, cause) in [
        ("", "cannot listen on 0.0.0.0:10250"),
        (
            "--port 10251",
            "pods that a kubelet has started, or an agent with another cgroup driver: default/theirs",
        ),
        ("--resolv-conf /etc/none.conf", "cannot read /etc/none.conf"),
        ("--node-ip 10.0.2.15,10.0.2.16", "one of each family"),
        ("--port 10251 --cgroup-driver delegated", "set SystemdCgroup = false"),
        (
            "--port 10251 --container-runtime-endpoint unix:///run/none.sock",
            "cannot use the container runtime at /run/none.sock",
        ),
    ] {
        let output = node.guest.output(&format!(
            "holdfast node run --kubeconfig {} {flags}",
            holdfast_testkit::guest::KUBECONFIG
        ));
        assert!(
            output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
    assert_eq!(node.tasks(), tasks);
    assert!(!node.guest.output("test -e /var/lib/holdfast").status.success());
}
