//! The groups' lifecycle hooks.

use std::time::Duration;

use aws_sdk_autoscaling::Client;
use aws_sdk_autoscaling::types::LifecycleHook;
use holdfast_model::{Name, Set, Time};
use holdfast_protocol::cloud::{Hook, InstanceState, NodeGroup};

use super::errors::failed;
use crate::cache::Cache;
use crate::failure::Failure;

const LIFETIME: Duration = Duration::from_secs(10 * 60);
const LAUNCHING: &str = "autoscaling:EC2_INSTANCE_LAUNCHING";
const TERMINATING: &str = "autoscaling:EC2_INSTANCE_TERMINATING";

// What AWS gives a hook that does not say.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_HEARTBEATS: u32 = 100;
const MAX_WAIT: Duration = Duration::from_secs(48 * 3600);

/// The cached termination lifecycle hooks of all groups.
pub(super) struct Hooks {
    by_group: Cache<Name, Vec<Hook>>,
    /// The instances that were hooked at the last snapshot.
    hooked: Set<Name>,
}

impl Default for Hooks {
    fn default() -> Self {
        Self { by_group: Cache::new(LIFETIME), hooked: Set::default() }
    }
}

impl Hooks {
    pub(super) async fn refresh(&mut self, client: &Client, groups: &[NodeGroup], now: Time) {
        let known = std::mem::take(&mut self.hooked);
        for group in groups {
            for instance in group.instances.iter().filter(|instance| instance.state == InstanceState::Hooked)
            {
                // The hook that holds it may be newer than what is cached.
                if !known.contains(&instance.provider_id) {
                    self.by_group.expire(&group.name, now);
                }
                self.hooked.insert(instance.provider_id.clone());
            }
        }
        let names = groups.iter().map(|group| group.name.clone()).collect();
        self.by_group.refresh(names, now, |group, _| read(client, group)).await;
    }

    /// `None` if they could not be read.
    pub(super) fn of(&self, group: &Name) -> Option<&Vec<Hook>> {
        self.by_group.get(group)
    }

    pub(super) fn caveats(&self) -> Vec<String> {
        self.by_group.caveats("the lifecycle hooks of", "a hook may be neither kept alive nor completed")
    }
}

async fn read(client: &Client, group: Name) -> Result<Vec<Hook>, Failure> {
    Ok(describe(client, &group, TERMINATING).await?.iter().filter_map(convert).collect())
}

/// The names of the hooks that hold a new instance back.
pub(super) async fn launch_hooks(client: &Client, group: &str) -> Result<Vec<String>, Failure> {
    let hooks = describe(client, group, LAUNCHING).await?;
    Ok(hooks.into_iter().filter_map(|hook| hook.lifecycle_hook_name).collect())
}

pub(super) async fn keep_alive(client: &Client, group: &str, hook: &str, id: &str) -> Result<(), Failure> {
    let request = client.record_lifecycle_action_heartbeat().auto_scaling_group_name(group);
    let answer = request.lifecycle_hook_name(hook).instance_id(id).send().await;
    answer.map(drop).map_err(failed("RecordLifecycleActionHeartbeat"))
}

async fn describe(client: &Client, group: &str, transition: &str) -> Result<Vec<LifecycleHook>, Failure> {
    let answer = client.describe_lifecycle_hooks().auto_scaling_group_name(group).send().await;
    let mut hooks = answer.map_err(failed("DescribeLifecycleHooks"))?.lifecycle_hooks.unwrap_or_default();
    hooks.retain(|hook| hook.lifecycle_transition() == Some(transition));
    Ok(hooks)
}

fn convert(hook: &LifecycleHook) -> Option<Hook> {
    let name = hook.lifecycle_hook_name()?;
    let seconds = |count: Option<i32>| Some(Duration::from_secs(count?.try_into().ok()?));
    let heartbeat_timeout = seconds(hook.heartbeat_timeout()).unwrap_or(HEARTBEAT_TIMEOUT);
    let total_timeout =
        seconds(hook.global_timeout()).unwrap_or(MAX_WAIT.min(heartbeat_timeout * MAX_HEARTBEATS));
    Some(Hook::new(name.into(), heartbeat_timeout, total_timeout))
}
