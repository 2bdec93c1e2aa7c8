//! The cloud providers. They read node groups and carry out calls, and decide nothing.
//!
//! Internal to holdfast, with no stable interface.

use holdfast_model::settings::AutoscalerSettings;
use holdfast_model::{CloudCall, CloudReply, Survey, Time};

/// What is wrong with the configuration.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the autoscaler has no cloud: give --cloud-provider=aws or --cloud-provider=externalgrpc")]
    NoProvider,
}

#[derive(Clone)]
pub struct Cloud {}

impl Cloud {
    /// Checks the configuration only: a cloud that is down shows in the surveys.
    pub async fn connect(settings: &AutoscalerSettings) -> Result<Self, Error> {
        settings.cloud_provider.map(|_| Self {}).ok_or(Error::NoProvider)
    }

    /// Reads all groups, in bounded time.
    pub async fn survey(&self, began: Time) -> Survey {
        Survey { began, groups: Err("no provider is built in".into()), caveats: Vec::new() }
    }

    /// Sends the call at most once, and ends within `REQUEST_TIMEOUT`.
    pub async fn call(&self, _call: &CloudCall) -> CloudReply {
        CloudReply::Refused("no provider is built in".into())
    }
}
