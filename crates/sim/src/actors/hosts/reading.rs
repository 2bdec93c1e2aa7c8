//! What a guard finds when it looks at a simulated machine.

use std::time::Duration;

use holdfast_model::{Map, Name, Phase};
use holdfast_node::{
    Cgroups, Hotspot, MountTally, Occupancy, Reading, Runtime, RuntimePod, SharedPath, Systemd, SystemdLoad,
};

use super::Hosts;
use crate::actors::Context;

const OWN_MOUNTS: usize = 23;
const OWN_UNITS: usize = 156;
/// Its root, its shared memory and its network namespace.
const MOUNTS_OF_A_SANDBOX: usize = 3;
/// The size of the mount table slows systemd only when the table changes, and a look changes nothing.
const ANSWER_TIME: Duration = Duration::from_millis(5);
const SILENCE: Duration = Duration::from_secs(30);

const SHARED_PATH: &str = "/run";
const REPEATED_PATH: &str = "/run/shared";
const STRAY_PATH: &str = "/mnt/stray";

impl Hosts {
    pub(crate) fn look_at(&self, cx: &Context, name: &Name) -> Option<Reading> {
        let (host, node) = (self.by_node.get(name)?, cx.node(name)?);
        let mut by_pod = host.mounts.clone();
        let mut slices: Map<_, Occupancy> = (host.slices.iter().map(|pod| (pod.clone(), Occupancy::Empty)))
            .chain(host.busy_slices.iter().map(|pod| (pod.clone(), Occupancy::HoldsProcesses)))
            .collect();
        let (mut runtime, mut total) = (Runtime::default(), OWN_MOUNTS + host.leaked_mounts());
        for pod in cx.admitted_on(node) {
            // The slice and the volumes come before the sandbox, so a pod that is starting looks like an orphan.
            let is_running = pod.status.phase == Phase::Running;
            let volumes = pod.spec.volumes.len().max(1);
            total += volumes;
            by_pod.insert(pod.uid().into(), volumes);
            slices.insert(
                pod.uid().into(),
                if is_running { Occupancy::HoldsProcesses } else { Occupancy::Empty },
            );
            if is_running {
                let containers = pod.spec.lasting_containers().count();
                total += MOUNTS_OF_A_SANDBOX + containers;
                let known = RuntimePod { key: pod.meta.key.clone(), containers, shared_paths: Vec::new() };
                runtime.insert(pod.uid().into(), known);
            }
        }
        if let Some(multiplier) = &host.multiplier {
            let (container, restarts) = (multiplier.container.clone(), multiplier.restarts as usize);
            let shared = SharedPath { container, restarts, path: SHARED_PATH.into() };
            runtime.entry(multiplier.pod.clone()).and_modify(|pod| pod.shared_paths.push(shared));
        }
        let spot = |path: &str, mounts| Hotspot { path: path.into(), mounts, pod: None };
        let load =
            SystemdLoad { units: OWN_UNITS + total - host.repeats + slices.len(), ..SystemdLoad::default() };
        Some(Reading {
            systemd: match host.start_delay() {
                Some(_) => Systemd::Answered { after: ANSWER_TIME, load },
                None => Systemd::Silent(SILENCE),
            },
            mounts: MountTally {
                total,
                repeats: host.repeats,
                most_repeated: (host.repeats > 0).then(|| spot(REPEATED_PATH, host.repeats + 1)),
                by_pod,
                busiest: (host.stray_mounts > 0).then(|| spot(STRAY_PATH, host.stray_mounts)),
            },
            cgroups: Cgroups { live: slices.len(), dying: 0, pod_slices: Some(slices) },
            runtime: if cx.runtime.hung_runtimes.contains(name) {
                Err(Name::new_static("it does not answer"))
            } else {
                Ok(runtime)
            },
            effort: Duration::ZERO,
        })
    }
}
