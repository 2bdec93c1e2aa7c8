//! The descheduler: a pass over the nodes at an interval, which evicts through the Eviction API.

mod anti_affinity;
mod duplicates;
mod evictor;
mod node_affinity;
mod restarts;
mod spread;
mod taints;
mod utilisation;

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::autoscaler::ConfigMap;
use holdfast_model::descheduler::{Balancer, DeschedulePlugin, DeschedulerPolicy};
use holdfast_model::{Change, DisruptionLimit, Key, Map, Object, Pod, Time};
use holdfast_protocol::{Attribution, EvictionAnswer, Topic};

use self::evictor::{EvictionCounts, Pass};
use super::ticker::Ticker;
use super::{Actor, Context, Task};

pub(crate) const DESCHEDULER: &str = "descheduler";

/// The descheduler, which runs while a ConfigMap has a policy for it.
#[derive(Default)]
pub(crate) struct Descheduler {
    config: Option<Config>,
    at_webhook: AtWebhook,
}

/// The policy in force, and when it is applied.
struct Config {
    /// The ConfigMap that it has its policy from.
    source: Key,
    policy: Arc<DeschedulerPolicy>,
    ticker: Ticker,
}

/// An eviction, which may have to wait for the webhook.
pub(super) struct Request {
    pod: Arc<Pod>,
    grace: Option<Duration>,
    attribution: Attribution,
}

/// By the number of the call.
pub(super) type AtWebhook = Map<u64, Request>;

impl Actor for Descheduler {
    type Key = ();

    fn on_start(&mut self, cx: &mut Context, object: &Object) {
        if let Object::ConfigMap(map) = object {
            self.on_config_map(cx, map);
        }
    }

    fn on_change(&mut self, cx: &mut Context, change: &Change, _: ()) {
        match change.latest() {
            Some(Object::ConfigMap(map)) if change.after.is_some() && map.descheduler.is_some() => {
                self.on_config_map(cx, map)
            }
            Some(Object::ConfigMap(map)) => drop(self.config.take_if(|config| config.source == map.meta.key)),
            Some(Object::Pod(_) | Object::Node(_) | Object::Namespace(_)) => self.wake(cx),
            Some(Object::Budget(_) | Object::DisruptionLimit(_)) => self.wake(cx),
            _ => {}
        }
    }

    fn sync(&mut self, cx: &mut Context, _: &(), _: ()) -> Option<Time> {
        let (policy, ticker) = self.config.as_ref().map(|config| (config.policy.clone(), config.ticker))?;
        let mut evicted = EvictionCounts::default();
        for profile in &policy.profiles {
            for (plugin, filter) in &profile.deschedule_plugins {
                let (evictor, strategy) = (&profile.evictor, plugin.name());
                let mut pass = Pass::new(cx, &mut self.at_webhook, &policy, evictor, strategy, &mut evicted)?;
                match plugin {
                    DeschedulePlugin::Restarts(args) => restarts::deschedule(&mut pass, filter, args),
                    DeschedulePlugin::Taints(args) => taints::deschedule(&mut pass, filter, args),
                    DeschedulePlugin::NodeAffinity(types) => {
                        node_affinity::deschedule(&mut pass, filter, types)
                    }
                    DeschedulePlugin::AntiAffinity => anti_affinity::deschedule(&mut pass, filter),
                }
            }
        }
        // No profile balances before all have descheduled.
        for profile in &policy.profiles {
            for balancer in &profile.balancers {
                let (evictor, strategy) = (&profile.evictor, balancer.name());
                let mut pass = Pass::new(cx, &mut self.at_webhook, &policy, evictor, strategy, &mut evicted)?;
                match balancer {
                    Balancer::Duplicates(args) => duplicates::balance(&mut pass, args),
                    Balancer::LowUtilisation(args) => utilisation::balance(&mut pass, args),
                    Balancer::Spread(args) => spread::balance(&mut pass, args),
                }
            }
        }
        // With nothing changed, a pass can differ only once a pod has come of age.
        let ages = policy.profiles.iter().map(|profile| profile.evictor.min_age).filter(|age| !age.is_zero());
        let starts = || cx.api.store().all::<Pod>().filter_map(|pod| pod.status.started);
        let comings_of_age = ages.flat_map(|age| starts().map(move |start| start + age));
        comings_of_age.filter(|at| cx.now() < *at).min().map(|at| ticker.after(at))
    }
}

impl Descheduler {
    pub(super) fn awaits(&self, call: u64) -> bool {
        self.at_webhook.contains_key(&call)
    }

    pub(super) fn on_config_map(&mut self, cx: &mut Context, map: &ConfigMap) {
        let Some(policy) = map.descheduler.clone() else { return };
        let source = map.meta.key.clone();
        let interval = cx.api.settings().actors.descheduling_interval;
        let ticker = match self.config.take() {
            Some(old) if old.source == source => old.ticker,
            Some(Config { source: old, ticker, .. }) => {
                let message =
                    format!("One descheduler runs, so the policy in {source} replaces that in {old}");
                cx.remarks.assume(Topic::Input, message);
                ticker
            }
            None => Ticker::new(cx.api.now, interval, &mut cx.ticker_offsets),
        };
        self.config = Some(Config { source, policy, ticker });
        self.wake(cx);
    }

    fn wake(&self, cx: &mut Context) {
        if let Some(descheduler) = &self.config {
            cx.tasks.add(descheduler.ticker.after(cx.api.now), Task::Descheduler(()));
        }
    }

    /// Returns the pod, if it was evicted.
    pub(super) fn on_answer(
        &mut self,
        cx: &mut Context,
        id: u64,
        answer: EvictionAnswer,
    ) -> Option<Arc<Pod>> {
        let request = self.at_webhook.shift_remove(&id)?;
        if !matches!(answer, EvictionAnswer::Refused(_)) {
            return send_eviction(cx, request);
        }
        // Time alone ends no pause.
        if DisruptionLimit::pausing(cx.api.store()).is_none() {
            self.wake(cx);
        }
        None
    }

    pub(super) fn drop_webhook_calls(&mut self, cx: &mut Context, fail_open: bool) {
        for request in std::mem::take(&mut self.at_webhook).into_values() {
            if fail_open {
                send_eviction(cx, request);
            }
        }
        self.wake(cx);
    }
}

fn send_eviction(cx: &mut Context, Request { pod, grace, attribution }: Request) -> Option<Arc<Pod>> {
    cx.api.store().pod(&pod.meta.key, pod.uid())?;
    cx.api.evict_within(&pod.meta.key, grace, attribution).ok().map(|()| pod)
}
