//! The cloud-config file, and mutual TLS.

use rcgen::generate_simple_self_signed;
use tempfile::TempDir;
use tonic::transport::{Certificate, Identity, ServerTlsConfig};

use super::*;

/// `NAME.crt` and `NAME.key` for a server, a client and a stranger, each self-signed.
struct Pems(TempDir);

impl Pems {
    fn new() -> Self {
        let pems = Self(TempDir::new().unwrap());
        for name in ["server", "client", "stranger"] {
            let pair = generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
            std::fs::write(pems.path(&format!("{name}.crt")), pair.cert.pem()).unwrap();
            std::fs::write(pems.path(&format!("{name}.key")), pair.signing_key.serialize_pem()).unwrap();
        }
        pems
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    fn keys(&self, files: [&str; 3]) -> String {
        let [key, cert, cacert] = files.map(|name| self.path(name));
        format!("key: {key}\ncert: {cert}\ncacert: {cacert}\n")
    }
}

#[tokio::test]
async fn each_side_of_mutual_tls_checks_the_other() {
    let pems = Pems::new();
    let tls =
        ServerTlsConfig::new().identity(Identity::from_pem(pems.read("server.crt"), pems.read("server.key")));
    let provider = Provider::start(Some(tls.client_ca_root(Certificate::from_pem(pems.read("client.crt")))));
    furnish(&provider);
    for (keys, is_served) in [
        (pems.keys(["client.key", "client.crt", "server.crt"]), true),
        (pems.keys(["client.key", "client.crt", "stranger.crt"]), false),
        (pems.keys(["stranger.key", "stranger.crt", "server.crt"]), false),
        (String::new(), false),
    ] {
        let cloud = connect(format!("address: {}\n{keys}", provider.address)).await.unwrap();
        let groups = cloud.snapshot(minute(0)).await.groups;
        assert_eq!(groups.is_ok(), is_served, "{keys}: {groups:?}");
    }
}

#[tokio::test]
async fn a_file_is_read_as_editors_save_it() {
    let (provider, _) = start().await;
    let text = format!(
        "\u{feff}---\r\naddress: '{}'  # ours\r\nkey: \"\"\r\ncert:\r\ngrpc_timeout: 1m\r\n",
        provider.address
    );
    let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.into_bytes(), utf16] {
        assert_eq!(group(&connect(bytes).await.unwrap(), minute(0)).await.name, "w");
    }
}

#[tokio::test]
async fn a_bad_file_is_refused_with_the_cause() {
    let (pems, provider) = (Pems::new(), Provider::start(None));
    let with = |rest: &str| format!("address: {}\n{rest}", provider.address);
    for (config, words) in [
        (String::new(), "needs `address: HOST:PORT`"),
        ("grpc_timeout: 5s".to_owned(), "needs `address: HOST:PORT`"),
        ("address: 127.0.0.1".to_owned(), "address: expected HOST:PORT"),
        (format!("address: http://{}", provider.address), "address: expected HOST:PORT"),
        (with("grpc_timeout: 5"), "grpc_timeout: expected a duration"),
        (with("grpc_timeout: 0s"), "grpc_timeout: expected more than 0s"),
        (with("").replace(' ', "\u{a0}"), "an ordinary space"),
        (with("certs: a"), "unknown field `certs`"),
        (with("cacert: a"), "all of key, cert and cacert"),
        (with(&pems.keys(["client.key", "missing.crt", "server.crt"])), "cert: cannot read"),
        (
            with(&pems.keys(["client.crt", "client.key", "server.crt"])),
            "key: expected an unencrypted private key",
        ),
        (with(&pems.keys(["client.key", "client.crt", "server.key"])), "cacert: expected a certificate"),
        (with(&pems.keys(["stranger.key", "client.crt", "server.crt"])), "must fit together"),
    ] {
        let error = connect(&config).await.err().unwrap().to_string();
        assert!(
            error.starts_with("cannot use the cloud-config /") && error.contains(words),
            "{config}: {error}"
        );
    }
}
