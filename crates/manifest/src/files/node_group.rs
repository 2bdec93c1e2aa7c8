//! The nodes that a `NodeGroup` starts with.

use holdfast_model::{Key, Meta, Name, Node, Resource, well_known};

use crate::convert::node::taints;
use crate::field::Field;

const LARGEST_GROUP: i64 = 20_000;
const POD_SLOTS: i128 = 110;

/// The group's name and its nodes, dealt round the zones in order.
pub(super) fn node_group(root: Field<'_>) -> (Name, Vec<Node>) {
    let name = root.get("metadata").get("name").required_word();
    let spec = root
        .get("spec")
        .required("a spec")
        .only("minSize maxSize size zones zoneRebalance bootTime template");
    let template = spec.get("template").required("a template").only("allocatable labels taints");
    let least: i64 = spec.get("minSize").count().unwrap_or(0);
    let most: i64 = spec.get("maxSize").integer_in(least, i32::MAX.into()).unwrap_or(LARGEST_GROUP);
    let size =
        spec.get("size").present().unwrap_or(spec.get("minSize")).integer_in(least, most.min(LARGEST_GROUP));
    spec.get("zoneRebalance").flag();
    spec.get("bootTime").duration();
    root.note("it keeps its starting size, because this version has no cluster autoscaler");

    let mut allocatable = template.get("allocatable").required("the resources of a node").resources();
    allocatable.fill_from(&[(Resource::Pods, POD_SLOTS)].into_iter().collect());
    let (zones, labels, taints) =
        (spec.get("zones").words(), template.get("labels").labels(), taints(template.get("taints")));
    let mut zones = zones.iter().cycle();
    let node = |number: u32| {
        let key = Key::global(&format!("{name}-{number}"));
        let labels = labels.with(well_known::HOSTNAME, &key.name);
        let labels = zones.next().map_or_else(|| labels.clone(), |zone| labels.with(well_known::ZONE, zone));
        Node {
            meta: Meta { labels, ..Meta::named(key) },
            taints: taints.clone(),
            allocatable: allocatable.clone(),
            ..Node::default()
        }
    };
    let nodes = (1..=size.unwrap_or(0)).map(node).collect();
    (name, nodes)
}
