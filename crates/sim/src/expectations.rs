//! Checks a scenario's `expect` entries against the end of the run.

use holdfast_manifest::{Bounds, Expectation, Measure, Target};
use holdfast_model::{Disruption, Key, Kind, Name, Phase};

use crate::script::key_of;
use crate::{Checked, PodState};

pub(crate) fn check(expectation: &Expectation, pods: &[PodState], disruptions: &[Disruption]) -> Checked {
    let Expectation { of, measure, bounds: Bounds { least, most } } = expectation;
    let object =
        of.as_ref().map_or("Cluster".to_owned(), |target| format!("{}/{}", target.kind, target.name));
    let concerns = |key: &Key, owners: &[String], node: &Option<Name>| {
        of.as_ref().is_none_or(|target @ Target { kind, name, namespace }| match kind {
            Kind::Node => node.as_ref() == Some(name),
            Kind::Namespace => key.namespace == *name,
            Kind::Pod => *key == key_of(target),
            _ => namespace.as_ref() == Some(&key.namespace) && owners.contains(&object),
        })
    };
    let pods = || pods.iter().filter(|pod| concerns(&pod.key, &pod.owners, &pod.node));
    let in_phase = |phase| pods().filter(|pod| pod.phase == phase && !pod.terminating).count();
    let (actual, what) = match measure {
        Measure::Running => (in_phase(Phase::Running), "running".to_owned()),
        Measure::Pending => (in_phase(Phase::Pending), "pending".to_owned()),
        Measure::Succeeded => (in_phase(Phase::Succeeded), "succeeded".to_owned()),
        Measure::Terminating => (pods().filter(|pod| pod.terminating).count(), "terminating".to_owned()),
        Measure::Disruptions(cause) => (
            (disruptions.iter().filter(|own| {
                own.subject.kind == Kind::Pod
                    && concerns(&own.subject.key, &own.subject.owners, &own.subject.node)
            }))
            .filter(|own| cause.is_none_or(|cause| own.account.cause == cause))
            .count(),
            cause.map_or("disruptions".to_owned(), |cause| format!("disruptions by {}", cause.name())),
        ),
    };
    let expected = match (least, most) {
        (least, Some(most)) if least == most => format!("{least} {what}"),
        (0, Some(most)) => format!("at most {most} {what}"),
        (least, Some(most)) => format!("{least} to {most} {what}"),
        (least, None) => format!("at least {least} {what}"),
    };
    Checked { is_met: *least <= actual && most.is_none_or(|most| actual <= most), object, expected, actual }
}
