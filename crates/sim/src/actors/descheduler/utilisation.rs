//! `LowNodeUtilization`: pods leave the nodes with most requested, while the emptiest have room for them.

use std::cmp::Reverse;

use holdfast_model::descheduler::UtilisationArgs;
use holdfast_model::text::some_of;
use holdfast_model::{Amount, Pod, Resource, Resources, Taint};
use holdfast_protocol::settings::MILLION;

use super::evictor::{NodeInfo, Pass, eviction_order};

const ALWAYS_COUNTED: [Resource; 3] = [Resource::Cpu, Resource::Memory, Resource::Pods];

/// Shares of a node's allocatable.
struct Band<'a> {
    resource: &'a Resource,
    low: f64,
    high: f64,
}

pub(super) fn balance(pass: &mut Pass<'_>, args: &UtilisationArgs) {
    let infos = pass.infos.clone();
    let infos: Vec<&NodeInfo> = infos.iter().map(|info| &**info).collect();
    let bands = bands(&infos, args);
    let is_underused = |info: &&NodeInfo| {
        !info.node.is_cordoned() && bands.iter().all(|band| share(info, band.resource) <= band.low)
    };
    let (underused, mut overused): (Vec<&NodeInfo>, Vec<&NodeInfo>) =
        infos.into_iter().partition(is_underused);
    if underused.len() <= args.tolerated_nodes {
        return;
    }
    overused.retain(|info| bands.iter().any(|band| share(info, band.resource) > band.high));
    let total = |info: &NodeInfo| {
        ALWAYS_COUNTED.iter().map(|resource| info.requested.amount(resource)).sum::<Amount>()
    };
    overused.sort_by_key(|info| Reverse(total(info)));

    let mut room = Resources::default();
    underused.iter().for_each(|info| room.add(&headroom(info, &bands)));
    let names = some_of(underused.iter().map(|info| info.node.meta.name()));
    let has_destination = |pod: &Pod| {
        let is_tolerated = |taint: &Taint| taint.is_tolerated(&pod.spec.tolerations);
        underused.iter().any(|info| info.node.taints.iter().all(is_tolerated))
    };
    for info in overused {
        let why =
            format!("{} was above its target thresholds, with {names} underused", info.node.meta.name());
        let mut candidates: Vec<_> = info.pods.iter().filter(|pod| pass.may_evict(pod)).collect();
        candidates.sort_by_key(|pod| eviction_order(pod));
        let (mut spare, mut evicted) = (headroom(info, &bands), 0);
        for pod in candidates {
            let is_relieved = spare.iter().all(|(_, amount)| amount >= 0);
            let is_full = room.iter().any(|(_, amount)| amount <= 0);
            if is_relieved || is_full || args.most_per_node == Some(evicted) {
                break;
            }
            let may_move = args.namespaces.covers(pod.meta.namespace()) && has_destination(pod);
            if may_move && pass.confirms(pod) && pass.evict(pod, &why) {
                let footprint = pod.footprint();
                let moved: Resources =
                    room.iter().map(|(resource, _)| (resource.clone(), footprint.amount(resource))).collect();
                spare.add(&moved);
                room.subtract(&moved);
                evicted += 1;
            }
        }
    }
}

fn bands<'a>(infos: &[&NodeInfo], args: &'a UtilisationArgs) -> Vec<Band<'a>> {
    let bands = args.thresholds.iter().map(|threshold| {
        let resource = &threshold.resource;
        let [low, high] = [threshold.low, threshold.high].map(|share| f64::from(share) / f64::from(MILLION));
        if !args.is_relative {
            return Band { resource, low, high };
        }
        let mean = infos.iter().map(|info| share(info, resource)).sum::<f64>() / infos.len() as f64;
        Band { resource, low: (mean - low).clamp(0.0, 1.0), high: (mean + high).clamp(0.0, 1.0) }
    });
    bands.collect()
}

fn share(info: &NodeInfo, resource: &Resource) -> f64 {
    match info.node.allocatable.amount(resource) {
        0 => 0.0,
        size => info.requested.amount(resource) as f64 / size as f64,
    }
}

/// What is left below the target thresholds, which is less than nothing on an overused node.
fn headroom(info: &NodeInfo, bands: &[Band<'_>]) -> Resources {
    let left = |resource: &Resource, share: f64| {
        let target = (info.node.allocatable.amount(resource) as f64 * share) as Amount;
        (resource.clone(), target - info.requested.amount(resource))
    };
    let whole = ALWAYS_COUNTED.iter().map(|resource| left(resource, 1.0));
    whole.chain(bands.iter().map(|band| left(band.resource, band.high))).collect()
}
