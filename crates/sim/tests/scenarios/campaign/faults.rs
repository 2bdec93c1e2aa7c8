//! The mix of faults. Each is off in many runs, where the checker can then be stricter.

use std::time::Duration;

use holdfast_sim::Faults;
use holdfast_testkit::random::Dice;

use super::CALM_FROM;
use super::cluster::{FIXED, moment};
use crate::Play;

pub(super) fn in_the_loops(mut play: Play, dice: &mut Dice) -> Play {
    let mut chance = |usual: f64| usual * dice.pick(&[0.0, 0.0, 0.5, 2.0]);
    play.options.faults = Faults {
        lost_requests: chance(0.04),
        lost_replies: chance(0.08),
        repeats: chance(0.08),
        slow_requests: chance(0.03),
        conflicts: chance(0.08),
        cloud_errors: chance(0.2),
        late_watches: chance(0.01),
        crashes: chance(0.02),
        stalls: chance(0.02),
        process_fault_every: dice.pick(&[None, Some(40), Some(180)]).map(Duration::from_secs),
        until: Some(Duration::from_secs(CALM_FROM.into())),
        ..Faults::default()
    };
    play.options.replicas = dice.pick(&[1, 2, 2, 3]);
    play
}

/// Those, and parts of the cluster that fail for a while.
pub(super) fn add_to(play: Play, dice: &mut Dice) -> Play {
    let mut play = in_the_loops(play, dice);
    for _ in 0..dice.between(1, 5) {
        let node = format!("node/{}", dice.pick(&FIXED));
        let part = dice.pick(&[
            node.as_str(),
            &node,
            &node,
            "api-server",
            "api-server",
            "cloud",
            "metrics",
            "vpa-webhook",
        ]);
        let from = moment(dice);
        let to = from + dice.pick(&[3_000, 12_000, 19_900, 60_000, 200_000]);
        play = play.at(&format!("{from}ms"), "fail", part).at(&format!("{to}ms"), "recover", part);
    }
    play
}
