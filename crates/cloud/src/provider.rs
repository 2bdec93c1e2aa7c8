//! What each cloud provider implements.

use async_trait::async_trait;
use futures::future::BoxFuture;
use holdfast_model::text::printable;
use holdfast_model::{Name, Time};
use holdfast_protocol::cloud::{CloudCall, NodeGroup};

use crate::failure::Failure;

/// What is wrong with the configuration.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the autoscaler has no cloud: give --cloud-provider=aws or --cloud-provider=externalgrpc")]
    NoProvider,
    #[error(
        "no node group is selected: give --node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/CLUSTER or --nodes=MIN:MAX:NAME"
    )]
    NoGroups,
    #[error("found no AWS region in the environment, a profile or the instance's metadata: set AWS_REGION")]
    NoRegion,
    #[error(
        "cannot use the AWS endpoint {0:?}: AWS_ENDPOINT_URL must be a URL, and AWS_REGION a name such as us-east-1"
    )]
    Endpoint(String),
    #[error(
        "the provider aws reads no --cloud-config: leave it out, and set AWS_ENDPOINT_URL for another endpoint"
    )]
    NeedlessConfig,
    #[error("the provider externalgrpc needs --cloud-config, a YAML file with at least `address: HOST:PORT`")]
    NoConfig,
    #[error("cannot use the cloud-config {}: {}", printable(path), printable(problem))]
    Config { path: Name, problem: String },
}

/// One cloud's API for node groups.
#[async_trait]
pub(crate) trait Provider: Send + Sync {
    /// All groups, or none.
    async fn read(&self, now: Time) -> Result<GroupList, Failure>;

    /// Finds out what the call depends on, by requests that are safe to repeat. `None` if there is nothing left to do.
    async fn prepare<'a>(&'a self, call: &'a CloudCall) -> Result<Option<Change<'a>>, Failure>;
}

/// Its requests are sent when this is first polled, and none is repeated.
pub(crate) type Change<'a> = BoxFuture<'a, Result<(), Failure>>;

/// All node groups, with warnings about what could not be read.
pub(crate) struct GroupList {
    pub(crate) groups: Vec<NodeGroup>,
    pub(crate) caveats: Vec<String>,
}
