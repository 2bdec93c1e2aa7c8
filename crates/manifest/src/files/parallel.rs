//! Reads a JSON list on all cores: one thread finds where each item ends, and the others convert them.

use std::fmt;
use std::sync::mpsc;

use serde::de::{Deserialize, Deserializer, Error, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::entry::Entry;
use crate::Lean;

/// Enough items to be worth waking a thread for.
const BATCH: usize = 64;

/// The entries of a list, in order.
#[derive(Default)]
pub(super) struct InParallel(Vec<Entry>);

impl From<InParallel> for Vec<Entry> {
    fn from(list: InParallel) -> Self {
        list.0
    }
}

impl<'de> Deserialize<'de> for InParallel {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(ListVisitor)
    }
}

struct ListVisitor;

impl<'de> Visitor<'de> for ListVisitor {
    type Value = InParallel;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<InParallel, A::Error> {
        let mut texts = std::iter::from_fn(|| list.next_element::<&RawValue>().transpose());
        let mut batches = Vec::new();
        rayon::in_place_scope(|scope| {
            loop {
                let batch: Vec<&RawValue> = texts.by_ref().take(BATCH).collect::<Result<_, A::Error>>()?;
                let (is_last, (sender, receiver)) = (batch.len() < BATCH, mpsc::channel());
                batches.push(receiver);
                scope.spawn(move |_| {
                    let entries = batch
                        .iter()
                        .map(|text| serde_json::from_str(text.get()).map(|Lean(value)| Entry::early(value)));
                    sender.send(entries.collect::<Vec<_>>()).ok();
                });
                if is_last {
                    return Ok::<(), A::Error>(());
                }
            }
        })?;
        batches
            .into_iter()
            .flatten()
            .flatten()
            .collect::<Result<_, _>>()
            .map(InParallel)
            .map_err(A::Error::custom)
    }
}
