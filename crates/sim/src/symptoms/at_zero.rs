//! Workloads that had a Ready pod and then have none. `whatif` judges those for itself.

use std::time::Duration;

use holdfast_model::text::counted;
use holdfast_model::{Kind, Map, Name, Phase, Pod, Time, format_duration, well_known};
use holdfast_protocol::{Disruption, Finding, Rule};

use crate::actors::{Cluster, explain_status};
use crate::timeline::{Track, holder_of};

/// Outages that end, and come to less than this, are ordinary replacements.
const LONG_OUTAGE: Duration = Duration::from_secs(60);

/// A namespace, and a topmost owner as `Kind/name`.
type Holder = (Name, String);

/// Finds the workloads that were at zero, and what took their last Ready pod.
#[derive(Default)]
pub(crate) struct Outages {
    /// The node that went silent with a Ready pod on it, which ends no pod.
    silences: Map<(Holder, Time), Name>,
}

fn holder(cluster: &Cluster, pod: &Pod) -> Holder {
    (pod.meta.namespace().clone(), holder_of(cluster.store(), Kind::Pod, &pod.meta))
}

impl Outages {
    /// The node has gone silent, or come back.
    pub(crate) fn on_contact(&mut self, cluster: &Cluster, node: &Name) {
        let pods = cluster
            .cx
            .api
            .unfinished_pods_on(node)
            .filter(|pod| pod.is_ready() && cluster.cx.is_silent(node));
        self.silences.extend(pods.map(|pod| ((holder(cluster, pod), cluster.now()), node.clone())));
    }

    pub(crate) fn findings<'t>(
        &self,
        cluster: &Cluster,
        began: Time,
        tracks: impl Iterator<Item = &'t Track>,
        deaths: &[Disruption],
    ) -> Vec<Finding> {
        let services = tracks.filter(|track| !track.is_batch && !track.is_of_bare_pod());
        let outages: Vec<_> = services.filter_map(|track| Some((track, Downtime::of(track)?))).collect();
        let mut waiting: Map<Holder, &Pod> = Map::default();
        if outages.iter().any(|(_, downtime)| downtime.length.is_none()) {
            for pod in cluster.store().all::<Pod>().filter(|pod| !pod.is_finished()) {
                // A replacement that cannot start says more than the pod that it replaces.
                let known = waiting.entry(holder(cluster, pod)).or_insert(pod);
                if pod.status.phase == Phase::Pending {
                    *known = pod;
                }
            }
        }
        let finding = |(track, Downtime { from, length, others, others_length }): (&Track, Downtime)| {
            let holder = (track.namespace.clone(), track.object.clone());
            let place = match track.namespace.as_str() {
                well_known::DEFAULT_NAMESPACE => String::new(),
                namespace => format!(" in {namespace}"),
            };
            let since = format_duration(from.since(began));
            let mut span = match length {
                Some(length) => format!("for {}, from {since}", format_duration(length)),
                None => format!("from {since} to the end"),
            };
            if others > 0 {
                span += &format!(
                    ", and for {} in {}",
                    format_duration(others_length),
                    counted(others, "other outage")
                );
            }
            let obstacle =
                waiting.get(&holder).filter(|_| length.is_none()).and_then(|pod| obstacle(cluster, pod));
            let causes: Vec<String> = self.cause(holder, from, deaths).into_iter().chain(obstacle).collect();
            let colon = if causes.is_empty() { "" } else { ": " };
            let message =
                format!("{}{place} has no ready pod {span}{colon}{}", track.object, causes.join("; "));
            Finding::warning(Rule::WorkloadAtZero, &track.object, message)
        };
        outages.into_iter().map(finding).collect()
    }

    /// `deaths` are in order of time.
    fn cause(&self, holder: Holder, at: Time, deaths: &[Disruption]) -> Option<String> {
        let at_once =
            deaths[deaths.partition_point(|death| death.at < at)..].iter().take_while(|death| death.at == at);
        let mut own = at_once.filter(|Disruption { subject, .. }| {
            subject.key.namespace == holder.0 && subject.owners.last() == Some(&holder.1)
        });
        match own.next() {
            Some(Disruption { attribution, .. }) => {
                Some(format!("{} ended the last ({})", attribution.actor, attribution.why))
            }
            None => self
                .silences
                .get(&(holder, at))
                .map(|node| format!("the last was on {node}, which went silent")),
        }
    }
}

/// The longest period in which a workload has no Ready pod, and the sum of the others.
struct Downtime {
    from: Time,
    /// `None` if it lasts to the end.
    length: Option<Duration>,
    others: usize,
    others_length: Duration,
}

impl Downtime {
    fn of(track: &Track) -> Option<Self> {
        let falls =
            track.steps.windows(2).enumerate().filter(|(_, pair)| pair[0].ready > 0 && pair[1].is_down());
        let outages = falls.map(|(index, pair)| {
            let end = track.steps[index + 1..].iter().find(|step| !step.is_down());
            (pair[1].at, end.map(|end| end.at.since(pair[1].at)))
        });
        let mut outages: Vec<_> = outages.collect();
        outages.sort_by_key(|(_, length)| length.unwrap_or(Duration::MAX));
        let (from, length) = outages.pop()?;
        let others_length = outages.iter().filter_map(|(_, length)| *length).sum();
        let is_long = length.is_none_or(|length| length + others_length >= LONG_OUTAGE);
        is_long.then_some(Self { from, length, others: outages.len(), others_length })
    }
}

/// Why no pod is Ready again.
fn obstacle(cluster: &Cluster, pod: &Pod) -> Option<String> {
    let name = pod.meta.name();
    match (explain_status(pod, cluster), cluster.cx.silent_node_of(pod)) {
        (Some(why), _) if pod.status.phase == Phase::Pending => Some(format!("{name} is Pending: {why}")),
        (Some(why), _) => Some(format!("{name} is not evicted: {why}")),
        (None, Some(node)) if pod.is_terminating() => Some(format!(
            "{name} stays until the Node {node} is deleted or tainted {}",
            well_known::OUT_OF_SERVICE
        )),
        (None, _) => None,
    }
}
