//! A made-up cluster, with objects as large as real ones.

use serde_json::{Value, json};

// For each step of scale, which comes to 1,000 pods.
const NODES: usize = 30;
const STATEFUL_SETS: usize = 10;
const DEPLOYMENTS: usize = 80;

const ZONES: [&str; 3] = ["eu-west-1a", "eu-west-1b", "eu-west-1c"];
const DAEMON_SETS: usize = 3;
const MEMBERS: usize = 3;
/// The Deployments have these sizes in turn.
const REPLICAS: [usize; 8] = [1, 2, 2, 3, 5, 10, 15, 50];
const NAMESPACES: usize = 40;
pub(super) const SINCE: &str = "2026-03-01T08:00:00Z";

pub(super) fn each_object(scale: usize, mut add: impl FnMut(Value)) {
    (0..NODES * scale).map(node).for_each(&mut add);
    add(json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata("", "gp3"),
        "provisioner": "ebs.csi.aws.com", "volumeBindingMode": "WaitForFirstConsumer",
    }));
    let mut cluster = Cluster { add: &mut add, nodes: NODES * scale, pods: 0 };
    (0..DAEMON_SETS).for_each(|number| cluster.add_daemon_set(number));
    (0..STATEFUL_SETS * scale).for_each(|number| cluster.add_stateful_set(number));
    (0..DEPLOYMENTS * scale).for_each(|number| cluster.add_deployment(number));
}

struct Cluster<'a> {
    add: &'a mut dyn FnMut(Value),
    nodes: usize,
    pods: usize,
}

impl Cluster<'_> {
    fn add_daemon_set(&mut self, number: usize) {
        let name = format!("agent-{number}");
        let mut set = workload("DaemonSet", "kube-system", &name, &name);
        set["spec"]["template"]["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
        (0..self.nodes).for_each(|node| self.add_pod(&set, &format!("{name}-{node:05}"), None));
        (self.add)(set);
    }

    fn add_stateful_set(&mut self, number: usize) {
        let (namespace, name) = (format!("team-{}", number % NAMESPACES), format!("store-{number}"));
        let mut set = workload("StatefulSet", &namespace, &name, &name);
        let terms = json!({
            "accessModes": ["ReadWriteOnce"], "storageClassName": "gp3",
            "resources": {"requests": {"storage": "100Gi"}},
        });
        set["spec"]["replicas"] = MEMBERS.into();
        set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": terms}]);
        set["spec"]["template"]["spec"]["affinity"] = json!({"podAntiAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution":
                [{"topologyKey": "kubernetes.io/hostname", "labelSelector": selector(&name)}],
        }});
        for ordinal in 0..MEMBERS {
            let (claim, volume) = (format!("data-{name}-{ordinal}"), format!("pvc-{name}-{ordinal}"));
            let zone = json!({
                "key": "topology.kubernetes.io/zone", "operator": "In", "values": [zone_of(self.pods % self.nodes)],
            });
            (self.add)(json!({
                "apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata("", &volume),
                "spec": {
                    "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "100Gi"}, "storageClassName": "gp3",
                    "claimRef": {"namespace": namespace, "name": claim, "uid": uid(&claim)},
                    "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": volume},
                    "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}},
                },
                "status": {"phase": "Bound"},
            }));
            let mut bound = json!({
                "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata(&namespace, &claim),
                "spec": terms, "status": {"phase": "Bound"},
            });
            bound["spec"]["volumeName"] = volume.into();
            bound["metadata"]["annotations"] = json!({"pv.kubernetes.io/bind-completed": "yes"});
            (self.add)(bound);
            self.add_pod(&set, &format!("{name}-{ordinal}"), Some(&claim));
        }
        [set, budget(&namespace, &name)].into_iter().for_each(&mut self.add);
    }

    fn add_deployment(&mut self, number: usize) {
        let (namespace, name) = (format!("team-{}", number % NAMESPACES), format!("service-{number}"));
        let replicas = REPLICAS[number % REPLICAS.len()];
        let mut deployment = workload("Deployment", &namespace, &name, &name);
        deployment["spec"]["replicas"] = replicas.into();
        deployment["spec"]["template"]["spec"]["topologySpreadConstraints"] = json!([{
            "maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": selector(&name),
        }]);
        let mut set = workload("ReplicaSet", &namespace, &format!("{name}-7d9c6b5f48"), &name);
        set["spec"] = deployment["spec"].clone();
        set["spec"]["template"]["metadata"]["labels"]["pod-template-hash"] = "7d9c6b5f48".into();
        set["metadata"]["ownerReferences"] = owned_by(&deployment);
        (0..replicas).for_each(|pod| self.add_pod(&set, &format!("{name}-7d9c6b5f48-{pod:05}"), None));
        [deployment, set, budget(&namespace, &name)].into_iter().for_each(&mut self.add);
        (self.add)(json!({
            "apiVersion": "v1", "kind": "Service", "metadata": metadata(&namespace, &name),
            "spec": {"selector": {"app": name}, "ports": [{"name": "http", "port": 80, "targetPort": 8080}]},
        }));
    }

    /// Pods are dealt round the nodes.
    fn add_pod(&mut self, owner: &Value, name: &str, claim: Option<&str>) {
        let mut pod = owner["spec"]["template"].clone();
        let labels = pod["metadata"]["labels"].take();
        pod["metadata"] = metadata(owner["metadata"]["namespace"].as_str().unwrap_or_default(), name);
        pod["metadata"]["labels"] = labels;
        pod["metadata"]["annotations"] =
            json!({"prometheus.io/scrape": "true", "checksum/config": hash(name)});
        pod["metadata"]["ownerReferences"] = owned_by(owner);
        (pod["apiVersion"], pod["kind"], pod["status"]) = ("v1".into(), "Pod".into(), pod_status(name));

        let spec = &mut pod["spec"];
        (spec["nodeName"], spec["priority"]) = (node_name(self.pods % self.nodes).into(), 0.into());
        let toleration =
            |key| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
        if spec["tolerations"].is_null() {
            spec["tolerations"] =
                ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"].map(toleration).into();
        }
        let token = json!({"name": "kube-api-access-x7k2p", "projected": {"defaultMode": 420, "sources": [
            {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [
                {"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}},
            ]}},
        ]}});
        let data = claim.map(|claim| json!({"name": "data", "persistentVolumeClaim": {"claimName": claim}}));
        spec["volumes"] = [spec["volumes"][0].take(), token].into_iter().chain(data).collect();
        (self.add)(pod);
        self.pods += 1;
    }
}

fn hash(text: &str) -> String {
    format!("{:016x}", holdfast_model::digest(text.as_bytes())).repeat(4)
}

fn uid(name: &str) -> String {
    let hash = hash(name);
    format!("{}-{}-4000-8000-{}", &hash[..8], &hash[8..12], &hash[4..16])
}

fn metadata(namespace: &str, name: &str) -> Value {
    let mut metadata =
        json!({"name": name, "uid": uid(name), "resourceVersion": "48151623", "creationTimestamp": SINCE});
    if !namespace.is_empty() {
        metadata["namespace"] = namespace.into();
    }
    metadata
}

fn owned_by(owner: &Value) -> Value {
    let (kind, metadata) = (&owner["kind"], &owner["metadata"]);
    json!([{
        "apiVersion": "apps/v1", "kind": kind, "name": metadata["name"], "uid": metadata["uid"],
        "controller": true, "blockOwnerDeletion": true,
    }])
}

fn selector(app: &str) -> Value {
    json!({"matchLabels": {"app": app}})
}

fn budget(namespace: &str, app: &str) -> Value {
    json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata(namespace, app),
        "spec": {"maxUnavailable": 1, "selector": selector(app)},
    })
}

fn workload(kind: &str, namespace: &str, name: &str, app: &str) -> Value {
    let labels = json!({
        "app": app, "app.kubernetes.io/name": app, "app.kubernetes.io/managed-by": "Helm", "team": namespace,
    });
    let spec = json!({
        "containers": [container(app)], "volumes": [{"name": "config", "configMap": {"name": app, "defaultMode": 420}}],
        "dnsPolicy": "ClusterFirst", "enableServiceLinks": true, "restartPolicy": "Always",
        "schedulerName": "default-scheduler", "serviceAccount": app, "serviceAccountName": app,
        "securityContext": {"fsGroup": 1000, "runAsNonRoot": true}, "terminationGracePeriodSeconds": 30,
    });
    json!({
        "apiVersion": "apps/v1", "kind": kind, "metadata": metadata(namespace, name),
        "spec": {"selector": selector(app), "template": {"metadata": {"labels": labels}, "spec": spec}},
    })
}

fn container(app: &str) -> Value {
    let probe = json!({
        "httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "initialDelaySeconds": 5,
        "failureThreshold": 3, "periodSeconds": 10, "successThreshold": 1, "timeoutSeconds": 1,
    });
    let variable =
        |number| json!({"name": format!("UPSTREAM_{number}"), "value": format!("http://{app}:80")});
    json!({
        "name": "main", "image": format!("registry.example/{app}:1.42.0"), "imagePullPolicy": "IfNotPresent",
        "args": ["--listen=:8080", "--config=/etc/config/app.yaml"], "env": (0..6).map(variable).collect::<Value>(),
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "resources": {"requests": {"cpu": "350m", "memory": "1Gi"}, "limits": {"memory": "1Gi"}},
        "livenessProbe": probe, "readinessProbe": probe,
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
        "volumeMounts": [
            {"name": "config", "mountPath": "/etc/config"},
            {"name": "kube-api-access-x7k2p", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"},
        ],
    })
}

fn pod_status(name: &str) -> Value {
    let condition =
        |kind| json!({"type": kind, "status": "True", "lastProbeTime": null, "lastTransitionTime": SINCE});
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
    json!({
        "phase": "Running", "qosClass": "Burstable", "startTime": SINCE, "conditions": conditions.map(condition),
        "hostIP": "10.0.12.34", "podIP": "10.0.56.78", "podIPs": [{"ip": "10.0.56.78"}],
        "containerStatuses": [{
            "name": "main", "ready": true, "started": true, "restartCount": 0, "lastState": {},
            "state": {"running": {"startedAt": SINCE}}, "containerID": format!("containerd://{}", hash(name)),
            "image": "registry.example/app:1.42.0", "imageID": format!("registry.example/app@sha256:{}", hash(name)),
        }],
    })
}

fn node_name(number: usize) -> String {
    format!("node-{number:03}")
}

fn zone_of(node: usize) -> &'static str {
    ZONES[node % ZONES.len()]
}

fn node(number: usize) -> Value {
    let name = node_name(number);
    let mut metadata = metadata("", &name);
    metadata["labels"] = json!({
        "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
        "beta.kubernetes.io/os": "linux", "beta.kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": "m6i.4xlarge", "topology.kubernetes.io/region": "eu-west-1",
        "topology.kubernetes.io/zone": zone_of(number), "rack": format!("r{}", number / 10),
    });
    let condition = |(kind, status)| json!({"type": kind, "status": status, "lastHeartbeatTime": SINCE, "lastTransitionTime": SINCE});
    let conditions =
        [("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False"), ("Ready", "True")];
    let image = |number| {
        let name = format!("registry.example/service-{number}");
        json!({"names": [format!("{name}@sha256:{}", hash(&name)), format!("{name}:1.42.0")], "sizeBytes": 81_234_567})
    };
    let room = json!({"cpu": "15890m", "memory": "60Gi", "ephemeral-storage": "90Gi", "pods": "110"});
    json!({
        "apiVersion": "v1", "kind": "Node", "metadata": metadata,
        "spec": {"providerID": format!("aws:///{}/i-{number:017x}", zone_of(number))},
        "status": {
            "allocatable": room, "capacity": room, "conditions": conditions.map(condition),
            "images": (0..40).map(image).collect::<Value>(), "nodeInfo": {"kubeletVersion": "v1.34.3"},
        },
    })
}
