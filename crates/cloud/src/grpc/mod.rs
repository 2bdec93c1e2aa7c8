//! `externalgrpc`: any cloud, behind the service that the stock cluster autoscaler defines.

mod client;
mod config;
mod convert;
mod options;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use holdfast_model::{Map, Name, Node, Set, Time};
use holdfast_protocol::cloud::{CloudAction, CloudCall, CloudSnapshot, Instance, InstanceState, NodeGroup};
use holdfast_protocol::settings::AutoscalerSettings;
use tokio::sync::Mutex;
use tokio::time::Instant;

use self::client::Client;
use self::config::Config;
use self::wire::GroupId;
use crate::cache::{Cache, READS_IN_FLIGHT};
use crate::failure::Failure;
use crate::provider::{Change, Error, GroupList, Provider};

const LIFETIME: Duration = Duration::from_secs(60);

/// The provider that calls an externalgrpc service.
pub(crate) struct Grpc {
    client: Client,
    defaults: wire::Options,
    /// Flags select groups, which here only the provider does.
    has_selection: bool,
    caches: Mutex<Caches>,
    /// By group, the target of an increase that got no definite answer, and when it was sent.
    unanswered: Mutex<Map<Name, (usize, Instant)>>,
}

/// Each group's template and options. `None` where the provider has none.
struct Caches {
    templates: Cache<Name, Option<Arc<Node>>>,
    options: Cache<Name, Option<wire::Options>>,
}

impl Grpc {
    pub(crate) fn new(settings: &AutoscalerSettings) -> Result<Self, Error> {
        let path = settings.cloud_config.as_ref().ok_or(Error::NoConfig)?;
        let config = Config::read(path).map_err(|problem| Error::Config { path: path.clone(), problem })?;
        Ok(Self {
            client: Client::new(config),
            defaults: options::defaults(settings),
            unanswered: Mutex::default(),
            has_selection: !settings.named_groups.is_empty() || !settings.discovered_groups.is_empty(),
            caches: Mutex::new(Caches { templates: Cache::new(LIFETIME), options: Cache::new(LIFETIME) }),
        })
    }

    /// Providers answer from a cache, which this renews.
    async fn refresh(&self) -> Result<(), Failure> {
        self.client.call("Refresh", ()).await
    }

    /// An increase names a difference, so one that may have landed unseen must not be sent again.
    async fn prepare_growth<'a>(&'a self, group: &'a Name, to: usize) -> Result<Option<Change<'a>>, Failure> {
        self.refresh().await?;
        let target = self.target(group).await?;
        let delta = to.saturating_sub(target).try_into();
        let delta = delta.map_err(|_| Failure::Refused(format!("no group can have {to} instances")))?;
        let is_in_doubt =
            |(asked, at): &(usize, Instant)| target < *asked && at.elapsed() < CloudSnapshot::MAX_LAG;
        if self.unanswered.lock().await.get(group).is_some_and(is_in_doubt) {
            return Err(Failure::Busy("an earlier increase got no answer, and may yet show".to_owned()));
        }
        let increase = async move {
            self.unanswered.lock().await.insert(group.clone(), (to, Instant::now()));
            let request = wire::IncreaseSize { delta, id: group.to_string() };
            let outcome = self.client.call("NodeGroupIncreaseSize", request).await;
            if !matches!(outcome, Err(Failure::Unknown(_))) {
                self.unanswered.lock().await.swap_remove(group);
            }
            outcome
        };
        Ok((delta > 0).then(|| increase.boxed()))
    }

    /// The service defines this call as one that deletes no node.
    async fn prepare_decrease(&self, group: &str, to: usize) -> Result<Option<Change<'_>>, Failure> {
        self.refresh().await?;
        let target = self.target(group).await?;
        let staying = self.instances(group).await?.iter().filter(|instance| !instance.is_leaving()).count();
        let excess = i32::try_from(target.saturating_sub(to.max(staying))).unwrap_or(0);
        let request = wire::IncreaseSize { delta: -excess, id: group.to_owned() };
        Ok((excess > 0).then(|| self.client.call("NodeGroupDecreaseTargetSize", request).boxed()))
    }

    async fn group(&self, wire::Group { id, min_size, max_size }: wire::Group) -> Result<NodeGroup, Failure> {
        let (min, max) = (size(min_size, &id)?, size(max_size, &id)?);
        let (target, instances) = (self.target(&id).await?, self.instances(&id).await?);
        Ok(NodeGroup { name: id.into(), min, max, target, instances, ..NodeGroup::default() })
    }

    async fn target(&self, group: &str) -> Result<usize, Failure> {
        let answer: wire::TargetSize =
            self.client.call("NodeGroupTargetSize", GroupId { id: group.into() }).await?;
        size(answer.size, group)
    }

    async fn instances(&self, group: &str) -> Result<Vec<Instance>, Failure> {
        let answer: wire::Instances =
            self.client.call("NodeGroupNodes", GroupId { id: group.into() }).await?;
        let mut instances: Vec<_> = answer.instances.into_iter().map(convert::instance).collect();
        instances.sort_by(|a, b| a.provider_id.cmp(&b.provider_id));
        Ok(instances)
    }

    async fn template(&self, group: Name) -> Result<Option<Arc<Node>>, Failure> {
        let request = GroupId { id: group.to_string() };
        let answer: Option<wire::Template> =
            self.client.call_optional("NodeGroupTemplateNodeInfo", request).await?;
        let Some(node) = answer.and_then(|answer| answer.node.or(answer.old_node)) else { return Ok(None) };
        let node = convert::template(&group, node);
        node.map(|node| Some(Arc::new(node)))
            .map_err(|problem| Failure::Refused(format!("{problem}; correct it in the provider")))
    }

    async fn options(&self, group: Name) -> Result<Option<wire::Options>, Failure> {
        let request = wire::OptionsRequest { id: group.into(), defaults: Some(self.defaults) };
        let answer: Option<wire::OptionsAnswer> =
            self.client.call_optional("NodeGroupGetOptions", request).await?;
        Ok(answer.and_then(|answer| answer.options))
    }
}

fn size(size: i32, group: &str) -> Result<usize, Failure> {
    size.try_into().map_err(|_| Failure::Refused(format!("the provider gives {group} a size of {size}")))
}

#[async_trait]
impl Provider for Grpc {
    async fn read(&self, now: Time) -> Result<GroupList, Failure> {
        let Caches { templates, options } = &mut *self.caches.lock().await;
        self.refresh().await?;
        let listed: wire::Groups = self.client.call("NodeGroups", ()).await?;
        let groups = stream::iter(listed.groups).map(|group| self.group(group)).buffered(READS_IN_FLIGHT);
        let mut groups: Vec<NodeGroup> = groups.try_collect().await?;

        let names: Set<Name> = groups.iter().map(|group| group.name.clone()).collect();
        tokio::join!(
            templates.refresh(names.clone(), now, |group, _| self.template(group)),
            options.refresh(names, now, |group, _| self.options(group)),
        );
        let mut caveats = templates.caveats("the template of", "a group may not grow from zero");
        caveats.extend(options.caveats("the options of", "a group shrinks only if they were read before"));
        if groups.is_empty() {
            caveats.push("the provider has no node groups; check its own configuration".to_owned());
        }
        if self.has_selection {
            let flags = "--nodes and --node-group-auto-discovery";
            caveats.push(format!("{flags} have no effect; select groups in the provider"));
        }

        for group in &mut groups {
            group.template = templates.get(&group.name).cloned().flatten();
            match options.get(&group.name) {
                Some(Some(given)) if given.is_all_or_nothing => {
                    (group.min, group.max) = (group.target, group.target);
                    caveats.push(format!("{} is not scaled, because it must have all of its nodes or none; unset zeroOrMaxNodeScaling", group.name));
                }
                Some(Some(given)) => group.overrides = options::overrides(given, &self.defaults),
                Some(None) => {}
                // Its timers may be longer than the defaults.
                None => group.min = group.min.max(group.target.min(group.max)),
            }
        }
        Ok(GroupList { groups, caveats })
    }

    async fn prepare<'a>(&'a self, call: &'a CloudCall) -> Result<Option<Change<'a>>, Failure> {
        let id = call.group.to_string();
        match &call.action {
            CloudAction::Grow { to } => self.prepare_growth(&call.group, *to).await,
            CloudAction::Terminate { instance, node } => {
                self.refresh().await?;
                let found =
                    self.instances(&id).await?.into_iter().find(|listed| listed.id() == instance.id());
                let is_running = found.as_ref().is_some_and(|now| now.state == InstanceState::Running);
                if matches!(instance.state, InstanceState::Failed(_)) && is_running {
                    return Err(Failure::Busy(format!("{} has launched after all", instance.id())));
                }
                Ok(found.filter(|listed| !listed.is_leaving()).map(|listed| {
                    let nodes = vec![convert::reference(&listed, node.as_deref())];
                    self.client.call("NodeGroupDeleteNodes", wire::DeleteNodes { nodes, id }).boxed()
                }))
            }
            CloudAction::Shrink { .. } => Err(Failure::shrinking()),
            CloudAction::DecreaseTarget { to } => self.prepare_decrease(&call.group, *to).await,
            CloudAction::SuspendRebalancing
            | CloudAction::SetNewInstanceProtection { .. }
            | CloudAction::SetInstanceProtection { .. }
            | CloudAction::KeepHookAlive { .. }
            | CloudAction::CompleteHook { .. } => Err(Failure::Refused(
                "externalgrpc has no zone rebalancing, scale-in protection or hooks".to_owned(),
            )),
        }
    }
}
