//! Files and API objects to model types, and requests back to the API's wire format.
//!
//! Internal to holdfast, with no stable interface. It makes no decisions.

mod convert;
mod field;
mod files;
mod inferred;
mod lean;
mod sharing;
mod snapshot;
mod wire;

pub use convert::from_api;
pub use field::Problem;
pub use files::node_group::{GroupSpec, NeverRegister};
pub use files::scenario::{
    Bounds, Degradation, Expectation, Leak, MOST_MOUNTS, Measure, Part, Remains, Scenario, Scope, Startup,
    Step, Target, Usage, Verb,
};
pub use files::trace::{Curve, Series, Trace, read_trace};
pub use files::{Input, InputError, Located, Origin, read, read_change, read_text};
pub use inferred::{Basis, FoundSetting, Program, StockPod, Twin, Twins};
pub use lean::Lean;
pub use sharing::Sharing;
pub use snapshot::{Gap, Snapshot, Stripped};
pub use wire::{
    AUTOSCALER_REPORTER, Call, Method, VPA_REPORTER, collection_path, create_limit_call, event_call,
    event_reason, lease_call, outline, parse_rfc3339, read_lease, request_call, rfc3339,
};
