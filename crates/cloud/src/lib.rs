//! The cloud providers. They read node groups and carry out calls, and decide nothing.
//!
//! Internal to holdfast, with no stable interface.

mod aws;
mod cache;
mod failure;
mod grpc;
mod provider;

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::Time;
use holdfast_model::text::printable;
use holdfast_protocol::REQUEST_TIMEOUT;
use holdfast_protocol::cloud::{CloudAction, CloudCall, CloudReply, CloudSnapshot};
use holdfast_protocol::settings::{self, AutoscalerSettings};
use tokio::time::{Instant, timeout, timeout_at};

pub use crate::aws::AwsEndpoint;
use crate::failure::Failure;
pub use crate::provider::Error;
use crate::provider::{GroupList, Provider};

const MAX_SNAPSHOT: Duration = Duration::from_secs(30);
/// The rest of `REQUEST_TIMEOUT` is for the change, so that none is sent with too little time to be answered.
const MAX_PREPARATION: Duration = Duration::from_secs(4);
const MAX_CALL: Duration = REQUEST_TIMEOUT.saturating_sub(Duration::from_millis(500));

/// A handle to the configured provider, which puts a deadline on each read and call.
#[derive(Clone)]
pub struct Cloud(Arc<dyn Provider>);

impl Cloud {
    /// Checks the configuration only: a cloud that is down shows in the snapshots.
    pub async fn connect(settings: &AutoscalerSettings) -> Result<Self, Error> {
        Ok(Self(match settings.cloud_provider.ok_or(Error::NoProvider)? {
            settings::Provider::Aws => Arc::new(aws::Aws::new(settings, None).await?),
            settings::Provider::ExternalGrpc => Arc::new(grpc::Grpc::new(settings)?),
        }))
    }

    /// For tests: AWS at this endpoint, whatever the environment and `~/.aws` say.
    pub async fn connect_to_aws(
        settings: &AutoscalerSettings,
        endpoint: AwsEndpoint<'_>,
    ) -> Result<Self, Error> {
        Ok(Self(Arc::new(aws::Aws::new(settings, Some(endpoint)).await?)))
    }

    /// Reads all groups, in bounded time. What is cached ages by `began`.
    pub async fn snapshot(&self, began: Time) -> CloudSnapshot {
        let list = timeout(MAX_SNAPSHOT, self.0.read(began)).await;
        match list.unwrap_or_else(|_| Err(Failure::timed_out(MAX_SNAPSHOT))) {
            Ok(GroupList { mut groups, caveats }) => {
                groups.sort_by(|a, b| a.name.cmp(&b.name));
                let caveats = caveats.iter().map(|caveat| printable(caveat).into()).collect();
                CloudSnapshot { began, groups: Ok(groups.into_iter().map(Arc::new).collect()), caveats }
            }
            Err(failure) => CloudSnapshot { began, groups: Err(failure.words()), caveats: Vec::new() },
        }
    }

    /// Sends the call at most once, and ends within `REQUEST_TIMEOUT`.
    pub async fn call(&self, call: &CloudCall) -> CloudReply {
        self.carry_out(call).await.unwrap_or_else(CloudReply::from)
    }

    async fn carry_out(&self, call: &CloudCall) -> Result<CloudReply, Failure> {
        let deadline = Instant::now() + MAX_CALL;
        let prepared = timeout(MAX_PREPARATION, self.0.prepare(call)).await;
        let prepared = prepared.unwrap_or_else(|_| Err(Failure::timed_out(MAX_PREPARATION)));
        let Some(change) = prepared.map_err(Failure::of_a_read)? else {
            let is_termination = matches!(call.action, CloudAction::Terminate { .. });
            return Ok(if is_termination { CloudReply::AlreadyLeaving } else { CloudReply::Done });
        };
        timeout_at(deadline, change).await.unwrap_or_else(|_| Err(Failure::timed_out(MAX_CALL)))?;
        Ok(CloudReply::Done)
    }
}
