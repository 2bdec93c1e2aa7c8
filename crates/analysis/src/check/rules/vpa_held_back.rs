use holdfast_control::UpdateHold;
use holdfast_model::Resource;
use holdfast_model::vertical::SIZED;

use super::Rule;
use crate::check::cluster::{Cluster, Vpa};
use crate::check::hazard::Hazard;

pub(super) const RULE: Rule = Rule {
    id: "vpa-held-back",
    title: "A limit keeps pods from their recommended size",
    help: "A container's limit under RequestsOnly, a LimitRange, a ResourceQuota or maxAllowed caps what the \
           vertical autoscaler can give. The pods stay too small, and all grow at once when the cap is \
           lifted. Raise the cap, in steps if it covers many pods.",
    judge,
};

const LIFT_LIMIT: &str = "Raise or remove the container's limit, or set controlledValues: RequestsAndLimits";

fn judge(cluster: &Cluster) -> Vec<Hazard> {
    let hazard = |vpa: Vpa<'_>| held(&vpa).or_else(|| above_max_allowed(&vpa)).or_else(|| fixed_memory(&vpa));
    cluster.vpas().filter_map(hazard).collect()
}

fn held(vpa: &Vpa<'_>) -> Option<Hazard> {
    let target = &vpa.app.about.object;
    let effect = if vpa.has_recommendation() {
        format!("{target} does not get its recommendation")
    } else {
        format!("{target} has no room to grow, even by a tenth")
    };
    vpa.holds().into_iter().find_map(|hold| {
        let (why, remedy) = match &hold {
            UpdateHold::ContainerLimit(name, resource) => {
                let container = vpa.spec.containers.iter().find(|container| container.name == *name)?;
                let limit = resource.format(container.resources.limits.amount(resource));
                let why = format!(
                    "container {name} has a {resource} limit of {limit}, which controlledValues: \
                     RequestsOnly leaves as it is"
                );
                (why, LIFT_LIMIT)
            }
            UpdateHold::LimitRange(_) => {
                (hold.to_string(), "Widen the LimitRange, or lower the container's limit")
            }
            UpdateHold::Quota(..) => (hold.to_string(), "Raise the ResourceQuota"),
            _ => return None,
        };
        Some(vpa.about.warning(format!("{effect}: {why}"), remedy))
    })
}

fn above_max_allowed(vpa: &Vpa<'_>) -> Option<Hazard> {
    let recommendations = vpa.autoscaler.status.recommendations.iter();
    let mut pairs = recommendations.flat_map(|entry| SIZED.iter().map(move |resource| (entry, resource)));
    pairs.find_map(|(recommendation, resource)| {
        let policy = vpa.autoscaler.policy_for(&recommendation.container);
        let needed = recommendation.uncapped.amount(resource).max(recommendation.target.amount(resource));
        let is_too_low = |most: &_| policy.controls(resource) && (1..needed).contains(most);
        let most = policy.max.get(resource).filter(is_too_low)?;
        let (name, target) = (&recommendation.container, &vpa.app.about.object);
        let [needed, most] = [needed, most].map(|amount| resource.format(amount));
        let message =
            format!("Container {name} of {target} needs {needed} of {resource}, but maxAllowed is {most}");
        Some(vpa.about.warning(message, "Raise maxAllowed, or find out why the container needs so much"))
    })
}

/// Warns of a fixed memory limit if there is no recommendation, unless `maxAllowed` shows it is meant.
fn fixed_memory(vpa: &Vpa<'_>) -> Option<Hazard> {
    if vpa.has_recommendation() {
        return None;
    }
    let memory = &Resource::Memory;
    let mut containers = vpa.spec.main_containers();
    containers.find_map(|container| {
        let (policy, limit) =
            (vpa.autoscaler.policy_for(&container.name), container.resources.limits.get(memory)?);
        let is_meant = policy.max.get(memory).is_some_and(|most| most <= limit);
        (policy.controls(memory) && !policy.scales_limits && !is_meant).then(|| {
            let message = format!(
                "Container {} of {} can never get more than its memory limit of {}, which controlledValues: \
                 RequestsOnly leaves as it is. If it needs more, it is OOM-killed again and again",
                container.name,
                vpa.app.about.object,
                memory.format(limit)
            );
            vpa.about.warning(message, format!("{LIFT_LIMIT}; if the cap is meant, say so in maxAllowed"))
        })
    })
}
