//! The guards' leases, and what else the API server does for them.

use std::collections::BTreeMap;

use holdfast_model::{Kind, Name, Node, Uid};
use holdfast_node::guard::{self, Answer, Ask, TaintLease};
use holdfast_protocol::{Reply, Request, RequestId};

use crate::api::Api;

/// The Leases that allow nodes to taint themselves, each owned by its node.
#[derive(Default)]
pub(super) struct Leases {
    taken: BTreeMap<usize, TaintLease>,
    made: u64,
}

impl Leases {
    pub(super) fn are_held_by(&self, node: &Uid) -> bool {
        self.taken.values().any(|lease| lease.holder == *node)
    }

    /// For a node that comes with the taint.
    pub(super) fn grant(&mut self, node: &Uid) {
        if !self.are_held_by(node) {
            let lowest_free =
                self.taken.keys().zip(0..).take_while(|(number, rank)| **number == *rank).count();
            self.take(lowest_free, node);
        }
    }

    pub(super) fn collect(&mut self, node: &Uid) {
        self.taken.retain(|_, lease| lease.holder != *node);
    }

    pub(super) fn serve(&mut self, api: &mut Api, name: &Name, ask: &Ask) -> Result<Answer, Name> {
        let node =
            api.store().named::<Node>(name).cloned().ok_or_else(|| format!("there is no node {name}"))?;
        Ok(match ask {
            Ask::Node => Answer::Node(node),
            Ask::Pods => Answer::Pods(api.pods_on(name).map(|pod| pod.uid().into()).collect()),
            Ask::Leases => {
                let (taken, nodes) =
                    (self.taken.values().cloned().collect(), api.store().objects(Kind::Node).len());
                Answer::Leases(guard::TaintLeases { taken, nodes })
            }
            Ask::Write(target, action) => {
                match api.serve(&Request { id: RequestId(0), target: target.clone(), action: action.clone() })
                {
                    Reply::Done => Answer::Done,
                    Reply::Outdated => Answer::Outdated,
                    Reply::Refused(why) => return Err(why),
                    Reply::Unknown => return Err(Name::new_static("the outcome is unknown")),
                }
            }
            Ask::Claim(number, holder) if !self.taken.contains_key(number) && holder.uid == node.meta.uid => {
                self.take(*number, &holder.uid);
                Answer::Done
            }
            Ask::Release(lease) if self.taken.get(&lease.number) == Some(lease) => {
                self.taken.remove(&lease.number);
                Answer::Done
            }
            Ask::Claim(..) | Ask::Release(_) => Answer::Outdated,
        })
    }

    fn take(&mut self, number: usize, holder: &Uid) {
        self.made += 1;
        self.taken
            .insert(number, TaintLease { number, holder: holder.clone(), uid: self.made.to_string().into() });
    }
}
