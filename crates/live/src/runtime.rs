//! Runs a command's async job to its end.

use holdfast_kube::runtime::run_on;
use tokio::runtime::Builder;

use crate::error::Error;

pub(crate) fn block_on<T>(job: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    run_on(&mut Builder::new_multi_thread(), job)?
}
