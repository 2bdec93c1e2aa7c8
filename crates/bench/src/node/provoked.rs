//! Pod starts on a node whose systemd is choked with leaked mounts and slices.

use std::time::Duration;

use holdfast_testkit::leak::{self, Leak};
use holdfast_testkit::objects::name_of;

use super::{Agent, Stage, is_ready, median, replica};
use crate::Bench;
use crate::table::{Goal, Unit};

const PODS: usize = 3;
/// A pod that has not started by then counts with this time.
const PATIENCE: Duration = Duration::from_secs(180);

pub(crate) fn run(bench: &mut Bench) {
    let stock = (!bench.is_alone).then(|| Agent::Kubelet.play(bench, starts));
    for driver in ["delegated", "systemd"] {
        let ours = Agent::Ours(driver).play(bench, starts);
        let mut beside = |measure: &str, unit, of: fn(&[Option<f64>]) -> f64| {
            let other = ("kubelet", stock.as_deref().map(of));
            bench.table.ratio(&format!("{measure}, `{driver}`"), unit, of(&ours), other, Goal::None);
        };
        beside("Median start", Unit::Seconds, |times| median(&capped(times)));
        // The `systemd` driver sweeps the leaked slices, so its median hides what the first pod goes through.
        beside("Slowest start", Unit::Seconds, |times| capped(times).into_iter().fold(0.0, f64::max));
        beside("Pods that did not start in time", Unit::Plain, |times| {
            times.iter().filter(|time| time.is_none()).count() as f64
        });
    }
}

fn capped(times: &[Option<f64>]) -> Vec<f64> {
    times.iter().map(|time| time.unwrap_or(PATIENCE.as_secs_f64())).collect()
}

/// Of pods that come one after the other.
fn starts(stage: &Stage<'_>) -> Vec<Option<f64>> {
    leak::make_volume(stage.guest);
    stage.guest.exec_behind_the_back_of(stage.pid, &Leak::CHOKING.command(stage.guest));
    let start = |number| {
        let name = format!("pod-{number}");
        stage.plane.api.create(&replica(&name));
        let time =
            stage.time_until(PATIENCE, |pods| pods.iter().any(|own| name_of(own) == name && is_ready(own)));
        eprintln!("{name}: {time:.2?}");
        time
    };
    (1..=PODS).map(start).collect()
}
