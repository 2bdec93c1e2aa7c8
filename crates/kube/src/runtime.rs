//! Runs async code from a synchronous caller.

use std::io;

use tokio::runtime::Builder;

/// Runs a job on a new runtime, and does not wait for the tasks that it leaves behind.
pub fn block_on<T, E: From<io::Error>>(
    runtime: &mut Builder,
    job: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let runtime = runtime.enable_all().build()?;
    let result = runtime.block_on(job);
    runtime.shutdown_background();
    result
}

/// As `block_on`, with one worker for each core.
pub fn run_to_end<T, E: From<io::Error>>(job: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    block_on(&mut Builder::new_multi_thread(), job)
}
