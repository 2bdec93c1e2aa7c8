//! The region, the endpoints, the credentials and the connections.

use std::time::Duration;

use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_autoscaling::Client;
use aws_sdk_autoscaling::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use aws_sdk_autoscaling::config::retry::RetryConfig;
use aws_sdk_autoscaling::config::{Builder, Credentials, SharedCredentialsProvider, SharedHttpClient};
use aws_smithy_http_client::Connector;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::{self, rustls_provider::CryptoMode};
use aws_smithy_runtime_api::client::http::{HttpConnectorSettings, SharedHttpConnector, http_client_fn};
use aws_types::service_config::ServiceConfigKey;
use http::Uri;

use crate::provider::Error;

const MAX_CONNECT: Duration = Duration::from_secs(3);
const MAX_ATTEMPT: Duration = Duration::from_secs(10);

/// An explicit endpoint and credentials, for tests.
pub struct AwsEndpoint<'a> {
    pub url: &'a str,
    pub region: &'a str,
    /// Both the id of the access key and its secret.
    pub key: &'a str,
}

/// The SDK's configuration, and the connections that all AWS clients share.
pub(super) struct Access {
    pub(super) config: SdkConfig,
    pub(super) connector: SharedHttpConnector,
}

fn connector(proxy: ProxyConfig) -> SharedHttpConnector {
    let settings = HttpConnectorSettings::builder().connect_timeout(MAX_CONNECT).build();
    let builder = Connector::builder().connector_settings(settings).proxy_config(proxy);
    SharedHttpConnector::new(builder.tls_provider(tls::Provider::Rustls(CryptoMode::Ring)).build())
}

fn http_client(connector: &SharedHttpConnector) -> SharedHttpClient {
    let connector = connector.clone();
    http_client_fn(move |_, _| connector.clone())
}

impl Access {
    pub(super) async fn from_environment() -> Result<Self, Error> {
        let connector = connector(ProxyConfig::from_env());
        let config =
            aws_config::defaults(BehaviorVersion::latest()).http_client(http_client(&connector)).load().await;
        match config.region() {
            Some(region) if !region.as_ref().is_empty() => Ok(Self { config, connector }),
            _ => Err(Error::NoRegion),
        }
    }

    pub(super) fn at(AwsEndpoint { url, region, key }: AwsEndpoint) -> Self {
        let connector = connector(ProxyConfig::disabled());
        let credentials = Credentials::new(key, key, None, None, "given");
        let config = SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .http_client(http_client(&connector))
            .endpoint_url(url)
            .region(Region::new(region.to_owned()))
            .credentials_provider(SharedCredentialsProvider::new(credentials));
        Self { config: config.build(), connector }
    }

    pub(super) fn client(&self, retries: RetryConfig) -> Client {
        let timeouts = TimeoutConfig::builder().operation_attempt_timeout(MAX_ATTEMPT).build();
        Client::from_conf(Builder::from(&self.config).retry_config(retries).timeout_config(timeouts).build())
    }

    pub(super) fn region(&self) -> &str {
        self.config.region().map_or("", Region::as_ref)
    }

    /// Where the SDK for EC2 would go.
    pub(super) async fn ec2_endpoint(&self) -> Result<Uri, Error> {
        let key =
            ServiceConfigKey::builder().service_id("EC2").env("AWS_ENDPOINT_URL").profile("endpoint_url");
        let configured =
            self.config.service_config().zip(key.build().ok()).and_then(|(all, key)| all.load_config(key));
        let url = match configured.or_else(|| self.config.endpoint_url().map(str::to_owned)) {
            Some(url) => url,
            None => {
                self.public_ec2_endpoint().await.ok_or_else(|| Error::Endpoint(self.region().to_owned()))?
            }
        };
        let is_web = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https"));
        url.parse().ok().filter(is_web).ok_or(Error::Endpoint(url))
    }

    /// The two services name their hosts alike, and the SDK knows the domain of each region.
    async fn public_ec2_endpoint(&self) -> Option<String> {
        let params = Params::builder()
            .region(self.region())
            .use_fips(self.config.use_fips().unwrap_or(false))
            .use_dual_stack(self.config.use_dual_stack().unwrap_or(false));
        let endpoint = DefaultResolver::new().resolve_endpoint(&params.build().ok()?).await.ok()?;
        Some(endpoint.url().replacen("autoscaling", "ec2", 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn ec2_is_found_in_each_partition() {
        for (region, uses_fips, url) in [
            ("eu-west-1", false, "https://ec2.eu-west-1.amazonaws.com/"),
            ("cn-north-1", false, "https://ec2.cn-north-1.amazonaws.com.cn/"),
            ("us-east-1", true, "https://ec2-fips.us-east-1.amazonaws.com/"),
            ("us-gov-west-1", true, "https://ec2.us-gov-west-1.amazonaws.com/"),
        ] {
            let config = SdkConfig::builder().region(Region::new(region)).use_fips(uses_fips).build();
            let access = Access { config, connector: connector(ProxyConfig::disabled()) };
            assert_eq!(access.ec2_endpoint().await.unwrap().to_string(), url);
        }
    }
}
