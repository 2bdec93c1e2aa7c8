//! The way to the cloud: surveys come in, and the autoscaler's calls go out.

mod caller;
mod surveyor;

pub(crate) use self::caller::Caller;
pub(crate) use self::surveyor::{Remarks, Surveyor};
