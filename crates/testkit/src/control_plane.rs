//! etcd and kube-apiserver on loopback, with the stock controllers and scheduler on request.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use holdfast_model::Kind;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::objects::{Edit, object};
use crate::{Client, Process, wait_until};

/// The guest's host name, and so its node's name.
pub const NODE: &str = "guest";
/// `scripts/test` sets this to the folder that has etcd and the Kubernetes binaries.
const BINARIES: &str = "HOLDFAST_TEST_BIN";

/// The user, and the kubeconfig, with only the rights that [`ControlPlane::allow`] gives.
pub const LIMITED: &str = "limited";

pub struct ControlPlane {
    pub api: Client,
    server: Option<Process>,
    etcd: Option<Process>,
    site: Site,
    server_flags: &'static str,
}

struct Site {
    folder: TempDir,
    api_port: u16,
    etcd_url: String,
    peer_url: String,
}

impl ControlPlane {
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// With more flags for the API server.
    pub fn start_with(server_flags: &'static str) -> Self {
        let [api_port, etcd_port, peer_port] = free_ports();
        let folder = TempDir::with_prefix("holdfast-").expect("a temporary folder");
        let [etcd_url, peer_url] = [etcd_port, peer_port].map(|port| format!("http://127.0.0.1:{port}"));
        let site = Site { folder, api_port, etcd_url, peer_url };
        site.write_credentials();
        site.write_audit_policy();
        let mut plane =
            Self { api: Client::new(&site.path("kubeconfig")), server: None, etcd: None, site, server_flags };
        plane.start_etcd();
        plane.start_api_server();
        plane
    }

    /// With the data that an earlier one has left.
    pub fn start_etcd(&mut self) {
        let Site { etcd_url: client, peer_url: peer, .. } = &self.site;
        let etcd = self.site.start(
            "etcd",
            &format!(
                "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={client} --advertise-client-urls={client} \
                 --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
            ),
        );
        self.etcd = Some(etcd);
    }

    pub fn kill_etcd(&mut self) {
        self.etcd = None;
    }

    /// No controller makes service accounts or untaints new nodes, so their admission plugins are off.
    /// It dials a node only at an ExternalIP, so that it never leaves loopback.
    pub fn start_api_server(&mut self) {
        let Site { api_port, etcd_url, .. } = &self.site;
        let flags = format!(
            "--etcd-servers={etcd_url} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={api_port} \
             --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=tokens.csv \
             --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction --allow-privileged --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16 \
             --service-account-issuer=https://127.0.0.1 --service-account-key-file=server.crt \
             --service-account-signing-key-file=server.key --disable-admission-plugins=ServiceAccount,TaintNodesByCondition \
             --kubelet-client-certificate=api-server.crt --kubelet-client-key=api-server.key \
             --kubelet-preferred-address-types=ExternalIP --audit-policy-file=audit-policy.json --audit-log-path=audit.log {}",
            self.server_flags
        );
        let server = self.server.insert(self.site.start("kube-apiserver", &flags));
        wait_until("the API server is ready", || {
            assert!(server.is_running(), "kube-apiserver has exited");
            ["/readyz", "/api/v1/namespaces/default"].iter().all(|path| self.api.read(path).is_ok())
        });
    }

    pub fn kill_api_server(&mut self) {
        self.server = None;
    }

    /// kube-controller-manager with just these controllers, separated by commas. Flags may follow.
    pub fn stock_controllers(&self, controllers: &str) -> Process {
        self.stock("kube-controller-manager", &format!("--controllers={controllers}"))
    }

    pub fn stock_scheduler(&self) -> Process {
        self.stock("kube-scheduler", "")
    }

    /// A stock component, whose flags may override the usual ones.
    pub fn stock(&self, binary: &str, flags: &str) -> Process {
        let common = "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false --kube-api-qps=500 --kube-api-burst=500";
        self.site.start(binary, &format!("{common} {flags}"))
    }

    /// Starts any program in this control plane's folder, as its administrator unless a kubeconfig is named.
    pub fn run(&self, program: impl AsRef<Path>, arguments: &str) -> Process {
        self.run_with(&[], program, arguments)
    }

    /// As `run`, with these environment variables.
    pub fn run_with(&self, env: &[(&str, String)], program: impl AsRef<Path>, arguments: &str) -> Process {
        self.site.spawn(program.as_ref(), &with_kubeconfig(arguments), env)
    }

    /// As `run`, to its end.
    pub fn output(&self, program: impl AsRef<Path>, arguments: &str) -> Output {
        let mut command = self.site.command(program.as_ref(), &with_kubeconfig(arguments));
        command.env_clear().output().expect("the program")
    }

    /// What it prints. It must succeed.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.try_kubectl(arguments).unwrap_or_else(|text| panic!("kubectl {arguments}: {text}"))
    }

    pub fn try_kubectl(&self, arguments: &str) -> Result<String, String> {
        let Output { status, stdout, stderr } =
            self.output(binary("kubectl"), &format!("--cache-dir=cache {arguments}"));
        let text = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
        if status.success() { Ok(text) } else { Err(text) }
    }

    /// Writes `NAME.crt` and `NAME.key`, self-signed, for loopback. The API server's is `server`.
    pub fn write_certificate(&self, name: &str) {
        self.site.write_certificate(name);
    }

    /// Applies any object, also one of a kind that holdfast does not model.
    #[track_caller]
    pub fn apply(&self, object: &Value) {
        fs::write(self.path("applied.json"), object.to_string()).expect("a file");
        self.kubectl("apply -f applied.json");
    }

    /// Applies the definitions that a command prints, and waits until these kinds are served.
    pub fn install(&self, program: impl AsRef<Path>, arguments: &str, kinds: &[Kind]) {
        let definitions =
            self.site.command(program.as_ref(), arguments).output().expect("the program").stdout;
        fs::write(self.path("crds.yaml"), definitions).expect("a file");
        self.kubectl("apply -f crds.yaml");
        wait_until("the definitions are served", || {
            kinds.iter().all(|kind| self.api.try_list(*kind).is_ok())
        });
    }

    /// Lets the user `LIMITED` use these verbs on these resources, each list separated by commas.
    pub fn allow(&self, rules: &[(&str, &str)]) {
        let list = |text: &str| text.split(',').collect::<Value>();
        let rule = |(verbs, resources): &(&str, &str)| json!({"apiGroups": ["*"], "verbs": list(verbs), "resources": list(resources)});
        let rbac = |kind| object("rbac.authorization.k8s.io/v1", kind, LIMITED);
        self.apply(&rbac("ClusterRole").with("rules", rules.iter().map(rule).collect::<Value>()));
        let binding =
            rbac("ClusterRoleBinding").with("roleRef", json!({"kind": "ClusterRole", "name": LIMITED}));
        self.apply(&binding.with("subjects.0", json!({"kind": "User", "name": LIMITED})));
    }

    pub(crate) fn api_port(&self) -> u16 {
        self.site.api_port
    }

    /// A file in the folder in which its programs run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.site.path(name)
    }
}

pub fn free_ports<const N: usize>() -> [u16; N] {
    let listeners = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").expect("a free port"));
    listeners.map(|listener| listener.local_addr().expect("an address").port())
}

fn with_kubeconfig(arguments: &str) -> String {
    match arguments.split_once(" -- ") {
        _ if arguments.contains("--kubeconfig") => arguments.to_owned(),
        Some((flags, command)) => format!("{flags} --kubeconfig=kubeconfig -- {command}"),
        None => format!("{arguments} --kubeconfig=kubeconfig"),
    }
}

/// One of Kubernetes' programs.
pub fn binary(name: &str) -> PathBuf {
    let folder =
        std::env::var_os(BINARIES).unwrap_or_else(|| panic!("{BINARIES} is not set: run scripts/test"));
    Path::new(&folder).join(name)
}

impl Site {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn start(&self, name: &str, flags: &str) -> Process {
        self.spawn(&binary(name), flags, &[])
    }

    fn command(&self, program: &Path, flags: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).args(flags.split_whitespace());
        command
    }

    fn spawn(&self, program: &Path, flags: &str, env: &[(&str, String)]) -> Process {
        let name = program.file_name().expect("a program").display();
        let log = (1..)
            .map(|run| self.path(&format!("{name}-{run}.log")))
            .find(|log| !log.exists())
            .expect("a name");
        let mut command = self.command(program, flags);
        command.envs(env.iter().cloned());
        Process::start(command, &log)
    }

    fn write(&self, name: &str, content: String) {
        fs::write(self.path(name), content).expect("a file");
    }

    fn write_audit_policy(&self) {
        let resources = json!([{"resources": ["pods", "pods/eviction", "nodes"]}]);
        let rule = json!({"level": "Metadata", "verbs": ["create", "delete", "deletecollection"], "resources": resources});
        self.write(
            "audit-policy.json",
            json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}).to_string(),
        );
    }

    fn write_certificate(&self, name: &str) {
        let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("a certificate");
        self.write(&format!("{name}.crt"), pair.cert.pem());
        self.write(&format!("{name}.key"), pair.signing_key.serialize_pem());
    }

    /// `authority.crt` signs for two who call on nodes: `api-server`, which may do anything, and `stranger`.
    fn write_client_certificates(&self) {
        let params = |name: &str, group: &str| {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(DnType::CommonName, name);
            params.distinguished_name.push(DnType::OrganizationName, group);
            params
        };
        let (mut root, key) = (params("authority", "test"), || KeyPair::generate().expect("a key"));
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(root, key()).expect("a certificate");
        self.write("authority.crt", authority.pem());
        for (name, group) in [("api-server", "system:masters"), ("stranger", "system:nodes")] {
            let key = key();
            let certificate = params(name, group).signed_by(&key, &authority).expect("a certificate");
            self.write(&format!("{name}.crt"), certificate.pem());
            self.write(&format!("{name}.key"), key.serialize_pem());
        }
    }

    fn write_credentials(&self) {
        self.write_certificate("server");
        self.write_client_certificates();
        let cluster = json!({"server": format!("https://127.0.0.1:{}", self.api_port), "certificate-authority": self.path("server.crt")});
        let enrol = |(file, user, group): (&str, &str, &str)| {
            let secret = KeyPair::generate().expect("a key").serialize_der();
            let token: String = secret.iter().rev().take(24).map(|byte| format!("{byte:02x}")).collect();
            let kubeconfig = json!({
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "test",
                "clusters": [{"name": "test", "cluster": cluster}],
                "users": [{"name": user, "user": {"token": token}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            });
            self.write(file, kubeconfig.to_string());
            format!("{token},{user},{user},{group}\n")
        };
        let node = format!("system:node:{NODE}");
        let users = [
            ("kubeconfig", "admin", "system:masters"),
            (LIMITED, LIMITED, LIMITED),
            (NODE, &node, "system:nodes"),
        ];
        self.write("tokens.csv", users.map(enrol).concat());
    }
}
