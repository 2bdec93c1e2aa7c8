//! What each pod needs: nothing, a resize in place, or, with good cause, a disruption.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::admission::limit_range;
use holdfast_model::{
    Amount, Container, Map, Name, Pod, PodSpec, Resource, Resources, Role, Time, Uid, VerticalAutoscaler,
};
use holdfast_placement::Engine;

use super::{
    Act, DEFERRED_FOR, RequestChange, Update, changes, is_stuck, meets_requirements, was_oom_killed,
};
use crate::vertical::hold::Hold;
use crate::vertical::recommender::Confidence;
use crate::vertical::sizing::{Bounds, Freedom, Quotas, as_created, difference, running_size, size};

const WORTH_A_RESIZE_PERCENT: Amount = 2;
const WORTH_A_DISRUPTION_PERCENT: Amount = 5;
const RETRY_REFUSED_AFTER: Duration = Duration::from_secs(30 * 60);

/// What has kept pods from being resized in place. A restart only makes them wait longer.
#[derive(Default)]
pub(crate) struct Setbacks {
    pub(crate) refused: Map<Uid, (Time, Name)>,
    /// Since when its node has lacked room, and the last round in which it did.
    cramped: Map<Uid, (Time, Time)>,
}

impl Setbacks {
    pub(crate) fn end_round(&mut self, now: Time) {
        self.refused.retain(|_, (at, _)| now < *at + RETRY_REFUSED_AFTER);
        self.cramped.retain(|_, (_, last)| *last == now);
    }
}

pub(crate) struct Needs<'a> {
    pub(crate) engine: &'a Engine,
    /// With this round's status.
    pub(crate) autoscaler: &'a VerticalAutoscaler,
    pub(crate) confidence: &'a Confidence,
    pub(crate) quotas: &'a Quotas<'a>,
    pub(crate) now: Time,
    pub(crate) setbacks: &'a mut Setbacks,
    /// By node, what this round's resizes have taken.
    pub(crate) taken: &'a mut Map<Name, Resources>,
    pub(crate) holds: &'a mut Vec<Hold>,
    /// By owner, what a replacement would get.
    pub(crate) replacements: Map<Uid, (PodSpec, Vec<Hold>)>,
}

/// How far a resize in place gets a pod.
enum InPlace {
    Now(Update),
    /// There is nothing to do, or it is too soon to give up.
    Rests,
    Cannot(String),
}

impl Needs<'_> {
    /// Only for what it adds to the holds, where no pod is changed after its creation.
    pub(crate) fn foresee(&mut self, pod: &Pod) {
        self.holds.extend(self.replacement(pod).1);
    }

    fn replacement(&self, pod: &Pod) -> (PodSpec, Vec<Hold>) {
        let (store, autoscaler) = (self.engine.store(), self.autoscaler);
        let template = store.owner_of(&pod.meta).map(|owner| &owner.template.spec.containers);
        // Another webhook adds any other container, perhaps after ours has had its turn.
        let freedom = |container: &Container, _: &Resource| match template {
            Some(written) if written.iter().all(|own| own.name != container.name) => Freedom::Neither,
            _ => Freedom::Both,
        };
        let bounds = Bounds::for_new_pod(store, autoscaler, self.quotas, Some(pod));
        size(store, autoscaler, &as_created(store, autoscaler, pod), &bounds, freedom)
    }

    pub(crate) fn of(&mut self, pod: &Arc<Pod>) -> Option<Update> {
        let (node, mode) = (pod.node.as_ref()?, self.autoscaler.mode);
        let is_reachable =
            || self.engine.store().named::<holdfast_model::Node>(node).is_some_and(|node| node.is_ready());
        if !self.is_off_target(pod) || !is_reachable() {
            return None;
        }
        let outcome = match mode.resizes_in_place() {
            true => self.in_place(pod, node),
            false => InPlace::Cannot("its updateMode allows no resize in place".to_owned()),
        };
        let update = match outcome {
            InPlace::Now(update) => update,
            InPlace::Cannot(why) if mode.evicts() => self.by_eviction(pod, why)?,
            InPlace::Cannot(_) | InPlace::Rests => return None,
        };
        if !meets_requirements(self.autoscaler, &update.changes) {
            self.holds.push(Hold::Requirements);
            return None;
        }
        Some(update)
    }

    fn is_off_target(&self, pod: &Pod) -> bool {
        pod.status.resize.is_some()
            || self.autoscaler.status.recommendations.iter().any(|own| {
                running_size(pod, &own.container).is_some_and(|size| {
                    own.target.iter().any(|(resource, target)| size.requests.amount(resource) != target)
                })
            })
    }

    fn in_place(&mut self, pod: &Arc<Pod>, node: &Name) -> InPlace {
        let mut obstacle = match (pod.status.resize, self.setbacks.refused.get(pod.uid())) {
            (Some(resize), _) if !is_stuck(resize, self.now) => return InPlace::Rests,
            (_, Some((_, why))) => {
                return self.cannot(format!("the API server refused a resize in place: {why}"));
            }
            _ if pod.status.applied.is_empty() && pod.is_ready() => {
                return self.cannot("a pod's kubelet does not resize in place".to_owned());
            }
            _ if pod.status.applied.is_empty() => return InPlace::Rests,
            (Some(resize), _) => {
                Some(format!("the kubelet has left a resize in place at {:?}", resize.stage))
            }
            (None, None) => None,
        };
        self.holds.extend(obstacle.clone().map(Hold::InPlace));

        let (to, holds) = self.sized_in_place(pod, node, false);
        let is_news = |change: &RequestChange| {
            change.exceeds_percent(WORTH_A_RESIZE_PERCENT) || self.breaks_policy(change)
        };
        let as_specified = Pod { spec: pod.spec.clone(), ..Pod::default() };
        if changes(&as_specified, &to).iter().any(is_news)
            && let Some(sizing) = difference(self.autoscaler, &pod.spec, &to)
        {
            self.take_room(pod, node, &to);
            self.holds.extend(holds);
            return InPlace::Now(Update::new(
                self.autoscaler,
                pod,
                Act::Resize(sizing),
                changes(&as_specified, &to),
            ));
        }
        if let Some(hold) = holds.iter().find(|hold| matches!(hold, Hold::Qos | Hold::NodeRoom(_))) {
            let (since, last) =
                self.setbacks.cramped.entry(pod.uid().clone()).or_insert((self.now, self.now));
            *last = self.now;
            obstacle = obstacle
                .or((*hold == Hold::Qos || self.now >= *since + DEFERRED_FOR).then(|| hold.to_string()));
        }
        self.holds.extend(holds);

        if pod.spec.containers.iter().any(|container| !container.restarts_on.is_empty()) {
            let (to, holds) = self.sized_in_place(pod, node, true);
            if let Some(changes) = self.worth_a_disruption(pod, &to, &holds).filter(|_| obstacle.is_none())
                && let Some(sizing) = difference(self.autoscaler, &pod.spec, &to)
            {
                self.take_room(pod, node, &to);
                return InPlace::Now(Update::new(self.autoscaler, pod, Act::Restart(sizing), changes));
            }
            obstacle = obstacle.or(holds
                .iter()
                .find(|hold| matches!(hold, Hold::Qos | Hold::NodeRoom(_)))
                .map(Hold::to_string));
            self.holds.extend(holds);
        }
        obstacle.map_or(InPlace::Rests, InPlace::Cannot)
    }

    fn cannot(&mut self, why: String) -> InPlace {
        self.holds.push(Hold::InPlace(why.clone()));
        InPlace::Cannot(why)
    }

    fn sized_in_place(&self, pod: &Pod, node: &Name, may_restart: bool) -> (PodSpec, Vec<Hold>) {
        let (store, mut from) = (self.engine.store(), PodSpec::clone(&pod.spec));
        if pod.status.resize.is_some() {
            for container in from.containers.iter_mut().filter(|own| own.role == Role::Main) {
                container.resources =
                    running_size(pod, &container.name).unwrap_or(&container.resources).clone();
            }
        }
        let mut free =
            self.engine.node_id(node).map(|id| self.engine.site(id).free().clone()).unwrap_or_default();
        self.taken.get(node).into_iter().for_each(|taken| free.subtract(taken));
        let bounds = Bounds::for_new_pod(store, self.autoscaler, self.quotas, Some(pod)).in_place(free);
        let freedom =
            |container: &Container, resource: &Resource| match container.restarts_on.contains(resource) {
                true if !may_restart => Freedom::Neither,
                _ if self.confidence.cannot_shrink || self.confidence.staleness.is_some() => Freedom::Up,
                _ => Freedom::Both,
            };
        size(store, self.autoscaler, &from, &bounds, freedom)
    }

    fn take_room(&mut self, pod: &Pod, node: &Name, to: &PodSpec) {
        let (mut growth, held) = (to.requests(), pod.footprint());
        growth.raise_to(&held);
        growth.subtract(&held);
        self.taken.entry(node.clone()).or_default().add(&growth);
    }

    fn by_eviction(&mut self, pod: &Arc<Pod>, obstacle: String) -> Option<Update> {
        let (store, owner) = (self.engine.store(), &pod.meta.owner.as_ref()?.uid);
        // Pods of one owner can differ: in their node for a DaemonSet, and in what webhooks added.
        let is_alike = |(known, _): &(PodSpec, Vec<Hold>)| {
            known.node_rules == pod.spec.node_rules && known.containers.len() == pod.spec.containers.len()
        };
        if !self.replacements.get(owner).is_some_and(is_alike) {
            let sized = self.replacement(pod);
            self.holds.extend(sized.1.iter().cloned());
            self.replacements.insert(owner.clone(), sized);
        }
        let (to, holds) = &self.replacements[owner];
        let (changes, doubt) = self.judge(pod, to, holds);
        self.holds.extend(doubt);
        let changes = changes?;
        let admitted = limit_range::check(store, pod.meta.namespace(), to).map_err(Hold::LimitRange);
        if let Err(hold) = admitted.and_then(|()| self.quotas.check(None, to, Some(pod))) {
            self.holds.push(hold);
            return None;
        }
        let replacement = PodSpec { containers: to.containers.clone(), ..PodSpec::clone(&pod.spec) };
        Some(Update::new(self.autoscaler, pod, Act::Evict(replacement.into(), obstacle), changes))
    }

    fn worth_a_disruption(&mut self, pod: &Pod, to: &PodSpec, holds: &[Hold]) -> Option<Vec<RequestChange>> {
        let (changes, doubt) = self.judge(pod, to, holds);
        self.holds.extend(doubt);
        changes
    }

    /// The changes, if one is worth a disruption; or else the doubt that keeps one from being so.
    fn judge(&self, pod: &Pod, to: &PodSpec, holds: &[Hold]) -> (Option<Vec<RequestChange>>, Option<Hold>) {
        let (mut changes, mut doubt) = (changes(pod, to), None);
        let cause = changes.iter().position(|change| {
            let is_called_for = self.is_out_of_bounds(change)
                && change.exceeds_percent(WORTH_A_DISRUPTION_PERCENT)
                // The container would meet the same limit again.
                && !holds.contains(&Hold::ContainerLimit(change.container.clone(), change.resource.clone()));
            let own_doubt = is_called_for.then(|| self.doubt_about(pod, change)).flatten();
            doubt = own_doubt.clone().or(doubt.take());
            is_called_for && own_doubt.is_none()
        });
        match cause {
            Some(cause) => {
                changes.swap(0, cause);
                (Some(changes), None)
            }
            None => (None, doubt),
        }
    }

    fn is_out_of_bounds(&self, change: &RequestChange) -> bool {
        self.autoscaler.status.recommendation(&change.container).is_some_and(|own| match change.grows() {
            true => own.lower.get(&change.resource).is_some_and(|lower| change.from < lower),
            false => own.upper.get(&change.resource).is_some_and(|upper| change.from > upper),
        })
    }

    /// Whether the request is outside what `minAllowed` and `maxAllowed` say.
    fn breaks_policy(&self, change: &RequestChange) -> bool {
        let allowed = |amount| {
            crate::vertical::sizing::allowed_by(
                self.autoscaler.policy_for(&change.container),
                &change.resource,
                amount,
            ) == amount
        };
        !allowed(change.from) && allowed(change.to)
    }

    fn doubt_about(&self, pod: &Pod, change: &RequestChange) -> Option<Hold> {
        let Confidence { cannot_shrink, is_new, staleness, .. } = self.confidence;
        if change.grows() && change.resource == Resource::Memory && was_oom_killed(pod) {
            return None;
        }
        let is_hasty = *is_new || (*cannot_shrink && !change.grows() && !self.breaks_policy(change));
        staleness.clone().or(is_hasty.then_some(Hold::Thin))
    }
}
