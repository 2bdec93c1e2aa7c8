//! What a process has used, by the kernel's count.

use std::fs;

use holdfast_testkit::Process;

#[derive(Clone, Copy)]
pub(crate) struct Cost {
    /// User and system, over all threads.
    pub(crate) cpu_seconds: f64,
    /// Resident, the binary's own pages included.
    pub(crate) peak_mebibytes: f64,
}

impl Cost {
    /// Of a process that still runs.
    pub(crate) fn so_far(process: &Process) -> Self {
        const TICKS_PER_SECOND: f64 = 100.0;
        let stat = fs::read_to_string(format!("/proc/{}/stat", process.id())).expect("the process's stat");
        let (_, after_name) = stat.rsplit_once(") ").expect("a name in brackets");
        let ticks = after_name.split(' ').skip(11).take(2).map(|own| own.parse::<f64>().expect("a time"));
        Self {
            cpu_seconds: ticks.sum::<f64>() / TICKS_PER_SECOND,
            peak_mebibytes: mebibytes(process, "VmHWM:"),
        }
    }
}

/// A line of `/proc/PID/status`.
pub(crate) fn mebibytes(process: &Process, key: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).expect("the process's status");
    let size = status
        .lines()
        .find_map(|line| line.strip_prefix(key)?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    size.expect("a size") / 1024.0
}
