use holdfast_model::Kind;
use holdfast_model::horizontal::HorizontalAutoscaler;
use holdfast_model::text::some_of;

use super::Rule;
use crate::check::cluster::Cluster;
use crate::check::hazard::Hazard;

pub(super) const RULE: Rule = Rule {
    id: "hpa-shared-selector",
    title: "A HorizontalPodAutoscaler measures another workload's pods",
    help: "It measures every pod that its target's selector matches, whoever owns it. So it scales for the \
           load of others, or not at all if those have an autoscaler too. Give the target a selector of its own.",
    judge,
};

fn judge(cluster: &Cluster) -> Vec<Hazard> {
    let hazards = cluster.store.all::<HorizontalAutoscaler>().filter_map(|autoscaler| {
        let (others, target) = (autoscaler.others_measured(&cluster.store), autoscaler.target.as_ref()?);
        (!others.is_empty()).then(|| {
            cluster.sources.about(Kind::HorizontalPodAutoscaler, &autoscaler.meta.key).warning(
                format!(
                    "The selector of {target} takes in the pods of {}, so their load counts as its own",
                    some_of(&others)
                ),
                format!(
                    "Recreate {target} with a selector that only its own pods match, or relabel the others"
                ),
            )
        })
    });
    hazards.collect()
}
