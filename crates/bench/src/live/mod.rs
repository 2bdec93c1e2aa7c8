//! The rows that run against a real API server. Each contestant gets a fresh one.

pub(crate) mod autoscaler;
pub(crate) mod binds;
mod ceiling;
pub(crate) mod fleet;
pub(crate) mod preemption;
mod quality;
mod stage;
pub(crate) mod watch;

use holdfast_testkit::objects::{Edit, pod};
use holdfast_testkit::{ControlPlane, Process};

use self::stage::Stage;
use crate::Bench;

const STOCK: &str = "kube-scheduler";

#[derive(Clone, Copy)]
enum Scheduler {
    Stock,
    Holdfast,
}

impl Scheduler {
    fn start(self, bench: &Bench, plane: &ControlPlane) -> Process {
        match self {
            // Its default limit of 50 calls a second would be all that is measured.
            Self::Stock => plane.stock(STOCK, "--kube-api-qps=5000 --kube-api-burst=5000"),
            Self::Holdfast => plane.run(
                &bench.holdfast,
                "run --controllers scheduler --scheduler-name default-scheduler --leader-elect=false",
            ),
        }
    }

    /// One pod of this priority, which needs no room, shows that the scheduler has started.
    fn start_and_wait(self, bench: &Bench, stage: &Stage, priority: i32) -> Process {
        let (process, started) = (self.start(bench, &stage.plane), stage.follow_binds());
        stage.plane.api.create(&pod("first", "0").priority(priority));
        started.next(1);
        process
    }
}
