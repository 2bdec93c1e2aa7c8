//! The RuntimeClass admission plugin.

use crate::{PodSpec, RuntimeClass, Store, Toleration};

/// A class that is not in the store is taken to add nothing.
pub fn apply(store: &Store, spec: &mut PodSpec) {
    let Some(class) = spec.runtime_class.as_ref().and_then(|name| store.named::<RuntimeClass>(name)) else {
        return;
    };
    spec.overhead = class.overhead.clone();
    spec.node_rules.selector = spec.node_rules.selector.merged(&class.node_selector);
    let all = [std::mem::take(&mut spec.tolerations), class.tolerations.clone()].concat();
    for (index, toleration) in all.iter().enumerate() {
        let later = all[index + 1..].iter().filter(|later| *later != toleration);
        if !spec.tolerations.iter().chain(later).any(|other| covers(other, toleration)) {
            spec.tolerations.push(toleration.clone());
        }
    }
}

/// Whether `wide` tolerates all that `narrow` does, for at least as long.
fn covers(wide: &Toleration, narrow: &Toleration) -> bool {
    (wide.key.is_empty() || wide.key == narrow.key)
        && (wide.effect.is_none() || wide.effect == narrow.effect)
        && (wide.value.is_none() || wide.value == narrow.value)
        && (wide.seconds.is_none() || (narrow.seconds.is_some() && narrow.seconds <= wide.seconds))
}
