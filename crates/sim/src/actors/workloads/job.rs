//! Jobs: pods that run to completion, with a limit on failures.

use holdfast_model::text::counted;
use holdfast_model::{Job, Strategy, Time, Workload, well_known};
use holdfast_protocol::Rule;

use super::pod_control::PodOwner;
use super::replica_set::in_deletion_order;

pub(super) fn reconcile_job(owner: &mut PodOwner<'_>, job: &Job) -> Option<Time> {
    if job.finished {
        return None;
    }
    let (workload, record) = (owner.workload, owner.record());
    let unfinished = owner.cx.api.unfinished_pods_of(&workload.meta.uid);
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
    for pod in in_deletion_order(owner.cx, workload, active).iter().take(have.saturating_sub(wanted)) {
        owner.control.deleted_by_job.insert(pod.uid().clone());
        owner.delete(pod, why);
    }
    if has_failed {
        let (key, lost, limit) =
            (&workload.meta.key, counted(record.failed as usize, "pod"), job.backoff_limit);
        let message = format!("Job {key} failed for good: it lost {lost}, and its backoffLimit is {limit}");
        owner.cx.remarks.warn(Rule::JobFailed, format!("Job/{}", key.name), message);
        let strategy = Strategy::Job(Job { finished: true, ..job.clone() });
        owner.cx.api.put(Workload { strategy, ..workload.clone() });
    }

    let occupied = have + if job.waits_for_terminating { terminating.len() } else { 0 };
    let name = workload.meta.name();
    owner.create_several(wanted.saturating_sub(occupied), |pod| {
        pod.meta.labels =
            pod.meta.labels.with(well_known::JOB_NAME, name).with(well_known::LEGACY_JOB_NAME, name);
    })
}
