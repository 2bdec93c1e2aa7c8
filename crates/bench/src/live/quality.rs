//! How well pods were placed. It uses none of holdfast's own code.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::workload::{NODE_MILLICORES, Rule, ZONES, millicores_of, rule_of};

#[derive(Clone, Copy)]
pub(super) struct Quality {
    /// The pods that share a node with an earlier one of their app.
    pub(super) doubled: usize,
    /// Over the apps without a rule, the mean difference between the fullest zone and the emptiest.
    pub(super) zone_skew: f64,
    /// The standard deviation of the percentage of each node's CPU that is requested, and its maximum.
    pub(super) deviation: f64,
    pub(super) fullest: f64,
}

impl Quality {
    /// A broken rule or an overfull node gives no figures at all.
    pub(super) fn of(pods: &[Value], nodes: usize) -> Self {
        let number = |name: &Value| name.as_str().and_then(|name| name.rsplit('-').next()?.parse().ok());
        let (mut homes, mut load) = (BTreeMap::<usize, Vec<usize>>::new(), vec![0.0; nodes]);
        for pod in pods {
            let app = number(&pod["metadata"]["labels"]["app"]).expect("an app");
            let node = number(&pod["spec"]["nodeName"]).expect("a node");
            homes.entry(app).or_default().push(node);
            load[node] += 100.0 * millicores_of(app) as f64 / NODE_MILLICORES as f64;
        }
        let (mut doubled, mut skews) = (0, Vec::new());
        for (app, homes) in homes {
            let sharing = homes.len() - BTreeSet::from_iter(&homes).len();
            let zones = (0..ZONES).map(|zone| homes.iter().filter(|node| *node % ZONES == zone).count());
            let skew = zones.clone().max().unwrap_or(0) - zones.min().unwrap_or(0);
            doubled += sharing;
            match rule_of(app) {
                Rule::Plain => skews.push(skew as f64),
                Rule::AntiAffinity => assert_eq!(sharing, 0, "pods of app {app} share a node"),
                Rule::ZoneSpread => assert!(skew <= 1, "app {app} has a skew of {skew}"),
            }
        }
        let fullest = load.iter().copied().fold(0.0, f64::max);
        assert!(fullest <= 100.0, "a node is {fullest}% full");
        let squares: Vec<f64> = load.iter().map(|own| own * own).collect();
        Self {
            doubled,
            zone_skew: mean(&skews),
            deviation: (mean(&squares) - mean(&load).powi(2)).sqrt(),
            fullest,
        }
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}
