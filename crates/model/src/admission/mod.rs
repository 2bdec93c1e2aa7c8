//! What the API server does to a new pod. The simulator enforces it, and the loops foresee it.

pub mod label_keys;
pub mod limit_range;
pub mod priority;
pub mod quota;
pub mod runtime_class;

/// Whether a pod is admitted. A refusal has the API server's message.
pub type AdmissionResult = Result<(), String>;
