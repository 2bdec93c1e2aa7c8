//! What a process has used, by the kernel's count.

use std::fs;
use std::process::{Command, ExitStatus};

use holdfast_testkit::Process;
use wait4::Wait4;

#[derive(Clone, Copy)]
pub(crate) struct Cost {
    /// User and system, over all threads.
    pub(crate) cpu_seconds: f64,
    /// Resident, the binary's own pages included.
    pub(crate) peak_mebibytes: f64,
}

impl Cost {
    /// Of a command, run to its end.
    pub(crate) fn of_run(command: &mut Command) -> (ExitStatus, Self) {
        // A child inherits its parent's peak. This lowers ours to what we hold now.
        fs::write("/proc/self/clear_refs", "5").expect("a reset of the peak");
        let ended = command.spawn().and_then(Wait4::wait4).expect("the command to run");
        let cost = Self {
            cpu_seconds: (ended.rusage.utime + ended.rusage.stime).as_secs_f64(),
            peak_mebibytes: ended.rusage.maxrss as f64 / f64::from(1 << 20),
        };
        (ended.status, cost)
    }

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
