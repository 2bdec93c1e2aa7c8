//! Brings the node's condition, its taint and its place in line with the alarm.
//!
//! A place is taken before the taint goes on, and given back after it has come off. So whenever a guard
//! dies, no more nodes are tainted than there are places.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::text::counted;
use holdfast_model::{Action, Complaint, Labels, Node, Share, Taint, Time, well_known};

use super::{Ask, Place, Places};

/// While the node is sick. A node that is well reads nothing again.
const NODE_LIFETIME: Duration = Duration::from_secs(60);
const PLACES_LIFETIME: Duration = Duration::from_secs(2 * 60);
/// Between writes that change only the words of the condition.
const REWORDING_INTERVAL: Duration = Duration::from_secs(60);
const NOT_TAINTED: &str = " Not tainted: ";

pub(super) struct Signpost {
    max_tainted: Share,
    /// Each with the time of its reading, and `None` once a write may have changed it.
    node: Option<(Time, Arc<Node>)>,
    places: Option<(Time, Places)>,
    worded_at: Option<Time>,
}

enum Standing<'a> {
    Holds,
    /// The cluster has shrunk, or the share, and lower numbers fill what is left.
    Displaced(&'a Place),
    Free(usize),
    Full,
}

impl Signpost {
    pub(super) fn new(max_tainted: Share) -> Self {
        Self { max_tainted, node: None, places: None, worded_at: None }
    }

    pub(super) fn node(&self) -> Option<&Node> {
        self.node.as_ref().map(|(_, node)| &**node)
    }

    pub(super) fn on_node(&mut self, now: Time, node: Arc<Node>) {
        if let Some(complaint) = &node.slow_starts {
            self.worded_at.get_or_insert(complaint.since.unwrap_or_default().min(now));
        }
        self.node = Some((now, node));
    }

    pub(super) fn on_places(&mut self, now: Time, mut places: Places) {
        places.taken.sort_by_key(|place| place.number);
        self.places = Some((now, places));
    }

    pub(super) fn on_asked(&mut self, ask: &Ask) {
        match ask {
            Ask::Node | Ask::Write(..) => self.node = None,
            Ask::Places | Ask::Claim(..) | Ask::Release(_) => self.places = None,
            Ask::Pods => {}
        }
    }

    /// Notes that the condition was written, or removed. Returns whether that began an episode.
    pub(super) fn on_worded(&mut self, now: Time, complaint: Option<&Complaint>) -> bool {
        std::mem::replace(&mut self.worded_at, complaint.map(|_| now)).is_none()
    }

    /// The calls that are due, of which any one can be made without the others.
    pub(super) fn due(&self, now: Time, complaint: Option<&Complaint>) -> Vec<Ask> {
        let is_fresh = |at: Time, lifetime| complaint.is_none() || now < at + lifetime;
        let Some((_, node)) = self.node.as_ref().filter(|(at, _)| is_fresh(*at, NODE_LIFETIME)) else {
            return vec![Ask::Node];
        };
        let places =
            self.places.as_ref().filter(|(at, _)| is_fresh(*at, PLACES_LIFETIME)).map(|(_, own)| own);
        let standing = places.map(|places| self.standing(places, node));
        let is_tainted = node.has_taint(well_known::SLOW_STARTS_TAINT);
        let write = |action| Ask::Write(node.reference(), action);

        let taint = match (complaint, &standing) {
            (Some(_), Some(Standing::Holds)) => (!is_tainted).then_some(true),
            (None, _) | (_, Some(Standing::Displaced(_) | Standing::Full)) => is_tainted.then_some(false),
            (Some(_), None | Some(Standing::Free(_))) => None,
        };
        let place = match (complaint, places, &standing) {
            (_, None, _) => Some(Ask::Places),
            (Some(_), _, Some(Standing::Free(number))) => Some(Ask::Claim(*number, node.reference())),
            (Some(_), _, Some(Standing::Displaced(own))) if !is_tainted => Some(Ask::Release((*own).clone())),
            (None, Some(places), _) if !is_tainted => {
                places.taken.iter().find(|own| own.holder == node.meta.uid).cloned().map(Ask::Release)
            }
            _ => None,
        };
        let left_out = places.filter(|_| matches!(standing, Some(Standing::Full)));
        let complaint = complaint.map(|own| self.worded(own, left_out));
        let condition =
            self.is_outdated(now, node, complaint.as_ref()).then_some(Action::Complain(complaint));
        // Taints are replaced as a whole, so one that was not understood would be lost.
        let taint = taint.filter(|_| !node.is_garbled).map(|is_due| with_taint(node, is_due));
        taint.map(write).into_iter().chain(condition.map(write)).chain(place).collect()
    }

    fn standing<'a>(&self, Places { taken, nodes }: &'a Places, node: &Node) -> Standing<'a> {
        let allowed = self.max_tainted.rounded_up(*nodes);
        match taken.iter().enumerate().find(|(_, own)| own.holder == node.meta.uid) {
            Some((rank, _)) if rank < allowed => Standing::Holds,
            Some((_, own)) => Standing::Displaced(own),
            None if taken.len() >= allowed => Standing::Full,
            // Guards that race all want the lowest free number, and the API server lets one have it.
            None => {
                Standing::Free(taken.iter().zip(0..).take_while(|(own, rank)| own.number == *rank).count())
            }
        }
    }

    fn worded(&self, complaint: &Complaint, left_out_of: Option<&Places>) -> Complaint {
        let mut complaint = complaint.clone();
        let own_words = complaint.said.message.split(NOT_TAINTED).next().unwrap_or_default();
        let excuse = left_out_of.map(|Places { nodes, .. }| {
            let allowed = self.max_tainted.rounded_up(*nodes);
            format!(
                "{NOT_TAINTED}guards may taint {allowed} of {}, and no place is free.",
                counted(*nodes, "node")
            )
        });
        complaint.said.message = format!("{own_words}{}", excuse.unwrap_or_default()).into();
        complaint
    }

    fn is_outdated(&self, now: Time, node: &Node, wanted: Option<&Complaint>) -> bool {
        let (Some(written), Some(wanted)) = (&node.slow_starts, wanted) else {
            return node.slow_starts.is_some() != wanted.is_some();
        };
        let is_excused = |own: &Complaint| own.said.message.contains(NOT_TAINTED);
        let may_reword = self.worded_at.is_none_or(|at| now >= at + REWORDING_INTERVAL);
        let knows_places = self.places.as_ref().is_some_and(|(at, _)| now < *at + PLACES_LIFETIME);
        match is_excused(written) == is_excused(wanted) {
            true => may_reword && written.said != wanted.said,
            false => knows_places,
        }
    }
}

fn with_taint(node: &Node, is_due: bool) -> Action {
    let others = node.taints.iter().filter(|taint| taint.key != well_known::SLOW_STARTS_TAINT).cloned();
    let ours = is_due.then(|| Taint::no_schedule(well_known::SLOW_STARTS_TAINT));
    Action::SetTaints { taints: others.chain(ours).collect(), labels: Labels::default() }
}
