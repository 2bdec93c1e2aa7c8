//! A server's side of TLS. A certificate in files is read again when they change.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use holdfast_model::text::printable;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::{self, RootCertStore, ServerConfig};
use tracing::warn;

use crate::error::{Error, failed};

/// The paths of a serving certificate, its key, and the optional client CA.
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// With it, only callers with a certificate from this authority are served.
    pub client_authority: Option<PathBuf>,
}

/// A serving certificate that is reloaded when its files change.
pub struct FileCertificate {
    files: TlsFiles,
    contents: Vec<Option<Vec<u8>>>,
    acceptor: TlsAcceptor,
}

impl FileCertificate {
    pub fn load(files: TlsFiles) -> Result<Self, Error> {
        Ok(Self { contents: contents(&files), acceptor: acceptor(&files)?, files })
    }

    /// While a renewal has replaced only one of the files, the old pair stays in use.
    pub fn acceptor(&mut self) -> TlsAcceptor {
        let now = contents(&self.files);
        if std::mem::replace(&mut self.contents, now) != self.contents {
            match acceptor(&self.files) {
                Ok(acceptor) => self.acceptor = acceptor,
                Err(error) => warn!("keeping the old certificate: {}", printable(error)),
            }
        }
        self.acceptor.clone()
    }
}

/// Changes are detected by content, because a new file can have the modification time of the old one.
fn contents(TlsFiles { certificate, key, client_authority }: &TlsFiles) -> Vec<Option<Vec<u8>>> {
    let files = [certificate, key].into_iter().chain(client_authority);
    files.map(|path| std::fs::read(path).ok()).collect()
}

fn unusable<E: Display>(what: &str, path: &Path) -> impl Fn(E) -> Error {
    move |error| failed(format!("use the {what} in {}", path.display()), error)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    all.and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
        .map_err(unusable("certificates", path))
}

fn acceptor(TlsFiles { certificate, key, client_authority }: &TlsFiles) -> Result<TlsAcceptor, Error> {
    let verifier = match client_authority {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(path)?);
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
            verifier.build().map_err(unusable("certificates", path))?
        }
    };
    let (chain, secret) =
        (certificates(certificate)?, PrivateKeyDer::from_pem_file(key).map_err(unusable("key", key))?);
    assemble(verifier, chain, secret).map_err(unusable("key", key))
}

pub fn self_signed_acceptor(
    certificate: &CertificateDer<'static>,
    key: &PrivateKeyDer<'_>,
) -> Result<TlsAcceptor, Error> {
    assemble(WebPkiClientVerifier::no_client_auth(), vec![certificate.clone()], key.clone_key())
        .map_err(|error| failed("use the webhook's own certificate", error))
}

fn assemble(
    verifier: Arc<dyn ClientCertVerifier>,
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<TlsAcceptor, rustls::Error> {
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_client_cert_verifier(verifier).with_single_cert(chain, key)?).into())
}

#[expect(deprecated, reason = "it has no post-quantum key exchange, but kube-rs's client is built on it too")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}
