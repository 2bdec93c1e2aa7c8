//! The Priority admission plugin.

use super::AdmissionResult;
use crate::{PodSpec, PriorityClass, Store};

/// Gives the pod the priority and the preemption policy of its class, or of the default class.
pub fn resolve(store: &Store, spec: &mut PodSpec) -> AdmissionResult {
    let missing = |name| format!("no PriorityClass with name {name} was found");
    let class = match &spec.priority_class {
        Some(name) => Some(store.named::<PriorityClass>(name).ok_or_else(|| missing(name))?),
        None => store.all::<PriorityClass>().filter(|class| class.is_default).min_by_key(|class| class.value),
    };
    let (priority, may_preempt) = class.map_or((0, true), |class| (class.value, class.may_preempt));
    if let Some(written) = spec.priority.filter(|written| *written != priority) {
        return Err(format!(
            "spec.priority is {written}, but its PriorityClass gives {priority}; set priorityClassName only"
        ));
    }
    if spec.may_preempt.is_some_and(|written| written != may_preempt) {
        return Err("spec.preemptionPolicy differs from that of its PriorityClass; set it on the class only"
            .to_owned());
    }
    spec.priority_class = class.map(|class| class.meta.name().clone());
    (spec.priority, spec.may_preempt) = (Some(priority), Some(may_preempt));
    Ok(())
}
