//! Instances and nodes, between the wire and the model.

use std::collections::BTreeMap;

use holdfast_model::text::printable;
use holdfast_model::{Effect, Key, Meta, Node, Resource, Resources, Taint};
use holdfast_protocol::cloud::{Instance, InstanceState};

use super::wire;

/// The annotation with which stock tells a provider that a node stands for an unregistered instance.
const STAND_IN: &str = "k8s.io/cluster-autoscaler/fake-node-reason";

pub(super) fn instance(wire::Instance { id, status }: wire::Instance) -> Instance {
    let wire::InstanceStatus { state, error } = status.unwrap_or_default();
    let state = match (state, error.filter(|error| !error.code.is_empty())) {
        (wire::DELETING, _) => InstanceState::Terminating,
        // An error on an instance that runs does not make it a failed launch.
        (wire::CREATING, Some(wire::InstanceError { code, message })) => {
            let why = if message.is_empty() { code } else { format!("{code}: {message}") };
            InstanceState::Failed(printable(why).into())
        }
        _ => InstanceState::Running,
    };
    Instance { provider_id: id.into(), zone: None, state }
}

pub(super) fn reference(instance: &Instance, node: Option<&Node>) -> wire::NodeReference {
    let provider_id = instance.provider_id.to_string();
    let mut reference = wire::NodeReference { name: provider_id.clone(), provider_id, ..Default::default() };
    if let Some(Node { meta, .. }) = node {
        reference.name = meta.name().to_string();
        reference.labels =
            meta.labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    } else {
        let reason =
            if matches!(instance.state, InstanceState::Failed(_)) { "create-error" } else { "unregistered" };
        reference.annotations.insert(STAND_IN.to_owned(), reason.to_owned());
    }
    reference
}

pub(super) fn template(group: &str, node: wire::Node) -> Result<Node, String> {
    let status = node.status.unwrap_or_default();
    let capacity = resources(status.capacity)?;
    let allocatable =
        if status.allocatable.is_empty() { capacity.clone() } else { resources(status.allocatable)? };
    let labels = node.metadata.unwrap_or_default().labels.into_iter().collect();
    let taints = node.spec.unwrap_or_default().taints.into_iter().map(taint).collect::<Result<_, _>>()?;
    let meta = Meta { labels, ..Meta::named(Key::global(group)) };
    Ok(Node { meta, taints, capacity, allocatable, ..Node::default() })
}

fn resources(quantities: BTreeMap<String, wire::Quantity>) -> Result<Resources, String> {
    let amount = |(name, wire::Quantity { text }): (String, _)| {
        let quantity = text.parse().map_err(|error| format!("{name}: {error}, found {text:?}"))?;
        let resource = Resource::named(&name);
        let amount = resource.amount_of(quantity);
        Ok((resource, amount))
    };
    quantities.into_iter().map(amount).collect()
}

fn taint(wire::Taint { key, value, effect }: wire::Taint) -> Result<Taint, String> {
    let known = Effect::named(&effect);
    let effect = known.ok_or_else(|| format!("the taint {key} has the unknown effect {effect:?}"))?;
    Ok(Taint { key: key.into(), value: value.into(), effect, added: None })
}
