//! The instance types that can be launched, and what each costs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::iter::Sum;
use std::sync::Arc;
use std::time::Duration;

use crate::karpenter::{CAPACITY_TYPE, NODE_POOL, ON_DEMAND, SPOT};
use crate::well_known::{ARCH, INSTANCE_TYPE, OS, REGION, ZONE};
use crate::{Key, Labels, Map, Meta, Name, Node, Resource, Resources, Store};

/// The prefixes of the labels that tell of a node's instance type.
const TYPE_LABELS: [&str; 7] = [
    "karpenter.k8s.aws/instance-",
    "eks.amazonaws.com/instance-",
    "karpenter.azure.com/sku-",
    "karpenter.kwok.sh/instance-",
    OS,
    ARCH,
    REGION,
];

/// A price for one hour, in any one currency.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Price {
    millionths: u64,
}

impl Price {
    pub const MAX: f64 = 1e6;

    pub fn new(per_hour: f64) -> Self {
        Self { millionths: (per_hour * 1e6).round() as u64 }
    }

    pub fn per_hour(self) -> f64 {
        self.millionths as f64 / 1e6
    }

    /// What stands for a price where none is known. The ratios are about those of the large clouds.
    pub fn estimate(size: &Resources) -> Self {
        let (cores, gibibytes) = (
            size.amount(&Resource::Cpu) as f64 / 1e3,
            size.amount(&Resource::Memory) as f64 / f64::from(1 << 30),
        );
        let gpus = size.iter().filter(|(resource, _)| resource.name().ends_with("/gpu"));
        Self::new(0.035 * cores + 0.004 * gibibytes + 0.7 * gpus.map(|(_, count)| count as f64).sum::<f64>())
    }
}

impl Sum for Price {
    fn sum<I: Iterator<Item = Self>>(prices: I) -> Self {
        Self { millionths: prices.fold(0, |sum, price| sum.saturating_add(price.millionths)) }
    }
}

impl fmt::Display for Price {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", self.per_hour())
    }
}

/// An InstanceCatalog.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InstanceCatalog {
    pub meta: Meta,
    pub boot_time: Duration,
    /// By name. All have a price, or none has.
    pub types: Map<Name, InstanceType>,
}

/// An entry of a catalog's `spec.types`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InstanceType {
    pub name: Name,
    pub allocatable: Resources,
    pub capacity: Resources,
    pub zones: Vec<Name>,
    pub labels: Labels,
    pub price: Option<Price>,
    pub spot_price: Option<Price>,
    /// How many such machines the simulated cloud has in all, if they can run out.
    pub available: Option<usize>,
}

impl InstanceType {
    /// The labels of its machines, for each zone and capacity type. Spot is first, as Karpenter prefers it.
    pub fn machines(&self) -> impl Iterator<Item = Labels> {
        let defaults = Labels::from_iter([(OS, "linux"), (ARCH, "amd64")]);
        let labels = defaults.merged(&self.labels).with(INSTANCE_TYPE, &self.name);
        let zones = self.zones.iter().map(Some).chain(self.zones.is_empty().then_some(None));
        let zoned =
            zones.map(move |zone| zone.map_or_else(|| labels.clone(), |zone| labels.with(ZONE, zone)));
        let is_offered = |kind: &&str| self.labels.get(CAPACITY_TYPE).is_none_or(|only| only == kind);
        zoned.flat_map(move |own| {
            [SPOT, ON_DEMAND].into_iter().filter(is_offered).map(move |kind| own.with(CAPACITY_TYPE, kind))
        })
    }

    /// The price of its machine with these labels.
    pub fn price_of(&self, labels: &Labels) -> Option<Price> {
        self.spot_price.filter(|_| is_spot(labels)).or(self.price)
    }
}

pub fn is_spot(labels: &Labels) -> bool {
    labels.get(CAPACITY_TYPE).is_some_and(|kind| kind == SPOT)
}

impl InstanceCatalog {
    pub const NAME: &str = "default";
    pub const DEFAULT_BOOT_TIME: Duration = Duration::from_secs(60);

    /// The one named `default`, or else the first by name.
    pub fn in_force(store: &Store) -> Option<&Arc<Self>> {
        store.named(Self::NAME).or_else(|| store.all::<Self>().min_by_key(|catalog| catalog.meta.name()))
    }

    /// The types of the NodePools' nodes, each in all the zones that any of those is in.
    pub fn of_nodes(store: &Store) -> Self {
        let nodes = || store.all::<Node>().filter(|node| node.meta.labels.get(NODE_POOL).is_some());
        let zones: BTreeSet<Name> = nodes().filter_map(|node| node.zone().cloned()).collect();
        let mut types = BTreeMap::new();
        for node in nodes().filter(|node| !node.allocatable.is_empty()) {
            let name = node.meta.labels.get(INSTANCE_TYPE).cloned().unwrap_or_else(|| {
                let [cpu, memory] =
                    [Resource::Cpu, Resource::Memory].map(|own| own.format(node.size().amount(&own)));
                format!("{cpu}-{memory}").into()
            });
            let is_of_type =
                |(key, _): &&(Name, Name)| TYPE_LABELS.iter().any(|prefix| key.starts_with(prefix));
            types.entry(name.clone()).or_insert_with(|| InstanceType {
                name,
                allocatable: node.allocatable.clone(),
                capacity: node.size().clone(),
                zones: zones.iter().cloned().collect(),
                labels: node.meta.labels.iter().filter(is_of_type).cloned().collect(),
                ..InstanceType::default()
            });
        }
        let meta = Meta::named(Key::global(Self::NAME));
        Self { meta, boot_time: Self::DEFAULT_BOOT_TIME, types: types.into_iter().collect() }
    }

    pub fn has_prices(&self) -> bool {
        self.types.values().any(|instance_type| instance_type.price.is_some())
    }

    /// Whether it tells which machines have this label.
    pub fn has_label(&self, key: &str) -> bool {
        [INSTANCE_TYPE, ZONE, CAPACITY_TYPE, OS, ARCH].contains(&key)
            || self.types.values().any(|instance_type| instance_type.labels.get(key).is_some())
    }

    /// Whether it is a Spot machine that counts at the price of one on demand.
    pub fn lacks_spot_price(&self, labels: &Labels) -> bool {
        let known = labels.get(INSTANCE_TYPE).and_then(|name| self.types.get(name));
        is_spot(labels) && known.is_none_or(|own| own.spot_price.is_none())
    }

    pub fn price_of(&self, labels: &Labels) -> Option<Price> {
        self.types.get(labels.get(INSTANCE_TYPE)?)?.price_of(labels)
    }
}
