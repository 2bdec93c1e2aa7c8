//! The two calls to EC2. Its SDK would take longer to compile than all the rest of holdfast.

mod xml;

use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sdk_autoscaling::error::BoxError;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use aws_smithy_runtime_api::client::http::{HttpConnector, SharedHttpConnector};
use aws_smithy_runtime_api::client::identity::Identity;
use aws_smithy_types::body::SdkBody;
use aws_types::sdk_config::SharedTimeSource;
use holdfast_model::Name;
use http::header::CONTENT_TYPE;
use http::{Request, Uri};
use http_body_util::{BodyExt, Limited};
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

use super::access::Access;
use super::errors::{no_answer, rejection, required};
use crate::failure::Failure;
use crate::provider::Error;

const API_VERSION: &str = "2016-11-15";
const FORM: &str = "application/x-www-form-urlencoded";
const MAX_ANSWER: usize = 4 << 20;

/// A minimal client for the EC2 API.
pub(super) struct Ec2 {
    endpoint: Uri,
    region: String,
    credentials: Option<SharedCredentialsProvider>,
    connector: SharedHttpConnector,
    clock: SharedTimeSource,
}

/// The calls of one snapshot, which fetch credentials once between them.
pub(super) struct Session<'a> {
    ec2: &'a Ec2,
    identity: OnceCell<Identity>,
}

/// A reference to one version of a launch template.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct LaunchTemplate {
    /// The parameter that names it, and its value.
    pub(super) key: (&'static str, Name),
    pub(super) version: Name,
}

/// The hardware of an EC2 instance type.
#[derive(Clone)]
pub(super) struct InstanceType {
    /// As Kubernetes spells it.
    pub(super) architecture: &'static str,
    pub(super) cpus: u32,
    pub(super) memory_mib: u64,
    /// Only NVIDIA's.
    pub(super) gpus: u64,
}

impl Ec2 {
    pub(super) async fn new(access: &Access) -> Result<Self, Error> {
        Ok(Self {
            endpoint: access.ec2_endpoint().await?,
            region: access.region().to_owned(),
            credentials: access.config.credentials_provider(),
            connector: access.connector.clone(),
            clock: access.config.time_source().unwrap_or_default(),
        })
    }

    pub(super) fn region(&self) -> &str {
        &self.region
    }

    pub(super) fn session(&self) -> Session<'_> {
        Session { ec2: self, identity: OnceCell::new() }
    }

    async fn identity(&self) -> Result<Identity, BoxError> {
        Ok(self.credentials.as_ref().ok_or("there are no credentials")?.provide_credentials().await?.into())
    }

    fn signed(&self, form: String, identity: &Identity) -> Result<Request<SdkBody>, BoxError> {
        let params = SigningParams::builder().identity(identity).region(&self.region).name("ec2");
        let params = params.time(self.clock.now()).settings(SigningSettings::default()).build()?.into();
        let (headers, body) = ([(CONTENT_TYPE.as_str(), FORM)], SignableBody::Bytes(form.as_bytes()));
        let signable = SignableRequest::new("POST", self.endpoint.to_string(), headers.into_iter(), body)?;
        let (signature, _) = sign(signable, &params)?.into_parts();
        let mut request = Request::post(&self.endpoint).header(CONTENT_TYPE, FORM).body(form.into())?;
        signature.apply_to_request_http1x(&mut request);
        Ok(request)
    }
}

impl Session<'_> {
    /// `None` if the template leaves the type open.
    pub(super) async fn type_in(&self, template: &LaunchTemplate) -> Result<Option<Name>, Failure> {
        let fields =
            [(template.key.0, template.key.1.as_str()), ("LaunchTemplateVersion.1", &template.version)];
        let version: xml::Version = self.first("DescribeLaunchTemplateVersions", &fields).await?;
        Ok(version.launch_template_data.instance_type.map(Name::from))
    }

    pub(super) async fn instance_type(&self, name: Name) -> Result<InstanceType, Failure> {
        let found: xml::InstanceType =
            self.first("DescribeInstanceTypes", &[("InstanceType.1", &name)]).await?;
        let is_arm =
            found.processor_info.supported_architectures.item.iter().any(|arch| arch.starts_with("arm64"));
        let gpus = found.gpu_info.into_iter().flat_map(|info| info.gpus.item);
        Ok(InstanceType {
            architecture: if is_arm { "arm64" } else { "amd64" },
            cpus: found.v_cpu_info.default_v_cpus,
            memory_mib: found.memory_info.size_in_mib,
            gpus: gpus.filter(|gpu| gpu.manufacturer == "NVIDIA").map(|gpu| u64::from(gpu.count)).sum(),
        })
    }

    /// The first item of a list, on whichever page it is.
    async fn first<T: DeserializeOwned>(&self, action: &str, fields: &[(&str, &str)]) -> Result<T, Failure> {
        let (permission, mut token) = (format!("ec2:{action}"), None);
        loop {
            let form = form_urlencoded::Serializer::new(String::new())
                .extend_pairs([("Action", action), ("Version", API_VERSION)])
                .extend_pairs(fields)
                .extend_pairs(token.map(|token| ("NextToken", token)))
                .finish();
            let (status, text) = self.post(form).await.map_err(|error| no_answer(&permission, &*error))?;
            if status != 200 {
                let error = quick_xml::de::from_str(&text).ok().map(|body: xml::Rejection| body.errors.error);
                let (code, message) = error.map(|error| (error.code, error.message)).unzip();
                return Err(rejection(&permission, status, code.as_deref(), message.as_deref()));
            }
            let page: xml::Page<T> =
                quick_xml::de::from_str(&text).map_err(|error| no_answer(&permission, &error))?;
            if let Some(item) = page.list.item.into_iter().next() {
                return Ok(item);
            }
            token = Some(required(page.next_token.filter(|token| !token.is_empty()), "it")?);
        }
    }

    async fn post(&self, form: String) -> Result<(u16, String), BoxError> {
        let request = self.ec2.signed(form, self.identity.get_or_try_init(|| self.ec2.identity()).await?)?;
        let response = self.ec2.connector.call(request.try_into()?).await?;
        let status = response.status().as_u16();
        let body = Limited::new(response.into_body(), MAX_ANSWER).collect().await?.to_bytes();
        Ok((status, String::from_utf8_lossy(&body).into_owned()))
    }
}
