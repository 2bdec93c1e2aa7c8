//! The webhook's certificate, which is read again when its files change.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use holdfast_model::text::printable;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tracing::warn;

use super::Endpoint;
use crate::Error;

pub(super) struct Credentials {
    endpoint: Endpoint,
    modified: Vec<Option<SystemTime>>,
    acceptor: TlsAcceptor,
}

impl Credentials {
    pub(super) fn load(endpoint: Endpoint) -> Result<Self, Error> {
        Ok(Self { modified: modified(&endpoint), acceptor: acceptor(&endpoint)?, endpoint })
    }

    /// While a renewal has replaced only one of the files, the old pair stays in use.
    pub(super) fn acceptor(&mut self) -> TlsAcceptor {
        let now = modified(&self.endpoint);
        if std::mem::replace(&mut self.modified, now) != self.modified {
            match acceptor(&self.endpoint) {
                Ok(acceptor) => self.acceptor = acceptor,
                Err(error) => warn!("keeping the webhook's old certificate: {}", printable(error)),
            }
        }
        self.acceptor.clone()
    }
}

fn modified(Endpoint { certificate, key, client_authority, .. }: &Endpoint) -> Vec<Option<SystemTime>> {
    let files = [certificate, key].into_iter().chain(client_authority);
    files.map(|path| path.metadata().and_then(|file| file.modified()).ok()).collect()
}

fn unusable<E: Display>(what: &str, path: &Path) -> impl Fn(E) -> Error {
    move |error| Error::Failed(format!("use the {what} in {}", path.display()), error.to_string())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    all.and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
        .map_err(unusable("certificates", path))
}

fn acceptor(Endpoint { certificate, key, client_authority, .. }: &Endpoint) -> Result<TlsAcceptor, Error> {
    #[expect(
        deprecated,
        reason = "it has no post-quantum key exchange, but kube's client is built on it too"
    )]
    let provider = Arc::new(ring::default_provider());
    let verifier = match client_authority {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(path)?);
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
            verifier.build().map_err(unusable("certificates", path))?
        }
    };
    let (chain, secret) =
        (certificates(certificate)?, PrivateKeyDer::from_pem_file(key).map_err(unusable("key", key))?);
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, secret));
    Ok(Arc::new(config.map_err(unusable("key", key))?).into())
}
