//! What a reading means.

use std::path::Path;
use std::time::Duration;

use holdfast_model::text::counted;
use holdfast_model::{Key, Name, format_duration};
use holdfast_protocol::Severity;

use super::Limits;
use crate::PodUid;
use crate::{Hotspot, Occupancy, Reading, Runtime, SharedPath, Systemd};

/// systemd refuses every new unit at 131,072 names.
const MAX_UNITS: usize = 100_000;
const NOTABLE_FAILED_UNITS: usize = 100;
const NOTABLE_JOBS: usize = 100;
const NOTABLE_DYING_CGROUPS: usize = 5000;
/// Outside its directory, a sandbox has mounts for its root, its shared memory and its network namespace.
/// CRI-O adds two more namespaces.
const MOUNTS_OF_A_SANDBOX: usize = 5;

const REPAIR: &str = "`holdfast node guard --repair` removes what pods that are gone have left";

/// Causes come before their effects, so the first that is found is the one to name.
const RULES: [fn(&Evidence) -> Option<Symptom>; 9] = [
    multiplying_mounts,
    too_many_mounts,
    leaked_slices,
    too_many_units,
    slow_systemd,
    failed_units,
    job_backlog,
    dying_cgroups,
    unreachable_runtime,
];

/// What is wrong with a node, according to one reading.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnosis {
    pub leaks: Leaks,
    /// The gravest first.
    pub symptoms: Vec<Symptom>,
}

/// The counts of mounts and slices that belong to no living pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Leaks {
    /// Beyond what the pods account for, the host's own included. `None` until the runtime has been seen.
    pub stray_mounts: Option<usize>,
    /// Under the directories of pods that are gone.
    pub mounts: usize,
    pub slices: usize,
    pub slices_with_processes: usize,
}

/// One thing that is wrong, and its remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symptom {
    /// In the form of a condition's reason.
    pub reason: &'static str,
    pub level: Level,
    pub message: String,
    pub remedy: String,
}

/// How close a measurement is to its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    Notable,
    /// At three quarters of its limit: not enough to make a node sick, and too much for it to recover.
    Near,
    Over,
}

impl Level {
    fn of(value: usize, notable: usize, limit: usize) -> Option<Self> {
        let thresholds = [(limit, Self::Over), (limit - limit / 4, Self::Near), (notable, Self::Notable)];
        thresholds.into_iter().find_map(|(least, level)| (value >= least).then_some(level))
    }
}

impl Symptom {
    fn new(reason: &'static str, level: Level, message: String, remedy: impl Into<String>) -> Option<Self> {
        Some(Self { reason, level, message, remedy: remedy.into() })
    }

    pub fn severity(&self) -> Severity {
        if self.level == Level::Over { Severity::Error } else { Severity::Warning }
    }

    /// `TooManyMounts` is `too-many-mounts`.
    pub fn rule(&self) -> String {
        let spelled =
            |letter: char| [letter.is_uppercase().then_some('-'), Some(letter.to_ascii_lowercase())];
        self.reason.chars().flat_map(spelled).flatten().skip(1).collect()
    }
}

/// What each rule judges.
struct Evidence<'a> {
    reading: &'a Reading,
    runtime: Option<&'a Runtime>,
    leaks: Leaks,
    limits: &'a Limits,
}

impl Diagnosis {
    /// From one look, without the API.
    pub fn at_a_glance(reading: &Reading, limits: &Limits) -> Self {
        let runtime = reading.runtime.as_ref().ok();
        Self::of(reading, runtime, limits, |pod| runtime.is_some_and(|pods| !pods.contains_key(pod)))
    }

    /// `runtime` is the runtime's latest answer, which may be older than the reading.
    pub fn of(
        reading: &Reading,
        runtime: Option<&Runtime>,
        limits: &Limits,
        is_gone: impl Fn(&PodUid) -> bool,
    ) -> Self {
        let mounts = &reading.mounts;
        let of_gone_pods = mounts.by_pod.iter().filter(|(pod, _)| is_gone(pod));
        let leaked: usize = of_gone_pods.map(|(_, count)| count).sum();
        let stray = |runtime: &Runtime| {
            let in_directories = mounts.by_pod.values().sum::<usize>() - leaked;
            let elsewhere: usize = runtime.values().map(|pod| MOUNTS_OF_A_SANDBOX + pod.containers).sum();
            mounts.total.saturating_sub(in_directories + elsewhere).max(leaked)
        };
        let slices = || reading.cgroups.slices().filter(|(pod, _)| is_gone(pod));
        let leaks = Leaks {
            stray_mounts: runtime.map(stray),
            mounts: leaked,
            slices: slices().count(),
            slices_with_processes: slices().filter(|(_, slice)| *slice == Occupancy::HoldsProcesses).count(),
        };
        let evidence = Evidence { reading, runtime, leaks, limits };
        let mut symptoms: Vec<Symptom> = RULES.iter().filter_map(|rule| rule(&evidence)).collect();
        symptoms.sort_by_key(|symptom| std::cmp::Reverse(symptom.level));
        Self { leaks, symptoms }
    }

    pub fn level(&self) -> Option<Level> {
        self.symptoms.first().map(|gravest| gravest.level)
    }
}

fn multiplying_mounts(Evidence { reading, runtime, limits, .. }: &Evidence) -> Option<Symptom> {
    let repeats = reading.mounts.repeats;
    let level = Level::of(repeats, limits.notable_repeats(), limits.repeated_mounts)?;
    let hotspot = reading.mounts.most_repeated.as_ref()?;
    let mut message = format!("{repeats} mounts repeat an earlier one (limit {})", limits.repeated_mounts);
    message += &format!(", and {} is mounted {} times", hotspot.path.display(), hotspot.mounts);
    let mut remedy = "find what mounts it again and again, and stop that".to_owned();
    let cause = runtime.and_then(|runtime| multiplier(runtime, hotspot));
    if let Some((pod, SharedPath { container, restarts, path })) = cause {
        let (path, restarts) = (path.display(), counted(*restarts, "time"));
        message += &format!(". The likely cause is pod {pod}: its container {container} mounts {path}");
        message += &format!(" with Bidirectional propagation, and has restarted {restarts}");
        remedy = "stop that pod, and give it HostToContainer propagation or a narrower path".to_owned();
    } else if let Some(owner) = runtime.and_then(|runtime| runtime.get(hotspot.pod.as_ref()?)) {
        message += &format!(", in the directory of pod {}", owner.key);
    }
    let remedy = remedy
        + ". Copies outside the directory of a pod that is gone stay until a reboot or an unmount by hand";
    Symptom::new("MountsMultiplying", level, message, remedy)
}

/// Each restart of such a container copies the mounts below its path. If several could be the cause, as
/// CSI drivers all share the kubelet's directory, it is the one that has restarted most.
fn multiplier<'a>(runtime: &'a Runtime, hotspot: &Hotspot) -> Option<(&'a Key, &'a SharedPath)> {
    let run = Path::new("/run");
    let resolved = |path: &Path| path.strip_prefix("/var/run").map_or(path.into(), |rest| run.join(rest));
    // A restart doubles the copies at most. A few may have been there before.
    let explains = |shared: &SharedPath| {
        shared.restarts > 0
            && shared.restarts + 3 >= hotspot.mounts.max(1).ilog2() as usize
            && hotspot.path.starts_with(resolved(&shared.path))
    };
    let paths = runtime.values().flat_map(|pod| pod.shared_paths.iter().map(|shared| (&pod.key, shared)));
    paths.filter(|(_, shared)| explains(shared)).max_by_key(|(_, shared)| shared.restarts)
}

fn too_many_mounts(Evidence { reading, leaks, limits, .. }: &Evidence) -> Option<Symptom> {
    let (total, limit) = (reading.mounts.total, limits.mounts);
    let (stray, stray_limit) = (leaks.stray_mounts, limits.stray_mounts);
    let by_strays = stray.and_then(|stray| Level::of(stray, stray_limit.div_ceil(4), stray_limit));
    let level = Level::of(total, limit.div_ceil(2), limit).max(by_strays)?;
    let mut message = format!("systemd reads all {total} mounts again whenever one changes (limit {limit})");
    if let Some(stray) = stray {
        message += &format!(", and no pod accounts for {stray} of them (limit {stray_limit})");
    }
    let is_much = |mounts: usize| mounts * 10 >= total;
    let mut remedies = Vec::new();
    if is_much(leaks.mounts) {
        message += &format!(". {} are in the directories of pods that are gone", leaks.mounts);
        remedies.push(REPAIR.to_owned());
    }
    let busiest = reading.mounts.busiest.as_ref().filter(|busiest| is_much(busiest.mounts));
    if let Some(Hotspot { path, mounts, .. }) = busiest {
        message += &format!(". {mounts} are under {}", path.display());
        remedies.push(format!("unmount what is not needed under {}", path.display()));
    }
    if is_much(reading.mounts.repeats) {
        remedies.push("remove the repeats".to_owned());
    }
    if remedies.is_empty() {
        remedies.push("run fewer pods on this node, or give them fewer volumes and subPaths".to_owned());
    }
    Symptom::new("TooManyMounts", level, message, remedies.join("; "))
}

fn leaked_slices(Evidence { leaks, limits, .. }: &Evidence) -> Option<Symptom> {
    let limit = limits.leaked_slices;
    let level = Level::of(leaks.slices, limit.div_ceil(10), limit)?;
    let mut message = format!("{} without a pod (limit {limit})", counted(leaks.slices, "pod slice"));
    let mut remedy = REPAIR.to_owned();
    if leaks.slices_with_processes > 0 {
        message += &format!(", {} of them with processes", leaks.slices_with_processes);
        remedy += ", unless processes remain; `systemd-cgls -u kubepods.slice` shows those";
    }
    Symptom::new("LeakedSlices", level, message, remedy)
}

fn too_many_units(evidence: &Evidence) -> Option<Symptom> {
    let units = evidence.reading.systemd.load()?.units;
    let message =
        format!("systemd has {units} units loaded (limit {MAX_UNITS}), and can start no more at 131072");
    let remedy = "`systemctl list-units --all` shows which kind has piled up";
    Symptom::new("TooManyUnits", Level::of(units, MAX_UNITS / 5, MAX_UNITS)?, message, remedy)
}

fn slow_systemd(Evidence { reading, limits, .. }: &Evidence) -> Option<Symptom> {
    let millis = |duration: Duration| usize::try_from(duration.as_millis()).unwrap_or(usize::MAX);
    let limit = millis(limits.answer_time);
    let (reason, wait, what) = match &reading.systemd {
        Systemd::Answered { after, .. } => ("SystemdSlow", *after, "answered a simple question after"),
        Systemd::Silent(wait) => ("SystemdSilent", *wait, "has not answered a simple question for"),
        Systemd::Unreachable(why) => return unreachable("SystemdUnreachable", "systemd", why),
    };
    let level = Level::of(millis(wait), limit.div_ceil(2), limit)?;
    let (wait, limit) = (format_duration(wait), format_duration(limits.answer_time));
    let message = format!("systemd {what} {wait} (limit {limit}), and the kubelet needs it for each pod");
    let remedy =
        "see whether PID 1 or the D-Bus daemon is busy or stopped, and what `journalctl _PID=1` repeats";
    Symptom::new(reason, level, message, remedy)
}

// No report ties the next three to slow starts on their own, so they never make a node sick.

fn failed_units(evidence: &Evidence) -> Option<Symptom> {
    let failed = at_least(NOTABLE_FAILED_UNITS, evidence.reading.systemd.load()?.failed_units)?;
    let remedy = "`systemctl --failed` lists them, and `systemctl reset-failed` forgets them";
    Symptom::new("FailedUnits", Level::Notable, format!("systemd keeps {failed} failed units"), remedy)
}

fn job_backlog(evidence: &Evidence) -> Option<Symptom> {
    let jobs = at_least(NOTABLE_JOBS, evidence.reading.systemd.load()?.jobs)?;
    let remedy = "`systemctl list-jobs` shows what they wait for";
    Symptom::new("JobBacklog", Level::Notable, format!("systemd has {jobs} jobs queued"), remedy)
}

fn dying_cgroups(evidence: &Evidence) -> Option<Symptom> {
    let dying = at_least(NOTABLE_DYING_CGROUPS, evidence.reading.cgroups.dying)?;
    let message = format!("the kernel keeps {dying} removed cgroups, which take memory and slow its reclaim");
    let remedy =
        "writing 3 to /proc/sys/vm/drop_caches frees most, at the cost of the whole node's page cache";
    Symptom::new("DyingCgroups", Level::Notable, message, remedy)
}

fn at_least(threshold: usize, count: usize) -> Option<usize> {
    (count >= threshold).then_some(count)
}

fn unreachable_runtime(evidence: &Evidence) -> Option<Symptom> {
    unreachable("RuntimeUnreachable", "the container runtime", evidence.reading.runtime.as_ref().err()?)
}

fn unreachable(reason: &'static str, what: &str, why: &Name) -> Option<Symptom> {
    let remedy = "check that it runs, and that the guard runs as root and is given the right socket";
    Symptom::new(reason, Level::Notable, format!("cannot ask {what}: {why}"), remedy)
}
