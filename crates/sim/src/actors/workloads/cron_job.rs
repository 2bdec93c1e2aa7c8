//! CronJobs, which make a Job at each time of their schedule.

use std::sync::Arc;

use holdfast_model::{
    ConcurrencyPolicy, CronJob, Map, Meta, Object, Schedule, Strategy, Time, Uid, Workload,
};
use holdfast_protocol::{Attribution, Cause, Topic};

use crate::actors::Context;
use crate::assumptions::CronRuns;

/// The CronJob controller.
#[derive(Default)]
pub(super) struct CronJobController {
    /// By CronJob, the digest of its template and the time up to which its schedule has been served.
    served: Map<Uid, (u64, Time)>,
}

impl CronJobController {
    pub(super) fn reconcile(
        &mut self,
        cx: &mut Context,
        workload: &Workload,
        cron: &CronJob,
    ) -> Option<Time> {
        let (uid, digest, now) = (&workload.meta.uid, workload.template.digest, cx.now());
        let last = self.served.get(uid).copied();
        let is_due = match cx.premises.cron_runs {
            CronRuns::OnSchedule => {
                let (_, since) = *self.served.entry(uid.clone()).or_insert((digest, now));
                let due = next_time(cx, workload, cron, since)?;
                if now < due {
                    return Some(due);
                }
                true
            }
            CronRuns::WhenApplied => !cx.is_instant && last.is_none_or(|(known, _)| known != digest),
            CronRuns::Once => last.is_none_or(|(known, _)| known != digest),
        };
        let is_running = |job: &&Arc<Workload>| cx.api.unfinished_pods_of(&job.meta.uid).next().is_some();
        let running: Vec<_> = cx.api.workloads_of(uid).filter(is_running).cloned().collect();
        if is_due && cron.concurrency == ConcurrencyPolicy::Forbid && !running.is_empty() {
            // The end of the Job wakes this again, and the missed run then starts.
            return None;
        }
        self.served.insert(uid.clone(), (digest, now));
        if is_due && !cron.is_suspended {
            if cron.concurrency == ConcurrencyPolicy::Replace {
                let death =
                    Attribution::observed(Cause::Owner, "cronjob-controller", "its CronJob replaced its Job");
                running.into_iter().for_each(|job| cx.api.delete(&Object::Workload(job), &death));
            }
            create_job(cx, workload, cron);
        }
        (cx.premises.cron_runs == CronRuns::OnSchedule).then(|| next_time(cx, workload, cron, now))?
    }
}

/// A Job is named after its minute since 1970.
fn create_job(cx: &mut Context, workload: &Workload, cron: &CronJob) {
    let minute = cx.now().since(Time::default()).as_secs() / 60;
    let key = workload.meta.key.sibling(&format!("{}-{minute}", workload.meta.name()));
    let meta = Meta { owner: Some(workload.as_owner()), ..Meta::named(key) };
    cx.api.create(Workload { meta, strategy: Strategy::Job(cron.job.clone()), ..workload.clone() }).ok();
}

fn next_time(cx: &mut Context, workload: &Workload, cron: &CronJob, after: Time) -> Option<Time> {
    let next = Schedule::new(&cron.schedule, cron.time_zone.as_deref()).after(after);
    if next.is_none() {
        let object = format!("CronJob/{}", workload.meta.name());
        cx.remarks.assume_of(Topic::NotModelled, object, "its schedule is not understood, so it never runs");
    }
    next
}
