//! Packs pods into the room that nodes have, and into the cheapest new nodes. It is arithmetic alone.
//!
//! Each pod has a value: about what its room costs. A node is filled with the most value that is found to fit, and of new
//! nodes the one is taken that holds the most value for its price.

use holdfast_placement::capacity::{Limits, Offering};

use super::vector::Vector;

/// How many shapes are really filled to choose one new node. The others are judged by their size.
const SHAPES_TRIED: usize = 6;
/// Stands for a price of nothing, so that it can divide.
pub(super) const LEAST_PRICE: f64 = 1e-9;

/// Pods that are alike, and are bound for the same topology domain.
pub(super) struct Item {
    pub(super) demand: Vector,
    pub(super) value: f64,
    /// The most that one new node may have.
    pub(super) most: u32,
    /// The items that cannot be on its node.
    pub(super) excludes: Vec<usize>,
}

/// The free room of a node that exists.
pub(super) struct Bin {
    pub(super) room: Vector,
    /// For each item, how many more it may have.
    pub(super) most: Vec<u32>,
}

/// An offering that no other beats in both price and room.
pub(super) struct Shape {
    pub(super) offering: usize,
    pub(super) pool: usize,
    pub(super) price: f64,
    pub(super) room: Vector,
}

/// The shapes that take the same items, cheapest first.
pub(super) struct Family {
    pub(super) takes: Vec<bool>,
    pub(super) shapes: Vec<Shape>,
}

/// The item of each pod on one node.
pub(super) type Load = Vec<usize>;

/// New nodes, each with its offering.
#[derive(Clone, Default)]
pub(super) struct Purchase {
    pub(super) nodes: Vec<(usize, Load)>,
    pub(super) price: f64,
    /// How many pods got no node.
    pub(super) left_out: u32,
}

/// What can be packed, and into what.
#[derive(Default)]
pub(super) struct Packer<'a> {
    pub(super) items: Vec<Item>,
    pub(super) families: Vec<Family>,
    pub(super) offerings: &'a [Offering],
    /// For each pool.
    pub(super) limits: Vec<Limits>,
    /// What one unit of each resource costs at the least.
    pub(super) unit_prices: Vector,
}

impl Packer<'_> {
    /// Takes, time and again, the pod that has the most value for the share that it uses of what is still free. That
    /// keeps the resources in step. `left` has the number of pods of each item.
    pub(super) fn fill(
        &self,
        mut room: Vector,
        most: impl Fn(usize) -> u32,
        left: &[u32],
        values: &[f64],
    ) -> Load {
        let wanted = left.iter().enumerate().filter(|(_, count)| **count > 0);
        let mut open = Vec::from_iter(wanted.map(|(item, count)| (item, most(item).min(*count))));
        let mut load = Load::new();
        loop {
            open.retain(|(item, count)| *count > 0 && room.covers(&self.items[*item].demand));
            let scarcity = room.map(|amount| 1.0 / amount.max(1.0));
            let worth = |item: usize| values[item] / self.items[item].demand.dot(&scarcity);
            let best =
                open.iter_mut().map(|entry| (worth(entry.0), entry)).max_by(|a, b| a.0.total_cmp(&b.0));
            let Some((_, (item, count))) = best else { return load };
            let Item { demand, excludes, .. } = &self.items[*item];
            *count -= 1;
            room -= *demand;
            load.push(*item);
            if !excludes.is_empty() {
                open.retain(|(other, _)| !excludes.contains(other));
            }
        }
    }

    /// New nodes for the pods. It gives up once they would cost `to_beat`.
    pub(super) fn buy(&self, mut left: Vec<u32>, values: &[f64], to_beat: f64) -> Option<Purchase> {
        let (mut purchase, mut limits, mut best) =
            (Purchase::default(), self.limits.clone(), None::<Purchase>);
        loop {
            purchase.left_out = left.iter().sum();
            let bound = best.as_ref().map_or(to_beat, |best| best.price);
            if purchase.price + self.total(&left, |_| true).dot(&self.unit_prices) >= bound {
                return best;
            } else if purchase.left_out == 0 {
                return Some(purchase);
            }
            // The node with the most value for its price may leave a few pods that then need another.
            if let Some((shape, load)) =
                self.for_all(&left, values, &limits).filter(|(shape, _)| purchase.price + shape.price < bound)
            {
                let nodes = purchase.nodes.iter().cloned().chain([(shape.offering, load)]).collect();
                best = Some(Purchase { nodes, price: purchase.price + shape.price, left_out: 0 });
            }
            let Some((shape, load)) = self.best_value(&left, values, &limits) else {
                return best.or(Some(purchase));
            };
            load.iter().for_each(|item| left[*item] -= 1);
            limits[shape.pool].take(self.offerings[shape.offering].template.node.size());
            purchase.price += shape.price;
            purchase.nodes.push((shape.offering, load));
        }
    }

    fn total(&self, left: &[u32], is_counted: impl Fn(usize) -> bool) -> Vector {
        let mut total = Vector::default();
        for (item, count) in left.iter().enumerate().filter(|(item, count)| **count > 0 && is_counted(*item))
        {
            total += self.items[item].demand.map(|amount| amount * f64::from(*count));
        }
        total
    }

    fn is_allowed(&self, shape: &Shape, limits: &[Limits]) -> bool {
        limits[shape.pool].allow(self.offerings[shape.offering].template.node.size())
    }

    fn fill_new(&self, family: &Family, room: Vector, left: &[u32], values: &[f64]) -> Load {
        self.fill(room, |item| if family.takes[item] { self.items[item].most } else { 0 }, left, values)
    }

    /// The cheapest node that takes all the pods.
    fn for_all(&self, left: &[u32], values: &[f64], limits: &[Limits]) -> Option<(&Shape, Load)> {
        let total = self.total(left, |_| true);
        let takes_all =
            |family: &&Family| left.iter().zip(&family.takes).all(|(count, takes)| *count == 0 || *takes);
        let fitting = self.families.iter().filter(takes_all).filter_map(|family| {
            Some((
                family,
                family
                    .shapes
                    .iter()
                    .find(|shape| shape.room.covers(&total) && self.is_allowed(shape, limits))?,
            ))
        });
        let (family, shape) = fitting.min_by(|a, b| a.1.price.total_cmp(&b.1.price))?;
        let load = self.fill_new(family, shape.room, left, values);
        (load.len() as u32 == left.iter().sum::<u32>()).then_some((shape, load))
    }

    fn best_value(&self, left: &[u32], values: &[f64], limits: &[Limits]) -> Option<(&Shape, Load)> {
        let (all, mut promising) = (self.total(left, |_| true), Vec::new());
        let most = Vec::from_iter(left.iter().zip(&self.items).map(|(count, item)| item.most.min(*count)));
        for family in &self.families {
            let total = self.total(&most, |item| family.takes[item]);
            let wanted = || (0..left.len()).filter(|item| left[*item] > 0 && family.takes[*item]);
            let is_useful = |shape: &&Shape| wanted().any(|item| shape.room.covers(&self.items[item].demand));
            for shape in family.shapes.iter().filter(is_useful).filter(|shape| self.is_allowed(shape, limits))
            {
                // The pods may be picked to suit the shape, but those that are left must suit some shape too.
                let picked = shape.room.min(&total).dot(&self.unit_prices);
                let mixed = (shape.room.share_of(&all) * all.dot(&self.unit_prices)).min(picked);
                promising.push(((picked + mixed) / shape.price.max(LEAST_PRICE), family, shape));
            }
        }
        if promising.len() > SHAPES_TRIED {
            promising.select_nth_unstable_by(SHAPES_TRIED, |a, b| b.0.total_cmp(&a.0));
        }
        let filled = promising.into_iter().take(SHAPES_TRIED).map(|(_, family, shape)| {
            let load = self.fill_new(family, shape.room, left, values);
            let mut used = Vector::default();
            load.iter().for_each(|item| used += self.items[*item].demand);
            let smaller =
                family.shapes.iter().find(|other| other.room.covers(&used) && self.is_allowed(other, limits));
            let shape = smaller.unwrap_or(shape);
            (load.iter().map(|item| values[*item]).sum::<f64>() / shape.price.max(LEAST_PRICE), shape, load)
        });
        filled.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, shape, load)| (shape, load))
    }
}
