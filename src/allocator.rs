//! How the process takes memory.

/// Reading a large dump is mostly small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Huge pages speed up a large simulation, and would double the memory of a small process that stays.
///
/// The allocator takes two of them before `main`, so the program starts again in this process, which keeps the
/// switch. If it cannot, those 4 MiB are all that is lost.
#[cfg(target_os = "linux")]
pub(crate) fn restart_without_huge_pages() {
    use std::env;
    use std::os::unix::process::CommandExt;
    use std::process::Command;

    use nix::sys::prctl::{get_thp_disable, set_thp_disable};

    if get_thp_disable() == Ok(false)
        && set_thp_disable(true).is_ok()
        && let Ok(program) = env::current_exe()
    {
        let mut arguments = env::args_os();
        drop(Command::new(program).arg0(arguments.next().unwrap_or_default()).args(arguments).exec());
    }
}
