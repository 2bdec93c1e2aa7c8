//! The real SDK against a pretend AWS.

#![cfg(test)]

mod calls;
mod groups;
mod history;
mod templates;

use std::sync::Arc;
use std::time::Duration;

use holdfast_cloud::{AwsEndpoint, Cloud, Error};
use holdfast_model::Time;
use holdfast_protocol::cloud::{CloudAction, CloudCall, CloudReply, CloudSnapshot, NodeGroup};
use holdfast_protocol::{RequestId, Settings};
use holdfast_testkit::aws::{Aws, Group, KEY, REGION};
use jiff::Timestamp;

const WORKERS: &str = "workers";
const ALWAYS: usize = usize::MAX;

async fn connect(url: &str, flags: &[(&str, &str)]) -> Result<Cloud, Error> {
    let mut settings = Settings::default();
    for (name, value) in flags {
        settings.set(name, value).unwrap();
    }
    Cloud::connect_to_aws(&settings.autoscaler, AwsEndpoint { url, region: REGION, key: KEY }).await
}

struct Rig {
    aws: Aws,
    cloud: Cloud,
    /// Of the next survey.
    now: Time,
}

impl Rig {
    /// With these groups, all discovered by a tag.
    async fn with(groups: impl IntoIterator<Item = Group>) -> Self {
        let groups = groups.into_iter().map(|group| group.tagged("ours", ""));
        Self::selecting(groups, &[("node-group-auto-discovery", "asg:tag=ours")]).await
    }

    async fn workers(size: usize) -> Self {
        Self::with([Group::new(WORKERS, size).in_zones("ab")]).await
    }

    async fn selecting(groups: impl IntoIterator<Item = Group>, flags: &[(&str, &str)]) -> Self {
        let aws = Aws::start();
        groups.into_iter().for_each(|group| aws.create_group(group));
        let cloud = connect(aws.endpoint(), flags).await.unwrap();
        Self { aws, cloud, now: Time::from_millis(Timestamp::now().as_millisecond()) }
    }

    fn skip_minutes(&mut self, minutes: u64) {
        self.now = self.now + Duration::from_secs(60 * minutes);
    }

    async fn snapshot(&self) -> CloudSnapshot {
        self.cloud.snapshot(self.now).await
    }

    /// The first, of a survey that has no caveats.
    async fn group(&self) -> Arc<NodeGroup> {
        let snapshot = self.snapshot().await;
        assert_eq!(snapshot.caveats, [""; 0]);
        snapshot.groups.unwrap().remove(0)
    }

    async fn call(&self, action: CloudAction) -> CloudReply {
        self.cloud.call(&call(action)).await
    }

    fn count(&self, action: &str) -> usize {
        self.aws.calls(action).len()
    }

    fn id(&self, index: usize) -> String {
        self.aws.machines(WORKERS).remove(index).id
    }
}

fn call(action: CloudAction) -> CloudCall {
    CloudCall { id: RequestId(1), group: WORKERS.into(), action }
}
