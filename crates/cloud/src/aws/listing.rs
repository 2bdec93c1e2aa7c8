//! Which groups the flags select.

use aws_sdk_autoscaling::Client;
use aws_sdk_autoscaling::operation::describe_auto_scaling_groups::builders::DescribeAutoScalingGroupsFluentBuilder;
use aws_sdk_autoscaling::types::{AutoScalingGroup, Filter};
use holdfast_model::autoscaler::ClusterTags;
use holdfast_model::{Map, Name};
use holdfast_protocol::cloud::SelectedBy;
use holdfast_protocol::settings::{AutoscalerSettings, Bounds, TagFilter};

use super::errors::failed;
use super::tags;
use super::tags::name_of;
use crate::failure::Failure;
use crate::provider::Error;

/// The most that AWS allows: of items on a page, and of names in a request.
pub(super) const PAGE: i32 = 100;

/// The groups that `--nodes` and `--node-group-auto-discovery` select.
pub(super) struct Selection {
    named: Map<Name, Bounds>,
    filters: Vec<TagFilter>,
}

impl Selection {
    pub(super) fn new(settings: &AutoscalerSettings) -> Result<Self, Error> {
        let named: Map<_, _> =
            settings.named_groups.iter().map(|group| (group.name.clone(), group.size)).collect();
        let filters = settings.discovered_groups.clone();
        let selects_any = !named.is_empty() || !filters.is_empty();
        selects_any.then_some(Self { named, filters }).ok_or(Error::NoGroups)
    }

    pub(super) fn bounds_of(&self, group: &str) -> Option<Bounds> {
        self.named.get(group).copied()
    }

    pub(super) fn selected_by(&self, group: &AutoScalingGroup) -> SelectedBy {
        let names_cluster = |filter: &TagFilter| {
            let tags = filter.iter().map(|(key, value)| (key.as_str(), value.as_deref().unwrap_or_default()));
            !ClusterTags::read(tags).is_empty()
        };
        if self.filters.iter().any(|filter| passes(group, filter) && names_cluster(filter)) {
            SelectedBy::ClusterTag
        } else if self.named.contains_key(&name_of(group)) {
            SelectedBy::Name
        } else {
            SelectedBy::OtherTags
        }
    }

    /// Each group once.
    pub(super) async fn list(
        &self,
        client: &Client,
        caveats: &mut Vec<String>,
    ) -> Result<Vec<AutoScalingGroup>, Failure> {
        let mut found: Map<Name, AutoScalingGroup> = Map::default();
        for filter in &self.filters {
            let groups = by_tags(client, filter).await?;
            if groups.is_empty() {
                caveats.push(format!(
                    "no Auto Scaling group has the tags {}; tag the groups, or check --node-group-auto-discovery and the region",
                    spelled(filter)
                ));
            }
            found.extend(groups.into_iter().map(|group| (name_of(&group), group)));
        }
        let names: Vec<String> =
            self.named.keys().filter(|name| !found.contains_key(*name)).map(Name::to_string).collect();
        for names in names.chunks(PAGE as usize) {
            found.extend(by_names(client, names).await?.into_iter().map(|group| (name_of(&group), group)));
        }
        for name in self.named.keys().filter(|name| !found.contains_key(*name)) {
            caveats.push(format!("there is no Auto Scaling group {name}; check --nodes and the region"));
        }
        Ok(found.into_values().collect())
    }
}

pub(super) async fn by_names(client: &Client, names: &[String]) -> Result<Vec<AutoScalingGroup>, Failure> {
    let request = client.describe_auto_scaling_groups().set_auto_scaling_group_names(Some(names.to_vec()));
    matching(request, |group| names.iter().any(|name| *name == name_of(group))).await
}

async fn by_tags(client: &Client, filter: &TagFilter) -> Result<Vec<AutoScalingGroup>, Failure> {
    let conditions = filter.iter().map(|(key, value)| match value {
        Some(value) => Filter::builder().name(format!("tag:{key}")).values(value.as_str()).build(),
        None => Filter::builder().name("tag-key").values(key.as_str()).build(),
    });
    let request = client.describe_auto_scaling_groups().set_filters(Some(conditions.collect()));
    matching(request, |group| passes(group, filter)).await
}

fn passes(group: &AutoScalingGroup, filter: &TagFilter) -> bool {
    filter.iter().all(|(key, value)| {
        tags::all(group).any(|tag| tag.0 == key && value.as_ref().is_none_or(|value| tag.1 == value))
    })
}

/// Checks each group again, so that an endpoint which ignores a filter hands over nobody else's.
async fn matching(
    request: DescribeAutoScalingGroupsFluentBuilder,
    is_wanted: impl Fn(&AutoScalingGroup) -> bool,
) -> Result<Vec<AutoScalingGroup>, Failure> {
    let groups = request.max_records(PAGE).into_paginator().items().send().try_collect().await;
    Ok(groups.map_err(failed("DescribeAutoScalingGroups"))?.into_iter().filter(is_wanted).collect())
}

fn spelled(filter: &TagFilter) -> String {
    let tag = |(key, value): &(Name, Option<Name>)| match value {
        Some(value) => format!("{key}={value}"),
        None => key.to_string(),
    };
    filter.iter().map(tag).collect::<Vec<_>>().join(",")
}
