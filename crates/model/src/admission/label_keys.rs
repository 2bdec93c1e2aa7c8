//! How the API server turns `matchLabelKeys` and `mismatchLabelKeys` into selectors.

use crate::{Labels, PodSpec, SelectorOperator, label_requirements};

pub fn merge(spec: &mut PodSpec, labels: &Labels) {
    for term in spec.affinity.terms_mut().chain(spec.anti_affinity.terms_mut()) {
        let same = label_requirements(labels, &term.match_label_keys, SelectorOperator::In);
        let other = label_requirements(labels, &term.mismatch_label_keys, SelectorOperator::NotIn);
        term.selector = term.selector.and(same.chain(other));
    }
    for spread in &mut spec.spread {
        spread.selector =
            spread.selector.and(label_requirements(labels, &spread.match_label_keys, SelectorOperator::In));
    }
}
