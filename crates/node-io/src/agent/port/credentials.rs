//! The port's certificate, and whose certificates it accepts.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use holdfast_kube::Error;
use holdfast_kube::tls::{FileCertificate, TlsFiles};
use holdfast_node::agent::LocalNode;

use super::Port;

/// `None` if there is nobody to trust. What has not been given as a file is written below the agent's root.
pub(super) fn load(
    port: Port,
    config: &kube::Config,
    node: &LocalNode,
) -> Result<Option<FileCertificate>, Error> {
    let directory = node.options.layout.root.join("pki");
    let store = |name: &str, content: String| {
        let path = directory.join(name);
        let file = fs::create_dir_all(&directory)
            .and_then(|()| File::options().create(true).write(true).truncate(true).mode(0o600).open(&path));
        let written = file.and_then(|mut file| file.write_all(content.as_bytes()));
        written.map_err(|error| Error::Failed(format!("write {}", path.display()), error.to_string()))?;
        Ok::<_, Error>(path)
    };
    let pem = |der: &Vec<u8>| {
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der))
    };
    let client_authority = match (port.client_authority, &config.root_cert) {
        (Some(given), _) => given,
        (None, Some(all)) => store("client-ca.crt", all.iter().map(pem).collect())?,
        (None, None) => return Ok(None),
    };
    let (certificate, key) = match port.identity {
        Some(given) => given,
        None => {
            let names = [node.ips(), vec![node.options.node_name.to_string()]].concat();
            let pair = rcgen::generate_simple_self_signed(names);
            let pair = pair.map_err(|why| Error::Failed("make a certificate".to_owned(), why.to_string()))?;
            (store("serving.crt", pair.cert.pem())?, store("serving.key", pair.signing_key.serialize_pem())?)
        }
    };
    FileCertificate::load(TlsFiles { certificate, key, client_authority: Some(client_authority) }).map(Some)
}
