//! The file that `--cloud-config` names.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use encoding_rs_io::DecodeReaderBytesBuilder;
use holdfast_model::parse_duration;
use holdfast_model::text::root_cause;
use http::uri::Authority;
use serde::Deserialize;
use serde_saphyr::{Options, UserMessageFormatter};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_FILE: u64 = 1 << 20;
const FORM: &str = "each line needs a key, a colon, an ordinary space and a value";

/// The validated contents of `--cloud-config`.
pub(super) struct Config {
    pub(super) address: Authority,
    pub(super) endpoint: Endpoint,
    pub(super) timeout: Duration,
}

/// The file as written. An unknown key is an error, because a typo in `cert` would otherwise turn TLS off.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    address: Option<String>,
    key: Option<String>,
    cert: Option<String>,
    cacert: Option<String>,
    grpc_timeout: Option<String>,
}

impl Config {
    pub(super) fn read(path: &str) -> Result<Self, String> {
        let mut options = Options::default();
        options.with_snippet = false;
        let keys: Option<Keys> = serde_saphyr::from_str_with_options(&text_of(path)?, options)
            .map_err(|error| format!("{}; {FORM}", error.render_with_formatter(&UserMessageFormatter)))?;
        let keys = keys.ok_or("it is empty; it needs `address: HOST:PORT`")?;

        let address = address(&keys.address.ok_or("it needs `address: HOST:PORT`")?)?;
        let given = |path: Option<String>| path.filter(|path| !path.is_empty());
        let endpoint = match [keys.key, keys.cert, keys.cacert].map(given) {
            [None, None, None] => Endpoint::from_shared(format!("http://{address}")),
            [Some(key), Some(cert), Some(cacert)] => {
                let tls = tls(&address, &key, &cert, &cacert)?;
                Endpoint::from_shared(format!("https://{address}")).and_then(|plain| plain.tls_config(tls))
            }
            _ => return Err("give all of key, cert and cacert for mutual TLS, or none for plain text".into()),
        };
        let endpoint = endpoint
            .map_err(|error| format!("key, cert and address must fit together: {}", root_cause(&error)))?;
        let timeout = keys.grpc_timeout.as_deref().map_or(Ok(DEFAULT_TIMEOUT), timeout)?;
        Ok(Self { address, endpoint, timeout })
    }
}

fn text_of(path: &str) -> Result<String, String> {
    let decoded = |file| DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(file);
    let text = File::open(path).and_then(|file| std::io::read_to_string(decoded(file).take(MAX_FILE)));
    text.map_err(|error| error.to_string())
}

fn address(text: &str) -> Result<Authority, String> {
    let is_whole =
        |address: &Authority| address.port().is_some() && !address.host().is_empty() && !text.contains('@');
    let address = text.trim().parse().ok().filter(is_whole);
    address.ok_or_else(|| {
        format!("address: expected HOST:PORT, such as provider.kube-system:8086, found {text:?}")
    })
}

fn timeout(text: &str) -> Result<Duration, String> {
    let timeout = parse_duration(text).map_err(|error| format!("grpc_timeout: {error}, found {text:?}"))?;
    if timeout.is_zero() { Err("grpc_timeout: expected more than 0s".to_owned()) } else { Ok(timeout) }
}

fn tls(address: &Authority, key: &str, cert: &str, cacert: &str) -> Result<ClientTlsConfig, String> {
    let key = pem::<PrivateKeyDer>("key", key, "an unencrypted private key")?;
    let cert = pem::<CertificateDer>("cert", cert, "a certificate")?;
    let cacert = pem::<CertificateDer>("cacert", cacert, "a certificate")?;
    let tls = ClientTlsConfig::new().domain_name(address.host().trim_matches(['[', ']']));
    Ok(tls.identity(Identity::from_pem(cert, key)).ca_certificate(Certificate::from_pem(cacert)))
}

/// The text of a file that must hold a `T`.
fn pem<T: PemObject>(key: &str, path: &str, what: &str) -> Result<String, String> {
    let text = text_of(path).map_err(|error| format!("{key}: cannot read {path}: {error}"))?;
    T::from_pem_slice(text.as_bytes())
        .map_err(|_| format!("{key}: expected {what} in PEM form in {path}"))?;
    Ok(text)
}
