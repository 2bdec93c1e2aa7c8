//! Jobs: pods that run to completion, with a limit on failures.

use holdfast_model::text::counted;
use holdfast_model::{Job, Strategy, Time, Workload, well_known};

use super::Cluster;

impl Cluster {
    pub(super) fn reconcile_job(&mut self, workload: &Workload, job: &Job) -> Option<Time> {
        if job.finished {
            return None;
        }
        let record = self.record_of(workload);
        let unfinished = self.api.unfinished_pods_of(&workload.meta.uid);
        let (active, terminating): (Vec<_>, Vec<_>) = unfinished.cloned().partition(|pod| pod.is_active());
        let has_failed = record.failed > job.backoff_limit;
        let wanted = match job.completions {
            _ if has_failed || job.suspended => 0,
            Some(completions) => workload.wanted().min(completions.saturating_sub(record.succeeded) as usize),
            // In a work queue, one success means that there is no work left to start.
            None if record.succeeded > 0 => active.len(),
            None => workload.wanted(),
        };

        let (have, why) = (active.len(), if has_failed { "failed" } else { "was suspended or scaled down" });
        for pod in self.least_missed_first(workload, active).iter().take(have.saturating_sub(wanted)) {
            self.owners.dismissed.insert(pod.uid().clone());
            self.dismiss(workload, pod, why);
        }
        if has_failed {
            let failures = counted(record.failed as usize, "pod");
            let message = format!(
                "Job {} failed for good: it lost {failures}, and its backoffLimit is {}",
                workload.meta.key, job.backoff_limit
            );
            self.remarks.warn("job-failed", format!("Job/{}", workload.meta.name()), message);
            self.api.put(Workload {
                strategy: Strategy::Job(Job { finished: true, ..job.clone() }),
                ..workload.clone()
            });
        }

        let occupied = have + if job.waits_for_terminating { terminating.len() } else { 0 };
        for _ in occupied..wanted {
            if let Some(until) = self.backing_off_until(workload) {
                return Some(until);
            }
            let (mut pod, name) = (self.draft_pod(workload, None), workload.meta.name());
            pod.meta.labels =
                pod.meta.labels.with(well_known::JOB_NAME, name).with(well_known::LEGACY_JOB_NAME, name);
            if !self.create_pod(workload, pod) {
                break;
            }
        }
        None
    }
}
