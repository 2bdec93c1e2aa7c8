//! kube-controller-manager's horizontal pod autoscaler.

mod history;
mod metrics;
mod proposal;
mod selectors;

use std::sync::Arc;

use holdfast_model::horizontal::{HorizontalAutoscaler, SelectPolicy};
use holdfast_model::text::counted;
use holdfast_model::{Change, Key, Kind, Map, Meta, Object, Set, Time, Workload};
use holdfast_protocol::{Finding, Rule, Topic};

use self::history::ScaleHistory;
use self::metrics::{Load, ReplicaCalculator};
use self::selectors::Selectors;
use super::context::{Incident, Proposal};
use super::ticker::Ticker;
use super::{Actor, Context, Task};

/// The horizontal pod autoscaler controller.
#[derive(Default)]
pub(crate) struct HpaController {
    states: Map<Key, HpaState>,
    by_target: Map<(Kind, Key), Set<Key>>,
    selectors: Selectors,
    /// By autoscaler and target.
    startup_scale_ups: Map<(Key, Kind, Key), StartupScaleUp>,
}

/// What the controller keeps for one autoscaler.
struct HpaState {
    ticker: Ticker,
    history: ScaleHistory,
    /// What the last sync recommended, and so did each that was not played since.
    standing: Option<u32>,
}

/// Replicas that were added only because new pods use more.
struct StartupScaleUp {
    from: u32,
    to: u32,
}

/// What one sync comes to.
struct Decision {
    replicas: u32,
    /// A later one may differ, though nothing happens in between.
    is_provisional: bool,
}

fn target_of(autoscaler: &HorizontalAutoscaler) -> Option<(Kind, Key)> {
    if !autoscaler.has_bounds() {
        return None;
    }
    let target = autoscaler.target.as_ref()?;
    let (kind, name) = match Kind::named(&target.kind) {
        Some(kind) => (kind, target.name.clone()),
        None => (Kind::Deployment, holdfast_model::custom::deployment_name(&target.kind, &target.name)),
    };
    kind.has_replicas().then(|| (kind, autoscaler.meta.key.sibling(&name)))
}

fn named(autoscaler: &Key) -> String {
    format!("{}/{}", Kind::HorizontalPodAutoscaler, autoscaler.name)
}

impl Actor for HpaController {
    type Key = Key;

    fn on_start(&mut self, cx: &mut Context, object: &Object) {
        if let Object::HorizontalAutoscaler(autoscaler) = object {
            self.register(cx, autoscaler);
        }
    }

    fn on_change(&mut self, cx: &mut Context, change: &Change, _: ()) {
        if let Some(Object::Workload(workload)) = change.latest() {
            self.index_selector(cx, workload.kind(), &workload.meta.key);
            return self.wake_for_target(cx, workload.kind(), &workload.meta.key);
        }
        let (before, after) = change.of::<HorizontalAutoscaler>();
        if let Some(old) = before {
            self.selectors.set(&old.meta.key, None);
            if let Some(target) = target_of(old) {
                self.by_target.entry(target.clone()).or_default().shift_remove(&old.meta.key);
                self.wake_for_target(cx, target.0, &target.1);
            }
            if after.is_none() {
                self.states.swap_remove(&old.meta.key);
            }
        }
        after.into_iter().for_each(|new| self.register(cx, new));
    }

    fn sync(&mut self, cx: &mut Context, key: &Key, _: ()) -> Option<Time> {
        let autoscaler = cx.api.store().get::<HorizontalAutoscaler>(key)?.clone();
        let (kind, target) = target_of(&autoscaler)?;
        let is_known = |workload: &&Arc<Workload>| !cx.premises.stand_ins.contains_key(&workload.meta.uid);
        let Some(workload) = cx.api.store().workload(kind, &target).filter(is_known).cloned() else {
            let what = "it scales nothing while its target is not in the input";
            cx.remarks.assume_of(Topic::MissingObject, named(key), what);
            return None;
        };
        let (now, current) = (cx.now(), workload.wanted() as u32);
        let state = self.states.get_mut(key)?;
        match state.standing.take() {
            Some(standing) => state.history.recommend(now - state.ticker.period, standing),
            // So that a controller which has just started scales nothing down at once.
            None if state.history.is_new() => state.history.recommend(now, current),
            None => {}
        }
        let bounded = current.min(autoscaler.max_replicas).max(autoscaler.min_replicas);
        let Decision { replicas, is_provisional } = match current {
            // Scaling to zero switches the autoscaler off.
            0 => return None,
            _ if bounded != current => Decision { replicas: bounded, is_provisional: true },
            _ => self.decide(cx, &autoscaler, &workload)?,
        };
        let state = self.states.get_mut(key)?;
        let next = is_provisional.then(|| state.ticker.after(now));
        if replicas != current {
            state.history.note_change(now, current, replicas);
            cx.api.put(Workload { replicas: Some(replicas), ..Workload::clone(&workload) });
            cx.incidents.push(Incident::Scaled(workload, named(key), replicas));
        }
        next
    }
}

impl HpaController {
    pub(super) fn register(&mut self, cx: &mut Context, autoscaler: &HorizontalAutoscaler) {
        if !autoscaler.has_bounds() {
            return;
        }
        let (now, key) = (cx.now(), &autoscaler.meta.key);
        let Some(target) = target_of(autoscaler) else {
            let what = "its target is of a kind that is not scaled here";
            return cx.remarks.assume_of(Topic::NotModelled, named(key), what);
        };
        let period = cx.api.settings().actors.hpa_sync_period;
        self.states.entry(key.clone()).or_insert_with(|| HpaState {
            ticker: Ticker::new(now, period, &mut cx.ticker_offsets),
            history: ScaleHistory::default(),
            standing: None,
        });
        self.by_target.entry(target.clone()).or_default().insert(key.clone());
        self.index_selector(cx, target.0, &target.1);
        self.wake_for_target(cx, target.0, &target.1);
    }

    fn index_selector(&mut self, cx: &Context, kind: Kind, target: &Key) {
        let workload = cx.api.store().workload(kind, target).filter(|workload| !workload.template.is_guessed);
        for key in self.by_target.get(&(kind, target.clone())).into_iter().flatten() {
            self.selectors.set(key, workload.map(|workload| &workload.selector));
        }
    }

    fn wake(&self, cx: &mut Context, key: &Key) {
        if let Some(state) = self.states.get(key) {
            cx.tasks.add(state.ticker.after(cx.api.now), Task::Hpa(key.clone()));
        }
    }

    pub(super) fn wake_for_target(&self, cx: &mut Context, kind: Kind, target: &Key) {
        self.by_target.get(&(kind, target.clone())).into_iter().flatten().for_each(|key| self.wake(cx, key));
    }

    /// Wakes the autoscalers of a pod's owners, and any other that measures it.
    pub(super) fn wake_for_pod(&self, cx: &mut Context, pod: &Meta) {
        if !self.states.is_empty() {
            cx.owner_keys(pod).iter().for_each(|(kind, key)| self.wake_for_target(cx, *kind, key));
            self.selectors.selecting(pod).for_each(|key| self.wake(cx, key));
        }
    }

    pub(crate) fn set_metrics(&self, cx: &mut Context, are_served: bool) {
        cx.has_metrics = are_served;
        self.by_target.keys().for_each(|(kind, key)| self.wake_for_target(cx, *kind, key));
    }

    /// `None` if there are no metrics to go by, and time will bring none.
    fn decide(
        &mut self,
        cx: &mut Context,
        hpa: &HorizontalAutoscaler,
        workload: &Workload,
    ) -> Option<Decision> {
        let (key, current) = (&hpa.meta.key, workload.wanted() as u32);
        let target = (workload.kind(), workload.meta.key.clone());
        if !cx.has_metrics || cx.demands.is_empty() {
            return None;
        }
        let mut pods = cx.api.store().pods_selected(workload.meta.namespace(), &workload.selector);
        pods.retain(|pod| pod.is_active());
        pods.iter().find(|pod| cx.meter(pod).is_some())?;
        let rival = pods
            .iter()
            .find_map(|pod| self.selectors.selecting(&pod.meta).find(|other| *other != key))
            .cloned();
        let calculator = ReplicaCalculator { cx, autoscaler: hpa, pods, current };
        let shares_target = self.by_target.get(&target).is_some_and(|all| all.len() > 1);
        let proposed = if shares_target || rival.is_some() { None } else { calculator.proposal(Load::All) };
        let is_for_startup = proposed > Some(current)
            && calculator.proposal(Load::WithoutStartup).is_some_and(|replicas| replicas <= current);
        let futility = if proposed > Some(current) { calculator.futility() } else { None };
        let has_young_pods = calculator.has_young_pods();
        let obstacle = match (rival, calculator.lacking_request()) {
            _ if shares_target => Some("another autoscaler has the same target".to_owned()),
            (Some(rival), _) => {
                Some(format!("{} selects some of the same pods (AmbiguousSelector)", named(&rival)))
            }
            (None, Some(resource)) => Some(format!("a container that it measures has no {resource} request")),
            (None, None) => None,
        };
        if let Some(obstacle) = obstacle {
            let (kind, name) = (workload.kind(), workload.meta.name());
            let message = format!("{} cannot follow the load of {kind}/{name}: {obstacle}", named(key));
            cx.remarks.warn(Rule::HpaCannotScale, named(key), message);
        }
        let Some(proposed) = proposed else {
            return Some(Decision { replicas: current, is_provisional: has_young_pods });
        };

        let (now, window) = (cx.now(), cx.api.settings().actors.hpa_downscale_stabilisation);
        let state = self.states.get_mut(key)?;
        state.standing = Some(proposed);
        let replicas = state.history.follow(now, hpa, window, current, proposed);
        if let Some(cause) = futility {
            cx.incidents.push(Incident::FutileProposal(Proposal {
                autoscaler: key.clone(),
                target: format!("{}/{}", target.0, target.1.name),
                from: current,
                to: replicas,
                is_at_maximum: current == hpa.max_replicas,
                cause,
            }));
        }
        if is_for_startup && replicas > current {
            let scale_up = self.startup_scale_ups.entry((key.clone(), target.0, target.1));
            let scale_up = scale_up.or_insert(StartupScaleUp { from: current, to: replicas });
            scale_up.to = scale_up.to.max(replicas);
        }
        let goal = proposed.min(hpa.max_replicas).max(hpa.min_replicas);
        let rules = hpa.behavior.as_ref().map(|rules| if goal > current { &rules.up } else { &rules.down });
        let is_on_its_way =
            goal != current && rules.is_none_or(|rules| rules.select != SelectPolicy::Disabled);
        Some(Decision { replicas, is_provisional: is_on_its_way || has_young_pods })
    }

    /// Warns if a step takes replicas below an autoscaler's minimum. `how` is the subject of a sentence.
    pub(crate) fn warn_below_minimum(&self, cx: &mut Context, old: &Workload, replicas: usize, how: &str) {
        let (kind, target) = (old.kind(), &old.meta.key);
        for key in self.by_target.get(&(kind, target.clone())).into_iter().flatten() {
            let least = cx.api.store().get::<HorizontalAutoscaler>(key).map_or(0, |hpa| hpa.min_replicas);
            if (1..old.wanted().min(least as usize)).contains(&replicas) {
                let object = format!("{kind}/{}", target.name);
                let message = format!(
                    "{how} took {object} from {} to {replicas}, below the minimum of {least} that {} then has to restore",
                    counted(old.wanted(), "replica"),
                    named(key)
                );
                cx.remarks.warn(Rule::BelowHpaMinimum, object, message);
            }
        }
    }

    pub(crate) fn startup_findings(&self, cx: &Context) -> impl Iterator<Item = Finding> {
        self.startup_scale_ups.iter().map(|((autoscaler, kind, target), StartupScaleUp { from, to })| {
            let last = cx.api.store().workload(*kind, target).map(|workload| workload.wanted());
            let fall =
                last.filter(|last| *last < *to as usize).map(|last| format!(", and then back to {last}"));
            let (autoscaler, name, fall) = (named(autoscaler), &target.name, fall.unwrap_or_default());
let message = format!(
"{autoscaler} took {kind}/{name} from {from} to {to} replicas{fall}, though its load called for no more: \
                 new pods are Ready while they still use more to start, so each brings on others"
);
Finding::warning(Rule::HpaFollowsStartup, autoscaler, message)
        })
    }
}
