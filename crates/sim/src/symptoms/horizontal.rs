//! HorizontalPodAutoscalers that add replicas to no purpose.

use holdfast_model::horizontal::HorizontalAutoscaler;
use holdfast_model::text::some_of;
use holdfast_model::{Key, Kind, Map, Name, Resource, Store};
use holdfast_protocol::{Finding, Rule};

use crate::actors::{Futility, Proposal};

/// Finds autoscalers that run away.
#[derive(Default)]
pub(super) struct Runaways {
    by_autoscaler: Map<Key, Runaway>,
}

/// The replicas that one autoscaler has added for one cause.
struct Runaway {
    target: String,
    from: u32,
    to: u32,
    cause: Futility,
    /// It has its maximum, and the cause still holds.
    is_at_maximum: bool,
}

impl Runaways {
    pub(super) fn on_futile(
        &mut self,
        Proposal { autoscaler, target, from, to, is_at_maximum, cause }: Proposal,
    ) {
        let fresh = || Runaway { target, from, to, cause: cause.clone(), is_at_maximum };
        let runaway = self.by_autoscaler.entry(autoscaler).or_insert_with(fresh);
        (runaway.to, runaway.cause) = (runaway.to.max(to), cause);
        runaway.is_at_maximum |= is_at_maximum;
    }

    pub(super) fn findings(&self) -> impl Iterator<Item = Finding> {
        let grown = self.by_autoscaler.iter().filter(|(_, runaway)| runaway.from < runaway.to);
        grown.filter_map(|(autoscaler, Runaway { target, from, to, cause, is_at_maximum })| {
            let why = match cause {
                Futility::OtherPods => {
                    "only for the load of other workloads' pods, which the target's selector takes in"
                        .to_owned()
                }
                Futility::FixedUse(resource) if *is_at_maximum => fixed_use(resource),
                Futility::FixedUse(_) => return None,
            };
            let object = named(&autoscaler.name);
            let message = format!("{object} took {target} from {from} to {to} replicas, {why}");
            Some(Finding::warning(Rule::HpaRunsAway, object, message))
        })
    }
}

fn fixed_use(resource: &Resource) -> String {
    format!(
        "its maxReplicas, and asks for more: each pod uses more {resource} than the target however many there are; \
         raise the request or the target, or scale on another metric"
    )
}

fn named(autoscaler: &Name) -> String {
    format!("{}/{autoscaler}", Kind::HorizontalPodAutoscaler)
}

pub(super) fn shared_selectors(store: &Store) -> impl Iterator<Item = Finding> {
    store.all::<HorizontalAutoscaler>().filter_map(|autoscaler| {
        let (others, target) = (autoscaler.others_measured(store), autoscaler.target.as_ref()?);
        let object = named(autoscaler.meta.name());
        (!others.is_empty()).then(|| {
            let message = format!(
                "{object} also measures the pods of {}, because the selector of {target} takes them in; give \
                 {target} a selector of its own",
                some_of(&others)
            );
            Finding::warning(Rule::HpaSharedSelector, object, message)
        })
    })
}
