//! What one look is taken to mean.

use std::time::Duration;

use holdfast_node::guard::{Diagnosis, Level, Options};
use holdfast_node::{Hotspot, Occupancy, Reading, SharedPath, Systemd, SystemdLoad};

use crate::{idle, leave, run};

fn diagnose(reading: &Reading) -> Diagnosis {
    Diagnosis::at_a_glance(reading, &Options::DEFAULT.limits)
}

fn rules(reading: &Reading) -> Vec<String> {
    diagnose(reading).symptoms.iter().map(|own| format!("{} {}", own.severity().name(), own.rule())).collect()
}

#[test]
fn a_dense_node_is_not_sick_for_the_mounts_that_its_pods_need() {
    let mut reading = idle();
    for pod in 0..250 {
        run(&mut reading, &format!("pod-{pod}"), 4);
    }
    assert_eq!(reading.mounts.total, 2280);
    assert_eq!(rules(&reading), [""; 0]);
}

#[test]
fn leaks_are_told_apart_by_where_they_are() {
    let mut of_pods = idle();
    leave(&mut of_pods, "gone", Occupancy::Empty, 2500);
    let mut elsewhere = idle();
    elsewhere.mounts.total += 2500;
    elsewhere.mounts.busiest = Some(Hotspot { path: "/mnt/leak".into(), mounts: 2500, pod: None });
    for (reading, lease, is_repairable) in
        [(of_pods, "2500 are in the dir", true), (elsewhere, "/mnt/leak", false)]
    {
        assert_eq!(rules(&reading), ["error too-many-mounts"]);
        let symptom = &diagnose(&reading).symptoms[0];
        assert!(symptom.message.contains(lease), "{symptom:?}");
        assert_eq!(symptom.remedy.contains("--repair"), is_repairable, "{symptom:?}");
    }
}

#[test]
fn slices_count_from_a_tenth_of_their_limit_and_those_with_processes_are_named() {
    let levels = [(29, None), (30, Some(Level::Notable)), (225, Some(Level::Near)), (300, Some(Level::Over))];
    for (slices, level) in levels {
        let mut reading = idle();
        run(&mut reading, "alive", 1);
        leave(&mut reading, "stuck", Occupancy::HoldsProcesses, 0);
        (1..slices).for_each(|pod| leave(&mut reading, &format!("gone-{pod}"), Occupancy::Empty, 0));
        let diagnosis = diagnose(&reading);
        assert_eq!((diagnosis.leaks.slices, diagnosis.level()), (slices, level));
        assert!(diagnosis.symptoms.iter().all(|own| own.message.ends_with("1 of them with processes")));
    }
}

#[test]
fn without_the_runtime_no_pod_is_taken_for_gone() {
    let mut reading = idle();
    (0..400).for_each(|pod| leave(&mut reading, &format!("pod-{pod}"), Occupancy::Empty, 5));
    reading.runtime = Err("/run/crio/crio.sock: No such file or directory".into());
    assert_eq!(rules(&reading), ["warning runtime-unreachable"]);
    assert!(diagnose(&reading).symptoms[0].message.contains("/run/crio/crio.sock"));
}

/// What is said of a node on which one point is mounted 1,024 times, with a pod for each shared path.
fn blame(point: &str, pods: &[(&str, &str, usize)]) -> String {
    let mut reading = idle();
    (reading.mounts.total, reading.mounts.repeats) = (1100, 1023);
    reading.mounts.most_repeated = Some(Hotspot { path: point.into(), mounts: 1024, pod: None });
    for &(pod, path, restarts) in pods {
        let shared = SharedPath { container: "main".into(), restarts, path: path.into() };
        run(&mut reading, pod, 1).into_iter().for_each(|pod| pod.shared_paths.push(shared.clone()));
    }
    assert_eq!(rules(&reading)[0], "error mounts-multiplying");
    diagnose(&reading).symptoms.remove(0).message
}

#[test]
fn a_pod_is_named_only_if_its_path_and_its_restarts_explain_the_copies() {
    let named =
        blame("/run/lock", &[("csi", "/var/lib/kubelet", 40), ("agent", "/var/run", 10), ("once", "/", 1)]);
    assert!(named.contains("pod shop/agent") && named.contains("/run/lock is mounted 1024 times"), "{named}");
    for innocent in [("csi", "/var/lib/kubelet", 40), ("once", "/run", 1), ("near", "/run/lo", 10)] {
        assert!(!blame("/run/lock", &[innocent]).contains("shop/"), "{innocent:?}");
    }
}

#[test]
fn a_cause_comes_before_its_effect_and_lesser_things_only_warn() {
    let mut reading = idle();
    let load = SystemdLoad { units: 300, failed_units: 5000, jobs: 5000 };
    reading.systemd = Systemd::Answered { after: Duration::from_secs(3), load };
    reading.mounts.total = 10_000;
    reading.cgroups.dying = 50_000;
    let lesser = ["warning failed-units", "warning job-backlog", "warning dying-cgroups"];
    assert_eq!(rules(&reading), [&["error too-many-mounts", "error systemd-slow"][..], &lesser].concat());
}

#[test]
fn a_silent_systemd_is_sick_and_one_that_we_may_not_ask_is_not() {
    let with = |systemd| rules(&Reading { systemd, ..idle() });
    assert_eq!(with(Systemd::Silent(Duration::from_secs(4))), ["error systemd-silent"]);
    assert_eq!(with(Systemd::Unreachable("Permission denied".into())), ["warning systemd-unreachable"]);
    let load = SystemdLoad { units: 120_000, ..SystemdLoad::default() };
    assert_eq!(with(Systemd::Answered { after: Duration::ZERO, load }), ["error too-many-units"]);
}
