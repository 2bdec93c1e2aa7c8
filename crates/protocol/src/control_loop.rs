//! The names of the control loops.

/// One of holdfast's control loops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Loop {
    Scheduler,
    NodeLifecycle,
    Vertical,
    Autoscaler,
    Consolidation,
}

impl Loop {
    pub const ALL: [Self; 5] =
        [Self::Scheduler, Self::NodeLifecycle, Self::Vertical, Self::Autoscaler, Self::Consolidation];

    pub fn name(self) -> &'static str {
        match self {
            Self::Scheduler => "scheduler",
            Self::NodeLifecycle => "node-lifecycle",
            Self::Vertical => "vpa",
            Self::Autoscaler => "autoscaler",
            Self::Consolidation => "consolidation",
        }
    }
}
