//! Self-signed certificates, and their entries in the `caBundle` that the API server trusts.
//!
//! Each process has its own, so no key ever leaves memory. The bundle holds those of all processes.

use std::time::Duration;

use holdfast_codec::{parse_rfc3339, rfc3339};
use holdfast_kube::Error;
use holdfast_kube::tls::self_signed_acceptor;
use holdfast_model::Time;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair, date_time_ymd};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

const LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
const RENEW_WITH_LEFT: Duration = Duration::from_secs(10 * 24 * 3600);
/// By how much the API server's clock may differ from ours.
const SKEW: Duration = Duration::from_secs(3600);
/// Time for every API server to see a new bundle.
const PROPAGATION_DELAY: Duration = Duration::from_secs(60);
/// Each restart leaves a certificate behind, so a crash loop would outgrow the object.
const MAX_KEPT: usize = 64;

/// Readers of PEM skip the text between certificates.
const NOTE: &str = "# made by holdfast, expires ";
const END: &str = "-----END CERTIFICATE-----";

/// A self-signed certificate and its key.
struct Identity {
    certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
    expires: Time,
    /// Its text in the bundle.
    entry: String,
}

impl Identity {
    /// The certificate is not a CA, so trusting it trusts nothing else.
    fn new(host: &str, now: Time) -> Result<Self, rcgen::Error> {
        let date = |time: Time| date_time_ymd(1970, 1, 1) + time.since(Time::default());
        let expires = (now + LIFETIME).whole_seconds();
        let mut params = CertificateParams::new([host.to_owned()])?;
        (params.not_before, params.not_after) = (date(now - SKEW), date(expires));
        params.distinguished_name.push(DnType::CommonName, format!("holdfast {}", rfc3339(now)));
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let certificate = params.self_signed(&key)?;
        let entry = format!("{NOTE}{}\n{}", rfc3339(expires), certificate.pem().trim_end());
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        Ok(Self { certificate: certificate.into(), key, expires, entry })
    }
}

/// The certificate being served, and its successor during a rotation.
pub(super) struct Keyring {
    host: String,
    serving: Identity,
    next: Option<Identity>,
    next_trusted_since: Option<Time>,
}

impl Keyring {
    pub(super) fn new(host: String, now: Time) -> Result<Self, rcgen::Error> {
        Ok(Self { serving: Identity::new(&host, now)?, host, next: None, next_trusted_since: None })
    }

    pub(super) fn acceptor(&self) -> Result<TlsAcceptor, Error> {
        self_signed_acceptor(&self.serving.certificate, &self.serving.key)
    }

    /// Makes a successor when one is due.
    pub(super) fn renew(&mut self, now: Time) -> Result<(), rcgen::Error> {
        if self.next.as_ref().unwrap_or(&self.serving).expires.since(now) <= RENEW_WITH_LEFT {
            (self.next, self.next_trusted_since) = (Some(Identity::new(&self.host, now)?), None);
        }
        Ok(())
    }

    /// The bundle with our certificates, and without those that have expired or are too many.
    /// What holdfast did not make stays.
    pub(super) fn added_to(&self, bundle: &str, now: Time) -> String {
        let entries = bundle.split_inclusive(END).map(str::trim).filter(|entry| entry.ends_with(END));
        let (mut made, foreign): (Vec<_>, Vec<_>) = entries.partition(|entry| expiry(entry).is_some());
        made.retain(|entry| expiry(entry).is_some_and(|expires| now < expires + SKEW));
        for identity in [&self.serving].into_iter().chain(&self.next).filter(|ours| now < ours.expires) {
            // The oldest entries are dropped first, so a running process keeps its own in the newer half.
            if !made.iter().rev().take(MAX_KEPT / 2).any(|entry| *entry == identity.entry) {
                made.retain(|entry| *entry != identity.entry);
                made.push(&identity.entry);
            }
        }
        let kept = made.iter().skip(made.len().saturating_sub(MAX_KEPT));
        foreign.iter().chain(kept).flat_map(|entry| [entry, "\n"]).collect()
    }

    /// Call this once the cluster has the bundle from `added_to`. Returns whether another certificate is now
    /// served.
    pub(super) fn on_trusted(&mut self, now: Time) -> bool {
        let since = &mut self.next_trusted_since;
        let successor = self.next.take_if(|_| {
            now.since(*since.get_or_insert(now)) >= PROPAGATION_DELAY || self.serving.expires <= now
        });
        successor.map(|successor| self.serving = successor).is_some()
    }
}

fn expiry(entry: &str) -> Option<Time> {
    parse_rfc3339(entry.strip_prefix(NOTE)?.lines().next()?)
}

#[cfg(test)]
mod tests {
    use tokio_rustls::rustls::RootCertStore;
    use tokio_rustls::rustls::client::WebPkiServerVerifier;
    use tokio_rustls::rustls::client::danger::ServerCertVerifier;
    use tokio_rustls::rustls::pki_types::UnixTime;
    use tokio_rustls::rustls::pki_types::pem::PemObject;

    use super::*;
    use holdfast_kube::tls::provider;

    const HOST: &str = "holdfast.holdfast.svc";
    const START: Time = Time::from_millis(1_800_000_000_000);
    const HOUR: Duration = Duration::from_secs(3600);

    fn keyring(now: Time) -> Keyring {
        Keyring::new(HOST.to_owned(), now).unwrap()
    }

    fn refresh(keyring: &mut Keyring, bundle: &mut String, now: Time) -> bool {
        keyring.renew(now).unwrap();
        *bundle = keyring.added_to(bundle, now);
        keyring.on_trusted(now)
    }

    fn is_trusted(keyring: &Keyring, bundle: &str, now: Time) -> bool {
        let mut roots = RootCertStore::empty();
        roots
            .add_parsable_certificates(CertificateDer::pem_slice_iter(bundle.as_bytes()).map(Result::unwrap));
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build().unwrap();
        let now = UnixTime::since_unix_epoch(now.since(Time::default()));
        verifier
            .verify_server_cert(&keyring.serving.certificate, &[], &HOST.try_into().unwrap(), &[], now)
            .is_ok()
    }

    #[test]
    fn two_replicas_renew_for_months_and_an_api_server_that_lags_trusts_both_throughout() {
        let (mut replicas, mut bundle) = ([keyring(START), keyring(START - HOUR * 50)], String::new());
        replicas.iter_mut().for_each(|replica| assert!(!refresh(replica, &mut bundle, START)));
        let mut renewals = 0;
        for now in (1..=24 * 95 / 6).map(|step| START + HOUR * 6 * step) {
            let lagging = bundle.clone();
            for replica in &mut replicas {
                for now in [now, now + PROPAGATION_DELAY / 2] {
                    renewals += u32::from(refresh(replica, &mut bundle, now));
                    assert!(is_trusted(replica, &lagging, now) && is_trusted(replica, &bundle, now));
                }
            }
            assert!(bundle.matches(END).count() <= 4);
        }
        assert_eq!(renewals, 8);
    }

    #[test]
    fn a_successor_that_could_not_be_published_is_not_served_and_an_expired_one_is_replaced() {
        let (mut replica, mut bundle) = (keyring(START), String::new());
        refresh(&mut replica, &mut bundle, START);
        replica.renew(START + LIFETIME - RENEW_WITH_LEFT).unwrap();
        assert!(is_trusted(&replica, &bundle, START + LIFETIME - HOUR));

        let late = START + LIFETIME * 3;
        assert!(!is_trusted(&replica, &bundle, late));
        assert!(refresh(&mut replica, &mut bundle, late) && is_trusted(&replica, &bundle, late));
        assert_eq!(bundle.matches(END).count(), 1);
    }

    #[test]
    fn a_crash_loop_neither_outgrows_the_bundle_nor_pushes_out_what_is_in_use() {
        let foreign = rcgen::generate_simple_self_signed([HOST.to_owned()]).unwrap().cert.pem();
        let (mut steady, mut bundle) = (keyring(START), format!("{foreign}rubbish"));
        for now in (0..80).map(|restart| START + PROPAGATION_DELAY * restart) {
            refresh(&mut steady, &mut bundle, now);
            let mut restarted = keyring(now);
            refresh(&mut restarted, &mut bundle, now);
            assert!(is_trusted(&steady, &bundle, now) && is_trusted(&restarted, &bundle, now));
            assert_eq!(restarted.added_to(&bundle, now), bundle, "it would be written again");
        }
        assert!(bundle.starts_with(&foreign) && bundle.matches(END).count() == MAX_KEPT + 1);
    }
}
