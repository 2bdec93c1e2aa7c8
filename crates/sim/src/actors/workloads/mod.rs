//! The workload controllers. They share one task for each workload, and one way to create and delete pods.

mod cron_job;
mod daemon_set;
mod deployment;
mod job;
mod pod_control;
mod replica_set;
mod stateful_set;

use holdfast_model::{Change, Key, Kind, Meta, Object, Pod, Strategy, Time};

use self::cron_job::CronJobController;
use self::daemon_set::DaemonSetController;
use self::deployment::DeploymentController;
use self::job::reconcile_job;
pub(crate) use self::pod_control::{GENERATED_SUFFIX_LENGTH, revision_of};
use self::pod_control::{PodControl, PodOwner, offer_for_adoption};
use self::replica_set::reconcile_replica_set;
use self::stateful_set::StatefulSetController;
use super::{Actor, Context, PodTransition, Task};

/// The controllers of Deployments, ReplicaSets, StatefulSets, DaemonSets, CronJobs and Jobs.
#[derive(Default)]
pub(crate) struct WorkloadControllers {
    control: PodControl,
    deployments: DeploymentController,
    stateful_sets: StatefulSetController,
    daemon_sets: DaemonSetController,
    cron_jobs: CronJobController,
}

impl Actor for WorkloadControllers {
    type Key = (Kind, Key);

    fn on_start(&mut self, cx: &mut Context, object: &Object) {
        if let Object::Workload(workload) = object {
            self.control.on_new_workload(cx, workload);
        }
    }

    fn on_change(&mut self, cx: &mut Context, change: &Change, _: ()) {
        match change.latest() {
            Some(Object::Pod(pod)) => {
                let (before, after) = change.of::<Pod>();
                if before.is_none() {
                    offer_for_adoption(cx, pod);
                }
                self.daemon_sets.on_pod_change(before, after);
            }
            Some(Object::Workload(workload)) => {
                if change.before.is_none() {
                    self.control.on_new_workload(cx, workload);
                }
                self.daemon_sets.forget(&workload.meta.uid);
                cx.wake(Task::Workload((workload.kind(), workload.meta.key.clone())));
                wake_owners_of(cx, &workload.meta);
            }
            Some(Object::Node(node)) => self.daemon_sets.on_node_change(cx, node.meta.name()),
            Some(Object::Quota(_) | Object::LimitRange(_) | Object::PriorityClass(_)) => {
                self.control.wake_refused_owners(cx)
            }
            _ => {}
        }
    }

    fn on_pod_transition(&mut self, cx: &mut Context, change: &PodTransition<'_>) {
        let [was_active, is_active] =
            [change.before, change.after].map(|pod| pod.is_some_and(|pod| pod.is_active()));
        if was_active && !is_active {
            self.control.on_pod_ended(cx, change.pod);
        }
        if change.is_finished_or_gone() {
            self.control.wake_refused_owners(cx);
        }
    }

    fn after_pod_transition(&mut self, cx: &mut Context, change: &PodTransition<'_>) {
        if let Some(old) = change.before
            && old.meta.owner != change.pod.meta.owner
        {
            wake_owners_of(cx, &old.meta);
        }
        wake_owners_of(cx, &change.pod.meta);
    }

    fn sync(&mut self, cx: &mut Context, (kind, key): &(Kind, Key), _: ()) -> Option<Time> {
        let workload = &cx.api.store().workload(*kind, key)?.clone();
        if workload.meta.deletion.is_some() {
            return None;
        }
        let owner = &mut PodOwner { cx, control: &mut self.control, workload };
        match &workload.strategy {
            Strategy::Deployment(settings) => self.deployments.reconcile(owner.cx, workload, settings),
            Strategy::ReplicaSet | Strategy::ReplicationController => reconcile_replica_set(owner),
            Strategy::StatefulSet(settings) => self.stateful_sets.reconcile(owner, settings),
            Strategy::DaemonSet(settings) => self.daemon_sets.reconcile(owner, settings),
            Strategy::CronJob(settings) => self.cron_jobs.reconcile(owner.cx, workload, settings),
            Strategy::Job(settings) => reconcile_job(owner, settings),
        }
    }
}

/// Wakes the owner, and for a ReplicaSet's pod the Deployment too.
fn wake_owners_of(cx: &mut Context, meta: &Meta) {
    cx.owner_keys(meta).into_iter().for_each(|owner| cx.wake(Task::Workload(owner)));
}
