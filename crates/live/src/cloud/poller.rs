//! Polls the cloud, one snapshot at a time.

use std::time::Duration;

use holdfast_cloud::Cloud;
use holdfast_model::text::{counted, many_of, printable};
use holdfast_model::{Name, Set, Time, backoff};
use holdfast_protocol::Input;
use holdfast_protocol::cloud::CloudSnapshot;
use tokio::sync::watch;
use tracing::{info, warn};

use crate::message::{Message, TaskContext};

/// The least time between two snapshots, however many are requested. The whole account shares the cloud's rate
/// limit.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_secs(10);
const MAX_RETRY: Duration = Duration::from_secs(60);

/// Takes the time of a request for a snapshot. The snapshot begins soon, and no earlier than that time.
pub(crate) type SnapshotRequests = watch::Sender<Option<Time>>;

/// Starts the task that takes a snapshot in each interval, and on request.
pub(crate) fn start_polling(context: TaskContext, cloud: Cloud, interval: Duration) -> SnapshotRequests {
    let (TaskContext { clock, messages, .. }, (wanted, mut requests)) = (context, watch::channel(None));
    tokio::spawn(async move {
        let mut failures = 0;
        loop {
            let began = clock.now();
            let snapshot = cloud.snapshot(began).await;
            failures = if snapshot.groups.is_ok() { 0 } else { failures + 1 };
            if messages.send(Message::Input(Input::CloudSnapshot(snapshot))).await.is_err() {
                return;
            }
            tokio::time::sleep(rest(interval, failures)).await;
            tokio::select! {
                () = clock.sleep_until(Some(began + interval)) => {}
                _ = requests.wait_for(|wanted| *wanted >= Some(began)) => {}
            }
        }
    });
    wanted
}

/// The least time from the end of one snapshot to the next, after this many failures in a row.
fn rest(interval: Duration, failures: u32) -> Duration {
    match failures {
        0 => interval.min(MIN_PAUSE),
        _ => backoff(failures, interval.min(FIRST_RETRY), MAX_RETRY),
    }
}

/// Logs what has changed since the last snapshot.
#[derive(Default)]
pub(crate) struct SnapshotLogger {
    groups: Option<Vec<Name>>,
    warnings: Set<String>,
}

impl SnapshotLogger {
    /// Logs the node groups when they change, or when the cloud is reachable again.
    pub(crate) fn log_groups(&mut self, snapshot: &CloudSnapshot) {
        let groups = snapshot.groups.as_ref().ok();
        let names = groups.map(|groups| Vec::from_iter(groups.iter().map(|group| group.name.clone())));
        match names.as_deref() {
            _ if names == self.groups => {}

            Some([]) => warn!("the cloud is in view, and has no group that the flags select"),
            Some(names) => {
                let count = counted(names.len(), "group");
                info!("the cloud is in view, with {count}: {}", printable(many_of(names)));
            }
            None => {}
        }
        self.groups = names;
    }

    /// Logs the warnings that the autoscaler would report, for a process that does not run it.
    pub(crate) fn log_warnings(&mut self, snapshot: &CloudSnapshot) {
        let mut standing: Set<String> = snapshot.caveats.iter().map(Name::to_string).collect();
        match &snapshot.groups {
            Ok(groups) => {
                let findings = groups.iter().filter_map(|group| group.rebalancing_finding());
                standing.extend(findings.map(|finding| finding.message.to_string()));
            }
            Err(cause) => {
                standing.insert(format!("cannot read the cloud, so what it does goes unexplained: {cause}"));
            }
        }
        standing.difference(&self.warnings).for_each(|warning| warn!("{}", printable(warning)));
        self.warnings = standing;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cloud_that_fails_is_asked_less_and_less_often() {
        let rests = |interval| [0, 1, 2, 3, 4, 99].map(|failures| rest(interval, failures).as_secs());
        assert_eq!(rests(Duration::from_secs(10)), [1, 10, 20, 40, 60, 60]);
        assert_eq!(rests(Duration::from_secs(600)), [1, 10, 20, 40, 60, 60]);
        assert_eq!(rests(Duration::from_secs(1)), [1, 1, 2, 4, 8, 60]);
    }
}
