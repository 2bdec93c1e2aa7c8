//! Chooses among the groups that could grow. Each expander keeps the options that it likes best.

use std::cmp::Reverse;

use holdfast_model::autoscaler::ConfigMap;
use holdfast_model::catalog::{InstanceCatalog, Price};
use holdfast_model::{Amount, Key, Node, Resource, Store};
use holdfast_protocol::settings::Expander;
use holdfast_protocol::{Finding, Rule};
use rand::RngExt;
use regex::Regex;

use super::ScaleUpPlanner;
use super::packing::ExpansionOption;

impl ScaleUpPlanner<'_> {
    pub(super) fn choose(
        &mut self,
        store: &Store,
        mut options: Vec<ExpansionOption>,
    ) -> Option<ExpansionOption> {
        if options.is_empty() {
            return None;
        }
        if self.settings.behaviour.autoscaler.detects_launch_trouble {
            let is_short = |index: &usize| self.candidates[*index].is_short;
            keep_best(&mut options, |option| !option.nodes.iter().any(is_short));
        }
        let has_prices = InstanceCatalog::in_force(store).is_some_and(|catalog| catalog.has_prices());
        if !has_prices && self.settings.autoscaler.expanders.contains(&Expander::Price) {
            let message = "no InstanceCatalog gives prices, so the price expander minimises CPU and memory";
            self.findings.push(Finding::warning(Rule::NoPrices, "Cluster", message.to_owned()));
        }
        for expander in &self.settings.autoscaler.expanders {
            match expander {
                Expander::LeastWaste => keep_best(&mut options, |option| -self.waste(option)),
                Expander::MostPods => keep_best(&mut options, |option| option.placed.len()),
                Expander::LeastNodes => keep_best(&mut options, |option| Reverse(option.nodes.len())),
                Expander::Priority => {
                    let priorities = self.priorities(store);
                    let of_group = |index: &usize| {
                        let name = self.candidates[*index].group.name();
                        let matching = priorities.iter().filter(|(_, pattern)| pattern.is_match(name));
                        matching.map(|(priority, _)| *priority).max()
                    };
                    keep_best(&mut options, |option| option.nodes.iter().filter_map(of_group).max());
                }
                Expander::Price => {
                    keep_best(&mut options, |option| self.price(store, option).map(|price| -price))
                }
                Expander::Random => break,
            }
        }
        Some(options.swap_remove(self.random.random_range(0..options.len())))
    }

    /// The shares of the new nodes' CPU and memory that the pods leave unused, added up.
    fn waste(&self, option: &ExpansionOption) -> f64 {
        let unused = |resource: &Resource| {
            let templates = option.nodes.iter().filter_map(|index| self.candidates[*index].template.as_ref());
            let offered: Amount = templates.map(|template| template.node.size().amount(resource)).sum();
            let used: Amount = option.placed.iter().map(|(pod, _)| pod.footprint().amount(resource)).sum();
            (offered - used).max(0) as f64 / offered.max(1) as f64
        };
        unused(&Resource::Cpu) + unused(&Resource::Memory)
    }

    /// What the new nodes cost for each unit of what their pods ask for. `None`, which ranks last, if other groups have a
    /// price and these have none.
    fn price(&self, store: &Store, option: &ExpansionOption) -> Option<f64> {
        let catalog = InstanceCatalog::in_force(store).filter(|catalog| catalog.has_prices());
        let templates = option.nodes.iter().filter_map(|index| self.candidates[*index].template.as_ref());
        let price_of = |node: &Node| {
            catalog.map_or(Some(Price::estimate(node.size())), |catalog| catalog.price_of(&node.meta.labels))
        };
        let price: Price = templates.map(|template| price_of(&template.node)).sum::<Option<_>>()?;
        let asked: Price =
            option.placed.iter().map(|(pod, _)| Price::estimate(&pod.scoring_footprint())).sum();
        Some(price.per_hour() / asked.per_hour().max(f64::MIN_POSITIVE))
    }

    /// Without usable priorities all groups rank alike, because pods need a node more than the right one.
    fn priorities(&mut self, store: &Store) -> Vec<(i64, Regex)> {
        let key = Key::new(&self.settings.autoscaler.namespace, ConfigMap::PRIORITIES);
        let compiled = match store.get::<ConfigMap>(&key).and_then(|map| map.priorities.as_ref()) {
            None => Err("it does not exist, or has no key \"priorities\"".to_owned()),
            Some(Err(why)) => Err(why.to_string()),
            Some(Ok(ranks)) => (ranks.iter())
                .flat_map(|(priority, patterns)| patterns.iter().map(move |pattern| (*priority, pattern)))
                .map(|(priority, pattern)| match Regex::new(pattern) {
                    Ok(regex) => Ok((priority, regex)),
                    Err(_) => Err(format!("{pattern:?}, under {priority}, is not a regular expression")),
                })
                .collect(),
        };
        compiled.unwrap_or_else(|why| {
            let message =
                format!("the priority expander ranks all groups alike, for want of ConfigMap {key}: {why}");
            let (rule, object) = (Rule::PriorityExpander, format!("ConfigMap/{}", key.name));
            self.findings.push(Finding::warning(rule, object, message));
            Vec::new()
        })
    }
}

fn keep_best<S: PartialOrd>(options: &mut Vec<ExpansionOption>, score: impl Fn(&ExpansionOption) -> S) {
    let scores: Vec<S> = options.iter().map(score).collect();
    let mut is_best = scores.iter().map(|score| !scores.iter().any(|other| other > score));
    options.retain(|_| is_best.next() == Some(true));
}
