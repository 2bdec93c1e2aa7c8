//! The groups' scaling activities: which instances went and why, and which launches failed.

use std::time::Duration;

use aws_sdk_autoscaling::Client;
use aws_sdk_autoscaling::types::{self, Filter, ScalingActivityStatusCode as Status};
use holdfast_model::text::printable;
use holdfast_model::{Departure, Instance, Map, Name, NodeGroup, Survey, Time};

use super::cause::{instances_in, reason_for};
use super::errors::failed;
use super::listing::PAGE;
use crate::Failure;
use crate::cache::Cache;

const REMEMBERED: Duration = Duration::from_secs(2 * 3600);
/// How often the activities of a quiet group are read.
const LIFETIME: Duration = Duration::from_secs(5 * 60);
/// An activity can show later than its effect, so each survey reads them for this long after a change.
const SETTLING: Duration = Duration::from_secs(60);

pub(super) struct Histories {
    by_group: Cache<Name, History>,
    seen: Map<Name, Sighting>,
}

/// A group's size and members, and when they last changed.
struct Sighting {
    target: usize,
    instances: Vec<Instance>,
    changed: Option<Time>,
}

/// By id, oldest first.
type History = Map<Name, Activity>;

#[derive(Clone)]
struct Activity {
    began: Time,
    /// It may yet fail, or be cancelled.
    is_open: bool,
    departures: Vec<Departure>,
    launch_failure: Option<Name>,
}

impl Default for Histories {
    fn default() -> Self {
        Self { by_group: Cache::new(LIFETIME), seen: Map::default() }
    }
}

impl Histories {
    pub(super) async fn refresh(&mut self, client: &Client, groups: &[NodeGroup], now: Time) {
        let before = std::mem::take(&mut self.seen);
        for group @ NodeGroup { name, target, instances, .. } in groups {
            let is_same = |own: &Sighting| (own.target, &own.instances) == (*target, instances);
            let changed = before.get(name).and_then(|own| if is_same(own) { own.changed } else { Some(now) });
            if is_in_motion(group) || changed.is_some_and(|changed| now.since(changed) <= SETTLING) {
                self.by_group.expire(name, now);
            }
            self.seen
                .insert(name.clone(), Sighting { target: *target, instances: instances.clone(), changed });
        }
        let names = self.seen.keys().cloned().collect();
        self.by_group
            .refresh(names, now, |group, known| read(client, group, known.unwrap_or_default(), now))
            .await;
    }

    /// Its departures, and its last failed launch.
    pub(super) fn of(&self, group: &Name) -> (Vec<Departure>, Option<(Time, Name)>) {
        let activities = || self.by_group.get(group).into_iter().flat_map(Map::values);
        let departures = activities().flat_map(|own| own.departures.iter().cloned()).collect();
        (departures, activities().rev().find_map(|own| Some((own.began, own.launch_failure.clone()?))))
    }

    pub(super) fn caveats(&self) -> Vec<String> {
        self.by_group
            .caveats("the scaling activities of", "a lost node or a failed launch may go unexplained")
    }
}

fn is_in_motion(group: &NodeGroup) -> bool {
    group.instances.len() != group.target || group.instances.iter().any(Instance::is_leaving)
}

/// Asks only for what can have changed since `history` was read.
async fn read(client: &Client, group: Name, mut history: History, now: Time) -> Result<History, Failure> {
    let horizon = now - REMEMBERED;
    let first_open = history.values().find(|own| own.is_open);
    let since = first_open
        .or(history.values().last())
        .map_or(horizon, |own| own.began.min(now) - Survey::LONGEST_LAG);
    let since = Filter::builder()
        .name("StartTimeLowerBound")
        .values(format!("{:.0}", since.max(horizon).timestamp()));

    let request = client.describe_scaling_activities().auto_scaling_group_name(group).filters(since.build());
    let found = request.max_records(PAGE).into_paginator().items().send().try_collect().await;
    history.extend(found.map_err(failed("DescribeScalingActivities"))?.iter().rev().filter_map(convert));
    history.retain(|_, own| own.began >= horizon);
    history.sort_by(|_, a, _, b| a.began.cmp(&b.began));
    Ok(history)
}

fn convert(activity: &types::Activity) -> Option<(Name, Activity)> {
    let began = Time::from_millis(activity.start_time()?.to_millis().ok()?);
    let (description, cause) =
        (activity.description().unwrap_or_default(), activity.cause().unwrap_or_default());
    let status = activity.status_code()?;
    let came_to_nothing = matches!(status, Status::Failed | Status::Cancelled);

    let mut departures = Vec::new();
    if description.starts_with("Terminating EC2 instance") && !came_to_nothing {
        // A cause names all the instances that went for it, even one whose own termination failed.
        let instances = Some(instances_in(description))
            .filter(|own| !own.is_empty())
            .unwrap_or_else(|| instances_in(cause));
        let said = Name::from(printable(cause));
        let departure = |id| Departure {
            at: began,
            instance: Name::new(id),
            reason: reason_for(id, cause),
            said: said.clone(),
        };
        departures.extend(instances.into_iter().map(departure));
    }
    let is_failed_launch = description.starts_with("Launching")
        && !description.contains("into warm pool")
        && *status == Status::Failed;
    let launch_failure =
        is_failed_launch.then(|| printable(activity.status_message().unwrap_or(description)).into());
    let is_open = !came_to_nothing && *status != Status::Successful;
    Some((activity.activity_id()?.into(), Activity { began, is_open, departures, launch_failure }))
}
