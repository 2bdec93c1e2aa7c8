//! Probes and hooks that go over the network.

use std::io;
use std::sync::Arc;

use holdfast_kube::tls::provider;
use holdfast_model::format_duration;
use holdfast_model::text::{causes, root_cause};
use holdfast_node::agent::{NetworkCheck, Outcome, Protocol, Reply};
use http::header::{ACCEPT, CONNECTION, HOST, LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, Uri};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{self, ClientConfig, DigitallySignedStruct, SignatureScheme};
use tonic::transport::Endpoint;
use tonic_prost::ProstCodec;
use tower::BoxError;

/// Servers know the kubelet's probes by this user agent, and keep them out of their logs.
const PROBER: &str = "kube-probe/1.34";
const MAX_REDIRECTS: usize = 10;
const NOT_IN_PATHS: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

pub(super) async fn check(check: NetworkCheck) -> Outcome {
    let NetworkCheck { host, port, timeout, protocol } = &check;
    let authority = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let attempt = async {
        match protocol {
            Protocol::Tcp => Ok(TcpStream::connect(&authority).await.map(drop)?),
            Protocol::Grpc { service } => ask_health(&authority, service).await,
            Protocol::Http { is_secure, path, headers, is_hook } => {
                let scheme = if *is_secure { "https" } else { "http" };
                let path = path.strip_prefix('/').unwrap_or(path);
                let url = format!("{scheme}://{authority}/{}", utf8_percent_encode(path, NOT_IN_PATHS));
                match get(url.parse()?, header_map(headers)?).await? {
                    status if *is_hook || (200..400).contains(&status) => Ok(()),
                    status => Err(format!("HTTP probe failed with statuscode: {status}").into()),
                }
            }
        }
    };
    let late = |_| Err(format!("no answer within {}", format_duration(*timeout)).into());
    match tokio::time::timeout(*timeout, attempt).await.unwrap_or_else(late) {
        Err(error) if is_our_fault(&*error) => Err(root_cause(&*error).into()),
        Err(error) => Ok(Reply::Checked(Err(format!("{authority}: {}", root_cause(&*error)).into()))),
        Ok(()) => Ok(Reply::Checked(Ok(()))),
    }
}

/// Whether the node is out of files, memory or ports. That must not fail a container's probe.
fn is_our_fault(error: &(dyn std::error::Error + 'static)) -> bool {
    const OUT_OF_FILES: [i32; 2] = [23, 24];
    causes(error).filter_map(|cause| cause.downcast_ref::<io::Error>()).any(|error| {
        matches!(error.kind(), io::ErrorKind::OutOfMemory | io::ErrorKind::AddrNotAvailable)
            || error.raw_os_error().is_some_and(|code| OUT_OF_FILES.contains(&code))
    })
}

fn header_map(given: &[(String, String)]) -> Result<HeaderMap, BoxError> {
    let mut headers = HeaderMap::new();
    for (name, value) in given {
        headers.append(HeaderName::try_from(name)?, value.try_into()?);
    }
    for (name, usual) in [(USER_AGENT, PROBER), (ACCEPT, "*/*"), (CONNECTION, "close")] {
        // An empty value asks for no such header.
        if headers.entry(&name).or_insert(HeaderValue::from_static(usual)).is_empty() {
            headers.remove(name);
        }
    }
    Ok(headers)
}

/// Returns the status. A redirect is followed only on the same host.
async fn get(mut url: Uri, headers: HeaderMap) -> Result<u16, BoxError> {
    for _ in 0..MAX_REDIRECTS {
        let path = url.path_and_query().map_or("/", |path| path.as_str());
        let mut request = Request::get(path).body(String::new())?;
        let (authority, is_secure) = (url.authority().ok_or("no host")?, url.scheme_str() == Some("https"));
        request.headers_mut().clone_from(&headers);
        request.headers_mut().entry(HOST).or_insert(authority.as_str().try_into()?);
        let host = authority.host().trim_matches(['[', ']']);
        let port = authority.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
        let stream = TcpStream::connect((host, port)).await?;
        let response = if is_secure {
            exchange(connector()?.connect(host.to_owned().try_into()?, stream).await?, request).await?
        } else {
            exchange(stream, request).await?
        };
        let next =
            response.headers().get(LOCATION).and_then(|location| resolve(&url, location.to_str().ok()?));
        match next {
            Some(next) if response.status().is_redirection() && next.host() == url.host() => url = next,
            _ => return Ok(response.status().as_u16()),
        }
    }
    Err(format!("stopped after {MAX_REDIRECTS} redirects").into())
}

fn resolve(base: &Uri, location: &str) -> Option<Uri> {
    let (scheme, authority) = (base.scheme()?, base.authority()?);
    let (directory, _) = base.path().rsplit_once('/')?;
    let whole = match location {
        _ if location.starts_with("http://") || location.starts_with("https://") => location.to_owned(),
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{scheme}://{authority}{location}"),
        _ => format!("{scheme}://{authority}{directory}/{location}"),
    };
    whole.parse().ok()
}

/// The connection ends with the response, or with what it is upgraded to.
pub(super) async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<String>,
) -> hyper::Result<Response<Incoming>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request).await
}

/// The request and the response of `grpc.health.v1.Health/Check` each have one field.
async fn ask_health(authority: &str, service: &str) -> Result<(), BoxError> {
    const SERVING: i32 = 1;
    let endpoint = Endpoint::from_shared(format!("http://{authority}"))?.user_agent(PROBER)?;
    let mut grpc = tonic::client::Grpc::new(endpoint.connect().await?);
    grpc.ready().await?;
    let request = tonic::Request::new(service.to_owned());
    let path = "/grpc.health.v1.Health/Check".try_into()?;
    match grpc.unary(request, path, ProstCodec::<String, i32>::default()).await?.into_inner() {
        SERVING => Ok(()),
        status => Err(format!("service unhealthy (responded with status {status})").into()),
    }
}

fn connector() -> Result<TlsConnector, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyServer));
    Ok(Arc::new(builder.with_no_client_auth()).into())
}

/// Kubernetes defines HTTPS probes to verify nothing.
#[derive(Debug)]
struct AnyServer;

type Signed = Result<HandshakeSignatureValid, rustls::Error>;

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Signed {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Signed {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::time::Duration;

    use http_body_util::{BodyExt, Full};
    use hyper::body::Bytes;
    use hyper::service::service_fn;
    use hyper_util::rt::TokioExecutor;
    use tokio::net::TcpListener;
    use tokio_rustls::rustls::pki_types::PrivateKeyDer;

    use holdfast_kube::server::serve_http;

    use super::*;

    /// Serves each connection on a port of its own, which is returned.
    async fn serving<F: Future<Output = ()> + Send + 'static>(
        serve: impl Fn(TcpStream) -> F + Send + Sync + 'static,
    ) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            loop {
                tokio::spawn(serve(listener.accept().await.unwrap().0));
            }
        });
        port
    }

    async fn website(request: Request<Incoming>) -> Result<Response<String>, Infallible> {
        let (status, location) = match request.uri().path() {
            "/up%20now" if request.headers()[USER_AGENT] == PROBER && request.headers()[HOST] == "shop" => {
                (200, "")
            }
            "/a/moved" => (302, "down"),
            "/elsewhere" => (302, "http://127.0.0.2:1/"),
            "/loop" => (302, "/loop"),
            _ => (503, ""),
        };
        Ok(Response::builder().status(status).header(LOCATION, location).body(String::new()).unwrap())
    }

    async fn verdict(port: u16, protocol: Protocol) -> String {
        match check(NetworkCheck {
            host: "127.0.0.1".to_owned(),
            port,
            timeout: Duration::from_secs(60),
            protocol,
        })
        .await
        {
            Ok(Reply::Checked(result)) => {
                result.map_or_else(|why| why.split_once(": ").unwrap().1.to_owned(), |()| "ok".into())
            }
            other => panic!("{other:?}"),
        }
    }

    #[tokio::test]
    async fn http_and_https_go_by_the_status_after_local_redirects() {
        let pair = rcgen::generate_simple_self_signed(["another".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(pair.signing_key.serialize_der().into());
        let acceptor = holdfast_kube::tls::self_signed_acceptor(pair.cert.der(), &key).unwrap();
        let plain = serving(|stream| serve_http(stream, service_fn(website))).await;
        let secure = serving(move |stream| {
            let handshake = acceptor.accept(stream);
            async { serve_http(handshake.await.unwrap(), service_fn(website)).await }
        });
        for (port, is_secure) in [(plain, false), (secure.await, true)] {
            for (path, is_hook, expected) in [
                ("up now", false, "ok"),
                ("/elsewhere", false, "ok"),
                ("/down", true, "ok"),
                ("/a/moved", false, "HTTP probe failed with statuscode: 503"),
                ("/loop", false, "stopped after 10 redirects"),
            ] {
                let headers = vec![("Host".to_owned(), "shop".to_owned())];
                assert_eq!(
                    verdict(port, Protocol::Http { is_secure, path: path.to_owned(), headers, is_hook })
                        .await,
                    expected
                );
            }
        }
        assert_eq!(verdict(plain, Protocol::Tcp).await, "ok");
    }

    #[tokio::test]
    async fn grpc_passes_only_if_the_service_is_serving() {
        let health = |request: Request<Incoming>| async {
            let status = if request.collect().await?.to_bytes().ends_with(b"\x0a\x02up") { 1 } else { 2 };
            let trailers = HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), 0.into())]);
            let body = Full::new(Bytes::from(vec![0, 0, 0, 0, 2, 0x08, status]));
            Ok::<_, hyper::Error>(Response::new(body.with_trailers(std::future::ready(Some(Ok(trailers))))))
        };
        let port = serving(move |stream| async move {
            let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            server.serve_connection(TokioIo::new(stream), service_fn(health)).await.ok();
        });
        let port = port.await;
        assert_eq!(verdict(port, Protocol::Grpc { service: "up".to_owned() }).await, "ok");
        assert_eq!(
            verdict(port, Protocol::Grpc { service: String::new() }).await,
            "service unhealthy (responded with status 2)"
        );
    }
}
