//! etcd and kube-apiserver on loopback, with the stock controllers and scheduler on request.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::{Client, Process, wait_until};

/// `scripts/test` sets this to the folder that has etcd and the Kubernetes binaries.
const BINARIES: &str = "HOLDFAST_TEST_BIN";

pub struct ControlPlane {
    pub api: Client,
    server: Option<Process>,
    _etcd: Process,
    site: Site,
}

struct Site {
    folder: TempDir,
    api_port: u16,
    etcd_url: String,
}

impl ControlPlane {
    pub fn start() -> Self {
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").expect("a free port"));
        let [api_port, etcd_port, peer_port] =
            listeners.map(|listener| listener.local_addr().expect("an address").port());
        let folder = TempDir::with_prefix("holdfast-").expect("a temporary folder");
        let site = Site { folder, api_port, etcd_url: format!("http://127.0.0.1:{etcd_port}") };
        site.write_credentials();
        let (client, peer) = (&site.etcd_url, format!("http://127.0.0.1:{peer_port}"));
        let etcd = site.start(
            "etcd",
            &format!(
                "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={client} --advertise-client-urls={client} \
                 --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
            ),
        );
        let mut plane = Self { api: Client::new(&site.path("kubeconfig")), server: None, _etcd: etcd, site };
        plane.start_api_server();
        plane
    }

    /// No controller makes service accounts or untaints new nodes, so their admission plugins are off.
    pub fn start_api_server(&mut self) {
        let Site { api_port, etcd_url, .. } = &self.site;
        let flags = format!(
            "--etcd-servers={etcd_url} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={api_port} \
             --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=tokens.csv \
             --authorization-mode=RBAC --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16 \
             --service-account-issuer=https://127.0.0.1 --service-account-key-file=server.crt \
             --service-account-signing-key-file=server.key --disable-admission-plugins=ServiceAccount,TaintNodesByCondition"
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

    /// kube-controller-manager with just these controllers, separated by commas.
    pub fn stock_controllers(&self, controllers: &str) -> Process {
        self.stock("kube-controller-manager", &format!("--controllers={controllers}"))
    }

    pub fn stock_scheduler(&self) -> Process {
        self.stock("kube-scheduler", "")
    }

    fn stock(&self, binary: &str, flags: &str) -> Process {
        let common = "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false --kube-api-qps=500 --kube-api-burst=500";
        self.site.start(binary, &format!("{common} {flags}"))
    }

    /// Runs any program against this control plane, with `--kubeconfig` after its arguments.
    pub fn run(&self, program: impl AsRef<Path>, arguments: &str) -> Process {
        self.site.spawn(program.as_ref(), &format!("{arguments} --kubeconfig=kubeconfig"))
    }
}

impl Site {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn start(&self, binary: &str, flags: &str) -> Process {
        let folder =
            std::env::var_os(BINARIES).unwrap_or_else(|| panic!("{BINARIES} is not set: run scripts/test"));
        self.spawn(&Path::new(&folder).join(binary), flags)
    }

    fn spawn(&self, program: &Path, flags: &str) -> Process {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).args(flags.split_whitespace());
        let name = program.file_name().expect("a program").display();
        let log = (1..)
            .map(|run| self.path(&format!("{name}-{run}.log")))
            .find(|log| !log.exists())
            .expect("a name");
        Process::start(command, &log)
    }

    fn write_credentials(&self) {
        let write = |name: &str, content: String| fs::write(self.path(name), content).expect("a file");
        let server = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("a certificate");
        let secret = rcgen::KeyPair::generate().expect("a key").serialize_der();
        let token: String = secret.iter().rev().take(24).map(|byte| format!("{byte:02x}")).collect();
        write("server.crt", server.cert.pem());
        write("server.key", server.signing_key.serialize_pem());
        write("tokens.csv", format!("{token},admin,admin,system:masters\n"));
        let cluster = json!({"server": format!("https://127.0.0.1:{}", self.api_port), "certificate-authority": self.path("server.crt")});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        });
        write("kubeconfig", kubeconfig.to_string());
    }
}
