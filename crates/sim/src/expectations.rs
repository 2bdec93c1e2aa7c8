//! Checks a scenario's `expect` entries against the end of the run.

use holdfast_input::{Bounds, Expectation, Measure, Scope, Target};
use holdfast_model::{Key, Kind, Name, Phase};
use holdfast_protocol::{Cause, Subject};

use crate::api::key_of;
use crate::cloud::Cloud;
use crate::report::{Checked, Report};
use crate::timeline::Track;

/// Whether it says that the workload ends with Pending pods, or with none running.
pub(crate) fn foresees_outage(Expectation { of, measure, bounds }: &Expectation, track: &Track) -> bool {
    let Scope::Object(Target { kind, name, namespace }) = of else { return false };
    let is_down = match measure {
        Measure::Running => bounds.most == Some(0),
        Measure::Pending => bounds.least > 0,
        _ => false,
    };
    is_down && namespace.as_ref() == Some(&track.namespace) && track.object == format!("{kind}/{name}")
}

pub(crate) fn check(expectation: &Expectation, report: &Report, cloud: &Cloud) -> Checked {
    let Expectation { of, measure, bounds: Bounds { least, most } } = expectation;
    let object = match of {
        Scope::Cluster => "Cluster".to_owned(),
        Scope::Object(target) => format!("{}/{}", target.kind, target.name),
        Scope::Group(name) => format!("NodeGroup/{name}"),
    };
    let concerns = |key: &Key, owners: &[String], node: &Option<Name>| match of {
        Scope::Cluster => true,
        Scope::Group(name) => node.as_ref().and_then(|node| cloud.group_of(node)) == Some(name),
        Scope::Object(target @ Target { kind, name, namespace }) => match kind {
            Kind::Node => node.as_ref() == Some(name),
            Kind::Namespace => key.namespace == *name,
            Kind::Pod => *key == key_of(target),
            _ => namespace.as_ref() == Some(&key.namespace) && owners.contains(&object),
        },
    };
    let covers = |group: Option<&Name>| !matches!(of, Scope::Group(name) if group != Some(name));
    let has_node = |node: &Name| concerns(&Key::default(), &[], &Some(node.clone()));
    let nodes = || report.nodes.iter().filter(|node| has_node(&node.name));
    let pods = || report.pods.iter().filter(|pod| concerns(&pod.key, &pod.owners, &pod.node));
    let in_phase = |phase| pods().filter(|pod| pod.phase == phase && !pod.terminating).count();
    let ended = |kind: Kind, cause: Option<Cause>, what: &str| {
        let disruptions = report.disruptions.iter();
        let caused = disruptions.filter(|death| cause.is_none_or(|cause| death.attribution.cause == cause));
        let subjects = caused.map(|death| &death.subject).filter(|subject| subject.kind == kind);
        let count = subjects.filter(|Subject { key, owners, node, .. }| concerns(key, owners, node)).count();
        (count, cause.map_or(what.to_owned(), |cause| format!("{what} by {}", cause.name())))
    };
    let (actual, what) = match measure {
        Measure::Running => (in_phase(Phase::Running), "running".to_owned()),
        Measure::Pending => (in_phase(Phase::Pending), "pending".to_owned()),
        Measure::Succeeded => (in_phase(Phase::Succeeded), "succeeded".to_owned()),
        Measure::Terminating => (pods().filter(|pod| pod.terminating).count(), "terminating".to_owned()),
        Measure::Disruptions(cause) => ended(Kind::Pod, *cause, "disruptions"),
        Measure::SlowStarts => {
            let pods = report.slow_starts.iter().map(|start| &start.pod);
            (pods.filter(|pod| concerns(&pod.key, &pod.owners, &pod.node)).count(), "slow starts".to_owned())
        }
        Measure::Tainted => (nodes().filter(|node| node.is_tainted).count(), "tainted".to_owned()),
        Measure::TimesTainted => {
            let episodes = report.episodes.iter().filter(|episode| has_node(&episode.node));
            (episodes.map(|episode| episode.taintings.len()).sum(), "times tainted".to_owned())
        }
        Measure::LeakedMounts => (nodes().map(|node| node.leaked.mounts).sum(), "leaked mounts".to_owned()),
        Measure::LeakedSlices => (nodes().map(|node| node.leaked.slices).sum(), "leaked slices".to_owned()),
        Measure::Nodes => {
            (report.nodes.iter().filter(|node| covers(node.group.as_ref())).count(), "nodes".to_owned())
        }
        Measure::NodesAdded => {
            let scale_ups = report.scale_ups.iter().filter(|scale_up| covers(Some(&scale_up.group)));
            (scale_ups.map(|scale_up| scale_up.added).sum(), "nodes added".to_owned())
        }
        Measure::NodesRemoved(cause) => ended(Kind::Node, *cause, "nodes removed"),
    };
    let expected = match (least, most) {
        (least, Some(most)) if least == most => format!("{least} {what}"),
        (0, Some(most)) => format!("at most {most} {what}"),
        (least, Some(most)) => format!("{least} to {most} {what}"),
        (least, None) => format!("at least {least} {what}"),
    };
    Checked { is_met: *least <= actual && most.is_none_or(|most| actual <= most), object, expected, actual }
}
