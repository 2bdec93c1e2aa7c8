//! The cgroups of pods, under either driver.

use std::fs;
use std::path::{Path, PathBuf};

use holdfast_model::{Amount, Name, Set};
use holdfast_node::Occupancy;
use holdfast_node::PodUid;
use holdfast_node::agent::{CLASSES, CPU_PERIOD_MICROS, Cgroup, Driver, Limits};
use zbus::Variant;

use super::{CgroupUsage, Host, blocking, failure, files};
use crate::error::{Error, cannot, unless_gone};
use crate::host::cgroups;

/// systemd's word for no limit.
const INFINITY: u64 = u64::MAX;
/// The child of the delegated cgroup that holds its unit's one process.
const KEEPER: &str = "keeper";
const DESCRIPTION: &str = "Pods of holdfast's node agent";

fn write(cgroup: &Path, file: &str, value: impl AsRef<[u8]>) -> Result<(), Error> {
    let path = cgroup.join(file);
    fs::write(&path, value).map_err(cannot("write", &path))
}

fn read(cgroup: &Path, file: &str) -> Result<String, Error> {
    let path = cgroup.join(file);
    fs::read_to_string(&path).map_err(cannot("read", &path))
}

fn count(cgroup: &Path, file: &str, key: &str) -> Option<Amount> {
    cgroups::value(&read(cgroup, file).ok()?, key).ok()?.try_into().ok()
}

/// Passes all its controllers on to its children. It can then hold no process itself.
fn share_controllers(cgroup: &Path) -> Result<(), Error> {
    let controllers = read(cgroup, "cgroup.controllers")?;
    let enabled: String = controllers.split_whitespace().map(|name| format!("+{name} ")).collect();
    write(cgroup, "cgroup.subtree_control", enabled)
}

fn make(cgroup: &Path) -> Result<(), Error> {
    fs::create_dir_all(cgroup).map_err(cannot("create", cgroup))
}

fn unit_of(cgroup: &Path) -> String {
    cgroup.file_name().unwrap_or_default().display().to_string()
}

impl Host {
    fn path_of(&self, cgroup: &Cgroup) -> PathBuf {
        self.machine.cgroup_root().join(self.node.driver.path(cgroup))
    }

    pub(super) async fn ensure_cgroup(&self, cgroup: &Cgroup, limits: Limits) -> Result<(), Name> {
        let path = self.path_of(cgroup);
        match self.node.driver {
            Driver::Delegated => drop(self.classes.get_or_try_init(|| self.make_classes()).await?),
            Driver::Systemd => self.start_slice(&unit_of(&path), limits).await?,
        }
        // Also for a slice: systemd keeps a quota only in whole percent, and applies a change when it gets to it.
        blocking(move || {
            let limit = |value: Option<i64>| value.map_or("max".to_owned(), |value| value.to_string());
            make(&path)?;
            write(&path, "cpu.weight", limits.weight().to_string())?;
            write(&path, "cpu.max", format!("{} {CPU_PERIOD_MICROS}", limit(limits.quota)))?;
            write(&path, "memory.max", limit(limits.memory))
        })
        .await
    }

    async fn start_slice(&self, unit: &str, limits: Limits) -> Result<(), Name> {
        const PERCENT: u64 = 10_000;
        let period = CPU_PERIOD_MICROS.unsigned_abs();
        let per_second = limits.quota.map(|quota| quota.unsigned_abs().saturating_mul(1_000_000) / period);
        let quota = per_second.and_then(|quota| quota.checked_next_multiple_of(PERCENT));
        let fixed = [("Description", Variant::from(DESCRIPTION)), ("DefaultDependencies", false.into())];
        let changeable = [
            ("CPUWeight", Variant::from(limits.weight().unsigned_abs())),
            ("CPUQuotaPerSecUSec", quota.unwrap_or(INFINITY).into()),
            ("CPUQuotaPeriodUSec", period.into()),
            ("MemoryMax", limits.memory.map_or(INFINITY, i64::unsigned_abs).into()),
            ("MemoryAccounting", true.into()),
            ("IOAccounting", true.into()),
            ("TasksAccounting", true.into()),
        ];
        self.manager.start(unit, &fixed, &changeable).await.map_err(|why| format!("{unit}: {why}").into())
    }

    /// systemd is asked once after each boot, and no later agent needs it.
    async fn make_classes(&self) -> Result<(), Name> {
        let subtree = self.machine.cgroup_root().join(Driver::SUBTREE);
        let keeper = subtree.join(KEEPER);
        if !keeper.exists() {
            self.delegate().await?;
        }
        let classes = CLASSES.map(|class| self.path_of(&Cgroup::Class(class)));
        blocking(move || {
            make(&keeper)?;
            let processes = read(&subtree, "cgroup.procs")?;
            processes.lines().try_for_each(|pid| write(&keeper, "cgroup.procs", pid))?;
            share_controllers(&subtree)?;
            classes.iter().try_for_each(|class| make(class).and_then(|()| share_controllers(class)))
        })
        .await
    }

    /// Starts a separate unit, so that the pods outlive the agent's. It needs a process, or systemd would remove its cgroup.
    async fn delegate(&self) -> Result<(), Name> {
        let fixed = [
            ("Description", Variant::from(DESCRIPTION)),
            ("DefaultDependencies", false.into()),
            ("Type", "exec".into()),
            ("ExecStart", vec![("/bin/sleep", vec!["sleep", "infinity"], false)].into()),
            ("Slice", "-.slice".into()),
            ("Delegate", true.into()),
            ("KillMode", "process".into()),
            ("OOMPolicy", "continue".into()),
            ("OOMScoreAdjust", (-1000_i32).into()),
        ];
        let weight = self.node.limits().weight().unsigned_abs();
        let changeable = [("CPUWeight", Variant::from(weight)), ("TasksMax", INFINITY.into())];
        let started = self.manager.start(Driver::SUBTREE, &fixed, &changeable).await;
        started.map_err(|why| format!("{}: {why}", Driver::SUBTREE).into())
    }

    pub(super) async fn remove_cgroup(&self, pod: &PodUid) -> Result<(), Name> {
        let all = CLASSES.map(|class| self.path_of(&Cgroup::Pod(class, pod.clone())));
        for path in all.into_iter().filter(|path| path.exists()) {
            if self.node.driver == Driver::Systemd {
                self.manager.stop(&unit_of(&path)).await.map_err(failure)?;
            }
            blocking(move || {
                if cgroups::occupancy(&path)? == Some(Occupancy::HoldsProcesses) {
                    unless_gone(fs::write(path.join("cgroup.kill"), "1")).map_err(cannot("empty", &path))?;
                }
                cgroups::remove_below(&path).and_then(|()| cgroups::remove(&path))
            })
            .await?;
        }
        Ok(())
    }

    pub(super) fn pods_with_cgroups(&self) -> Result<Set<PodUid>, Error> {
        let mut pods = Set::default();
        for class in CLASSES {
            let children = files::names_in(&self.path_of(&Cgroup::Class(class)))?;
            pods.extend(children.iter().filter_map(|child| self.node.driver.pod_of(class, child)));
        }
        Ok(pods)
    }

    /// What a cgroup uses or, with `None`, the whole node.
    pub fn cgroup_usage(&self, cgroup: Option<&Cgroup>) -> Option<CgroupUsage> {
        let path = cgroup.map_or(self.machine.cgroup_root(), |cgroup| self.path_of(cgroup));
        let memory = |key| count(&path, "memory.stat", key);
        // The root has no `memory.current`.
        let used = if cgroup.is_some() { current(&path)? } else { memory("anon")? + memory("file")? };
        let cpu_micros = count(&path, "cpu.stat", "usage_usec")?.try_into().ok()?;
        Some(CgroupUsage { cpu_micros, working_set: (used - memory("inactive_file")?).max(0) })
    }

    pub(super) fn memory_without_caches(&self, cgroup: &Cgroup) -> Option<Amount> {
        let (path, caches) = (self.path_of(cgroup), ["active_file", "inactive_file", "slab_reclaimable"]);
        let caches: Option<Amount> = caches.into_iter().map(|key| count(&path, "memory.stat", key)).sum();
        Some((current(&path)? - caches?).max(0))
    }
}

fn current(cgroup: &Path) -> Option<Amount> {
    read(cgroup, "memory.current").ok()?.trim().parse().ok()
}
