//! The guard's readings and verdicts, for Prometheus.

use holdfast_kube::exporter::Gauge;
use holdfast_kube::metrics;
use holdfast_node::Reading;
use holdfast_node::guard::{Guard, Input, Level};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

metrics! {
    sick: Gauge = "1 while the node counts as sick",
    tainted: Gauge = "1 while the node has the guard's taint",
    symptom: Family<[(&'static str, &'static str); 1], Gauge> = "1 for each limit that the last look found passed",
    systemd_up: Gauge = "1 if systemd answered at the last look",
    systemd_answer_seconds: Gauge = "How long systemd took to answer, or has been silent",
    systemd_units: Gauge = "Names of loaded units",
    systemd_failed_units: Gauge = "Units that have failed",
    systemd_jobs: Gauge = "Jobs in systemd's queue",
    runtime_up: Gauge = "1 if the container runtime answered at the last look",
    mounts: Gauge = "Lines in the mount table of PID 1",
    repeated_mounts: Gauge = "Mounts on a point that has an earlier one",
    stray_mounts: Gauge = "Mounts beyond what the pods account for",
    leaked_mounts: Gauge = "Mounts in the directories of pods that are gone",
    pod_slices: Gauge = "Pod slices",
    leaked_slices: Gauge = "Slices of pods that are gone",
    leaked_slices_with_processes: Gauge = "Those of them that hold processes",
    cgroups: Gauge = "Cgroups",
    dying_cgroups: Gauge = "Removed cgroups that the kernel still keeps",
    look_seconds: Gauge = "How long the mounts and the cgroups took to read",
    looks: Counter = "Looks at the node",
    failed_looks: Counter = "Looks at which the node could not be read",
    api_calls: Counter = "Calls on the API, without events",
    failed_api_calls: Counter = "Those of them that failed",
    removed_mounts: Counter = "Mounts that repairs removed",
    removed_slices: Counter = "Slices that repairs removed",
    failed_repairs: Counter = "Repairs that had to leave something",
}

impl Metrics {
    pub(super) fn on_input(&self, input: &Input) {
        let add = |counter: &Counter, count: usize| _ = counter.inc_by(count as u64);
        match input {
            Input::Looked(reading) => {
                add(&self.looks, 1);
                add(&self.failed_looks, reading.is_none().into());
                reading.iter().for_each(|reading| self.on_look(reading));
            }
            Input::Answered(answer) => {
                add(&self.api_calls, 1);
                add(&self.failed_api_calls, answer.is_err().into());
            }
            Input::Repaired(all) => {
                for repaired in all {
                    add(&self.removed_mounts, repaired.mounts);
                    add(&self.removed_slices, repaired.slices);
                    add(&self.failed_repairs, repaired.trouble.is_some().into());
                }
            }
        }
    }

    fn on_look(&self, Reading { systemd, mounts, cgroups, runtime, effort }: &Reading) {
        let load = systemd.load();
        set(&self.systemd_up, Some(load.is_some().into()));
        self.systemd_answer_seconds.set(systemd.wait().map_or(f64::NAN, |wait| wait.as_secs_f64()));
        set(&self.systemd_units, load.map(|load| load.units));
        set(&self.systemd_failed_units, load.map(|load| load.failed_units));
        set(&self.systemd_jobs, load.map(|load| load.jobs));
        set(&self.runtime_up, Some(runtime.is_ok().into()));
        set(&self.mounts, Some(mounts.total));
        set(&self.repeated_mounts, Some(mounts.repeats));
        set(&self.pod_slices, cgroups.pod_slices.as_ref().map(|all| all.len()));
        set(&self.cgroups, Some(cgroups.live));
        set(&self.dying_cgroups, Some(cgroups.dying));
        self.look_seconds.set(effort.as_secs_f64());
    }

    pub(super) fn on_judgement(&self, guard: &Guard) {
        let leaks = guard.diagnosis().leaks;
        set(&self.sick, Some(guard.is_sick().into()));
        set(&self.tainted, Some(guard.is_tainted().into()));
        set(&self.stray_mounts, leaks.stray_mounts);
        set(&self.leaked_mounts, Some(leaks.mounts));
        set(&self.leaked_slices, Some(leaks.slices));
        set(&self.leaked_slices_with_processes, Some(leaks.slices_with_processes));
        self.symptom.clear();
        for symptom in guard.diagnosis().symptoms.iter().filter(|symptom| symptom.level == Level::Over) {
            self.symptom.get_or_create(&[("reason", symptom.reason)]).set(1.0);
        }
    }
}

/// What could not be measured is not a number, and so not 0.
fn set(gauge: &Gauge, count: Option<usize>) {
    gauge.set(count.map_or(f64::NAN, |count| count as f64));
}
