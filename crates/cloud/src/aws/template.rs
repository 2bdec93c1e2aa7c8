//! What a group's next node would be, from its instance type and its tags.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_autoscaling::Client;
use aws_sdk_autoscaling::types::{AutoScalingGroup, LaunchTemplateSpecification};
use holdfast_model::{Key, Meta, Name, Node, Resource, Time, well_known};

use super::ec2::{Ec2, InstanceType, LaunchTemplate, Session};
use super::errors::failed;
use super::group::choices_of;
use super::tags;
use super::tags::name_of;
use crate::cache::Cache;
use crate::failure::Failure;

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
const GPU: &str = "nvidia.com/gpu";
/// The kubelet's default.
const PODS: i128 = 110;

const SOURCE_LIFETIME: Duration = Duration::from_secs(10 * 60);
const TYPE_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// Where a group has its instance type.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
enum Source {
    /// The first choice of a mixed instances policy. `None` if that goes by attributes.
    #[error("mixed instances policy")]
    Policy(Option<Name>),
    #[error("launch template {} ({})", .0.key.1, .0.version)]
    Template(LaunchTemplate),
    #[error("launch configuration {0}")]
    Configuration(Name),
}

/// The cached instance types, from which each group's template node is built.
pub(super) struct Templates {
    /// `None` where a source names no type.
    sources: Cache<Source, Option<Name>>,
    types: Cache<Name, InstanceType>,
}

impl Default for Templates {
    fn default() -> Self {
        Self { sources: Cache::new(SOURCE_LIFETIME), types: Cache::new(TYPE_LIFETIME) }
    }
}

impl Templates {
    pub(super) async fn refresh(
        &mut self,
        client: &Client,
        ec2: &Ec2,
        groups: &[AutoScalingGroup],
        now: Time,
    ) {
        let session = &ec2.session();
        let sources = groups.iter().map(Source::of).collect();
        self.sources.refresh(sources, now, |source, _| source.instance_type(client, session)).await;
        let names = groups.iter().filter_map(|group| self.sources.get(&Source::of(group))?.clone()).collect();
        self.types.refresh(names, now, |name, _| session.instance_type(name)).await;
    }

    pub(super) fn of(
        &self,
        group: &AutoScalingGroup,
        region: &str,
        caveats: &mut Vec<String>,
    ) -> Option<Arc<Node>> {
        let mut node = Node { meta: Meta::named(Key::global(&name_of(group))), ..Node::default() };
        let mut labels = vec![(well_known::OS, "linux"), (well_known::REGION, region)];
        if let Some(zone) = group.availability_zones().iter().min() {
            labels.push((well_known::EBS_ZONE, zone));
        }
        node.capacity.set(&Resource::Pods, PODS);

        let type_name = self.sources.get(&Source::of(group));
        if let Some(Some(name)) = type_name {
            labels.push((INSTANCE_TYPE, name));
            if let Some(hardware) = self.types.get(name) {
                labels.push((well_known::ARCH, hardware.architecture));
                node.capacity.set(&Resource::Cpu, i128::from(hardware.cpus) * 1000);
                node.capacity.set(&Resource::Memory, i128::from(hardware.memory_mib) << 20);
                if hardware.gpus > 0 {
                    node.capacity.set(&Resource::named(GPU), hardware.gpus.into());
                }
            }
        }
        node.meta.labels = labels.into_iter().collect();
        tags::apply_to(&mut node, group, caveats);
        node.allocatable = node.capacity.clone();

        let is_sized = [Resource::Cpu, Resource::Memory].iter().all(|name| node.capacity.get(name).is_some());
        if !is_sized && type_name == Some(&None) {
            caveats.push(format!(
                "{} names no instance type, so it cannot grow from zero; tag it with {}resources/cpu and memory",
                name_of(group),
                tags::PREFIX
            ));
        }
        is_sized.then(|| Arc::new(node))
    }

    pub(super) fn caveats(&self) -> Vec<String> {
        let consequence = "a group may not grow from zero";
        [self.sources.caveats("the", consequence), self.types.caveats("the instance type", consequence)]
            .concat()
    }
}

impl Source {
    fn of(group: &AutoScalingGroup) -> Self {
        let choice = choices_of(group).first();
        if let Some(choice) = choice
            .filter(|choice| choice.instance_type().is_some() || choice.instance_requirements().is_some())
        {
            return Self::Policy(choice.instance_type().map(Name::from));
        }
        let of_policy = || group.mixed_instances_policy()?.launch_template()?.launch_template_specification();
        let template =
            group.launch_template().or_else(|| choice?.launch_template_specification()).or_else(of_policy);
        match (template.and_then(launch_template), group.launch_configuration_name()) {
            (Some(template), _) => Self::Template(template),
            (None, Some(name)) => Self::Configuration(name.into()),
            (None, None) => Self::Policy(None),
        }
    }

    async fn instance_type(self, client: &Client, ec2: &Session<'_>) -> Result<Option<Name>, Failure> {
        match self {
            Self::Policy(name) => Ok(name),
            Self::Template(template) => ec2.type_in(&template).await,
            Self::Configuration(name) => {
                let request =
                    client.describe_launch_configurations().launch_configuration_names(name.as_str());
                let found = request.into_paginator().items().send().try_collect().await;
                let found = found.map_err(failed("DescribeLaunchConfigurations"))?.pop();
                let missing = || Failure::Refused("it does not exist; give the group another".to_owned());
                Ok(found.ok_or_else(missing)?.instance_type.map(Name::from))
            }
        }
    }
}

fn launch_template(spec: &LaunchTemplateSpecification) -> Option<LaunchTemplate> {
    let by_id = spec.launch_template_id().map(|id| ("LaunchTemplateId", id.into()));
    let key = by_id.or_else(|| Some(("LaunchTemplateName", spec.launch_template_name()?.into())))?;
    Some(LaunchTemplate { key, version: spec.version().unwrap_or("$Default").into() })
}
