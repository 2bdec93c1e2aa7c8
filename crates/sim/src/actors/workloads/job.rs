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
    let is_complete = job.completions.map_or(record.succeeded > 0, |wanted| record.succeeded >= wanted);
    let started = job.started.or(workload.meta.created).filter(|_| !job.suspended && !is_complete);
    let deadline = started.zip(job.deadline).map(|(started, deadline)| started + deadline);
    // A running pod whose duration is only a guess is given the benefit of the doubt.
    let may_be_done = workload.template.spec.runs_for.is_none() && active.iter().any(|pod| pod.is_running());
    let failure = if record.failed > job.backoff_limit {
        Some(format!(
            "it lost {}, and its backoffLimit is {}",
            counted(record.failed as usize, "pod"),
            job.backoff_limit
        ))
    } else if record.was_evicted && job.fails_when_evicted {
        Some(
            "a pod of it was evicted, which its failure policy or backoffLimitPerIndex does not allow"
                .to_owned(),
        )
    } else {
        let is_late = deadline.is_some_and(|deadline| deadline <= owner.cx.now()) && !may_be_done;
        is_late.then(|| "it did not finish within its activeDeadlineSeconds".to_owned())
    };
    let has_failed = failure.is_some();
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
    if let Some(why) = failure {
        let key = &workload.meta.key;
        owner.cx.remarks.warn(
            Rule::JobFailed,
            format!("Job/{}", key.name),
            format!("Job {key} failed for good: {why}"),
        );
        let strategy = Strategy::Job(Job { finished: true, ..job.clone() });
        owner.cx.api.put(Workload { strategy, ..workload.clone() });
    }

    let occupied = have + if job.waits_for_terminating { terminating.len() } else { 0 };
    let name = workload.meta.name();
    let backs_off_until = owner.create_several(wanted.saturating_sub(occupied), |pod| {
        pod.meta.labels =
            pod.meta.labels.with(well_known::JOB_NAME, name).with(well_known::LEGACY_JOB_NAME, name);
    });
    let awaited = deadline.filter(|deadline| owner.cx.now() < *deadline && wanted > 0);
    backs_off_until.into_iter().chain(awaited).min()
}
