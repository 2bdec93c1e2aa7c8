//! AWS Auto Scaling.

mod access;
mod calls;
mod ec2;
mod errors;
mod group;
mod history;
mod hooks;
mod listing;
mod scale_in;
mod tags;
mod template;
mod termination;

use async_trait::async_trait;
use aws_sdk_autoscaling::Client;
use aws_sdk_autoscaling::config::retry::RetryConfig;
use holdfast_model::Time;
use holdfast_protocol::cloud::CloudCall;
use holdfast_protocol::settings::AutoscalerSettings;
use tokio::sync::Mutex;

use self::access::Access;
pub use self::access::AwsEndpoint;
use self::ec2::Ec2;
use self::history::Histories;
use self::hooks::Hooks;
use self::listing::Selection;
use self::template::Templates;
use self::termination::Heartbeats;
use crate::failure::Failure;
use crate::provider::{Change, Error, GroupList, Provider};

/// The provider for AWS Auto Scaling groups.
pub(crate) struct Aws {
    selection: Selection,
    reader: Client,
    /// It never retries: a repeated termination lowers the target twice.
    writer: Client,
    ec2: Ec2,
    caches: Mutex<Caches>,
    heartbeats: Heartbeats,
}

/// What is kept from one snapshot to the next.
#[derive(Default)]
struct Caches {
    histories: Histories,
    hooks: Hooks,
    templates: Templates,
}

impl Aws {
    pub(crate) async fn new(
        settings: &AutoscalerSettings,
        endpoint: Option<AwsEndpoint<'_>>,
    ) -> Result<Self, Error> {
        if settings.cloud_config.is_some() {
            return Err(Error::NeedlessConfig);
        }
        let selection = Selection::new(settings)?;
        let access = match endpoint {
            Some(endpoint) => Access::at(endpoint),
            None => Access::from_environment().await?,
        };
        Ok(Self {
            selection,
            reader: access.client(RetryConfig::standard()),
            writer: access.client(RetryConfig::disabled()),
            ec2: Ec2::new(&access).await?,
            caches: Mutex::default(),
            heartbeats: Heartbeats::default(),
        })
    }
}

#[async_trait]
impl Provider for Aws {
    async fn read(&self, now: Time) -> Result<GroupList, Failure> {
        let Caches { histories, hooks, templates } = &mut *self.caches.lock().await;
        let mut caveats = Vec::new();
        let described = self.selection.list(&self.reader, &mut caveats).await?;
        let groups = described.iter().map(|asg| group::convert(asg, &self.selection, &mut caveats));
        let mut groups = groups.collect::<Result<Vec<_>, _>>()?;

        tokio::join!(
            histories.refresh(&self.reader, &groups, now),
            hooks.refresh(&self.reader, &groups, now),
            templates.refresh(&self.reader, &self.ec2, &described, now),
        );
        for (group, described) in groups.iter_mut().zip(&described) {
            histories.fill_in(group);
            group.hooks = hooks.of(&group.name).cloned().unwrap_or_default();
            group.has_unknown_hooks = hooks.of(&group.name).is_none();
            group.template = templates.of(described, self.ec2.region(), &mut caveats);
        }
        caveats.extend([histories.caveats(), hooks.caveats(), templates.caveats()].concat());
        self.heartbeats.forget_all_but(&groups).await;
        Ok(GroupList { groups, caveats })
    }

    async fn prepare<'a>(&'a self, call: &'a CloudCall) -> Result<Option<Change<'a>>, Failure> {
        calls::prepare(&self.reader, &self.writer, call, &self.heartbeats).await
    }
}
