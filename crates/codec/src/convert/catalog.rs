//! The `InstanceCatalog`, whose schema is in `deploy/chart/crds`.

use holdfast_model::catalog::{InstanceCatalog, InstanceType, Price};
use holdfast_model::{Amount, Map, Meta, Resource};

use crate::field::Field;

const MAX_TYPES: usize = 5_000;
const MAX_ZONES: usize = 32;
const POD_SLOTS: Amount = 110;
const TYPE_FIELDS: &str = "name allocatable capacity zones labels pricePerHour spotPricePerHour available";

pub(super) fn catalog(meta: Meta, root: Field<'_>) -> InstanceCatalog {
    let spec = root.get("spec").required("a spec").only("bootTime types");
    let (list, mut types) = (spec.get("types").required("a list of instance types"), Map::default());
    let has_prices = list.items().any(|item| item.get("pricePerHour").is_set());
    for item in list.items().take(MAX_TYPES) {
        if has_prices {
            item.get("pricePerHour").required("a price, as other types have one");
        }
        let instance_type = instance_type(item);
        if types.insert(instance_type.name.clone(), instance_type).is_some() {
            item.get("name").reject::<()>("expected each type once");
        }
    }
    if list.items().count() > MAX_TYPES {
        list.fail(format!("expected at most {MAX_TYPES} instance types"));
    }
    let boot_time = spec.get("bootTime").duration().unwrap_or(InstanceCatalog::DEFAULT_BOOT_TIME);
    InstanceCatalog { meta, boot_time, types }
}

fn instance_type(item: Field<'_>) -> InstanceType {
    let mut allocatable =
        item.only(TYPE_FIELDS).get("allocatable").required("the resources of a node").resources();
    allocatable.fill_from(&[(Resource::Pods, POD_SLOTS)].into_iter().collect());
    let (mut capacity, zones) = (item.get("capacity").resources(), item.get("zones").words());
    // Limits count capacity, and no machine has a part of a core.
    let cores = allocatable.amount(&Resource::Cpu).saturating_add(999) / 1000;
    capacity.fill_from(&[(Resource::Cpu, cores * 1000)].into_iter().collect());
    capacity.fill_from(&allocatable);
    if zones.len() > MAX_ZONES {
        item.get("zones").fail(format!("expected at most {MAX_ZONES} zones"));
    }
    let price = price_of(item.get("pricePerHour"));
    let spot_price = price_of(item.get("spotPricePerHour"));
    if spot_price.is_some() {
        item.get("pricePerHour").required("a price beside the spot price");
    }
    InstanceType {
        name: item.get("name").required_word(),
        allocatable,
        capacity,
        zones,
        labels: item.get("labels").labels(),
        price,
        spot_price,
        available: item.get("available").count(),
    }
}

fn price_of(field: Field<'_>) -> Option<Price> {
    let written = field.present()?.value;
    let price = written.as_f64().or_else(|| written.as_str()?.trim().parse().ok());
    let price = price.filter(|price| (0.0..=Price::MAX).contains(price)).map(Price::new);
    price.or_else(|| field.reject(format!("expected a number from 0 to {}, such as 0.192", Price::MAX)))
}
