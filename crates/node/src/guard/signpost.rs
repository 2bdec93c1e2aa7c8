//! Brings the node's condition, its taint and its place in line with the alarm.
//!
//! A place is taken before the taint goes on, and given back after it has come off. So whenever a guard
//! dies, no more nodes are tainted than there are places.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::text::{clipped, counted, printable};
use holdfast_model::{IntOrPercent, Name, Node, SlowStartCondition, Taint, Time, digest, well_known};
use holdfast_protocol::Action;

use super::{Ask, Place, Places};

/// While the node is sick or marked. Any other reads nothing again.
const NODE_LIFETIME: Duration = Duration::from_secs(60);
const PLACES_LIFETIME: Duration = Duration::from_secs(2 * 60);
/// Between writes that change only the words of the condition.
const REWORDING_INTERVAL: Duration = Duration::from_secs(60);
const NOT_TAINTED: &str = " Not tainted: ";
const LONGEST_ERROR: usize = 300;

pub(super) struct Signpost {
    max_tainted: IntOrPercent,
    /// Each with the time of its reading, and `None` once a write may have changed it.
    node: Option<(Time, Arc<Node>)>,
    places: Option<(Time, Places)>,
    worded_at: Option<Time>,
    /// The claims of this episode that another guard was quicker to make.
    lost_races: u32,
}

enum Standing<'a> {
    Holds,
    /// The cluster has shrunk, or the share, and lower numbers fill what is left.
    Displaced(&'a Place),
    Free(usize),
    Full,
}

impl Signpost {
    pub(super) fn new(max_tainted: IntOrPercent) -> Self {
        Self { max_tainted, node: None, places: None, worded_at: None, lost_races: 0 }
    }

    pub(super) fn node(&self) -> Option<&Node> {
        self.node.as_ref().map(|(_, node)| &**node)
    }

    pub(super) fn on_node(&mut self, now: Time, node: Arc<Node>) {
        let since = node.slow_starts.as_ref().map(|own| own.since.unwrap_or_default().min(now));
        self.worded_at = since.map(|since| self.worded_at.unwrap_or(since));
        if since.is_none() {
            self.lost_races = 0;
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

    pub(super) fn on_lost_race(&mut self) {
        self.lost_races = self.lost_races.wrapping_add(1);
    }

    pub(super) fn forget_before(&mut self, time: Time) {
        self.node.take_if(|(at, _)| *at < time);
    }

    /// Notes that the condition was written, or removed. Returns whether that began an episode.
    pub(super) fn on_worded(&mut self, now: Time, complaint: Option<&SlowStartCondition>) -> bool {
        std::mem::replace(&mut self.worded_at, complaint.map(|_| now)).is_none()
    }

    /// The calls that are due, of which any one can be made without the others. `obstacle` is an error
    /// that keeps the taint from going on.
    pub(super) fn due(
        &self,
        now: Time,
        complaint: Option<&SlowStartCondition>,
        obstacle: Option<&Name>,
    ) -> Vec<Ask> {
        let is_tainted = self.node().is_some_and(|node| node.has_taint(well_known::SLOW_STARTS_TAINT));
        let is_fresh = |at: Time, lifetime| (complaint.is_none() && !is_tainted) || now < at + lifetime;
        let Some((_, node)) = self.node.as_ref().filter(|(at, _)| is_fresh(*at, NODE_LIFETIME)) else {
            return vec![Ask::Node];
        };
        let places =
            self.places.as_ref().filter(|(at, _)| is_fresh(*at, PLACES_LIFETIME)).map(|(_, own)| own);
        let standing = places.map(|places| self.standing(places, node));
        let write = |action| Ask::Write(node.reference(), action);

        let taint = match (complaint, &standing) {
            (Some(_), Some(Standing::Holds)) => (!is_tainted).then_some(true),
            (None, _) | (_, Some(Standing::Displaced(_) | Standing::Full)) => is_tainted.then_some(false),
            (Some(_), None | Some(Standing::Free(_))) => None,
        };
        let place = match (complaint, places, &standing) {
            (_, None, _) => Some(Ask::Places),
            (Some(_), _, Some(Standing::Free(number))) if is_tainted || !node.is_malformed => {
                Some(Ask::Claim(*number, node.reference()))
            }
            (Some(_), _, Some(Standing::Displaced(own))) if !is_tainted => Some(Ask::Release((*own).clone())),
            (None, Some(places), _) if !is_tainted => {
                places.taken.iter().find(|own| own.holder == node.meta.uid).cloned().map(Ask::Release)
            }
            _ => None,
        };
        let left_out = places.filter(|_| matches!(standing, Some(Standing::Full)));
        let excuse = || self.excuse(node, left_out, obstacle).filter(|_| !is_tainted);
        let complaint = complaint.map(|own| worded(own, excuse()));
        let condition =
            self.is_outdated(now, node, complaint.as_ref()).then_some(Action::SetSlowStarts(complaint));
        // Taints are replaced as a whole, so one that was not understood would be lost.
        let taint = taint.filter(|_| !node.is_malformed).map(|is_due| with_taint(node, is_due));
        taint.map(write).into_iter().chain(condition.map(write)).chain(place).collect()
    }

    fn standing<'a>(&self, Places { taken, nodes }: &'a Places, node: &Node) -> Standing<'a> {
        let allowed = self.max_tainted.rounded_up(*nodes);
        match taken.iter().enumerate().find(|(_, own)| own.holder == node.meta.uid) {
            Some((rank, _)) if rank < allowed => Standing::Holds,
            Some((_, own)) => Standing::Displaced(own),
            None if taken.len() >= allowed => Standing::Full,
            None => Standing::Free(self.free_number(taken, allowed.min(*nodes), node)),
        }
    }

    /// Any number below `allowed` will do, as the API server lets only one guard have each. The losers of a
    /// race spread out, or a whole cluster that falls sick would fill one place a round.
    fn free_number(&self, taken: &[Place], allowed: usize, node: &Node) -> usize {
        // With a number left over from a larger cluster, there are more free numbers than free places.
        let may_spread = self.lost_races > 0 && taken.iter().all(|own| own.number < allowed);
        let choices = if may_spread { allowed.saturating_sub(taken.len()).max(1) } else { 1 };
        let lot = digest(format!("{}/{}", self.lost_races, node.meta.uid).as_bytes()) % choices as u64;
        taken.iter().fold(lot as usize, |number, own| number + usize::from(own.number <= number))
    }

    /// Why a sick node has no taint. While there is no news, the last reason stands.
    fn excuse(&self, node: &Node, left_out_of: Option<&Places>, obstacle: Option<&Name>) -> Option<String> {
        if node.is_malformed {
            Some("the guard does not understand a part of the Node object, and could damage it.".to_owned())
        } else if let Some(Places { nodes, .. }) = left_out_of {
            let allowed = self.max_tainted.rounded_up(*nodes);
            Some(format!("guards may taint {allowed} of {}, and no place is free.", counted(*nodes, "node")))
        } else if let Some(error) = obstacle {
            Some(format!("a call on the API keeps failing: {}.", clipped(&printable(error), LONGEST_ERROR)))
        } else {
            excuse_in(node.slow_starts.as_ref()?).map(str::to_owned)
        }
    }

    fn is_outdated(&self, now: Time, node: &Node, wanted: Option<&SlowStartCondition>) -> bool {
        let (Some(written), Some(wanted)) = (&node.slow_starts, wanted) else {
            return node.slow_starts.is_some() != wanted.is_some();
        };
        let may_reword = self.worded_at.is_none_or(|at| now >= at + REWORDING_INTERVAL);
        excuse_in(written).is_some() != excuse_in(wanted).is_some()
            || (may_reword && written.detail != wanted.detail)
    }
}

fn excuse_in(complaint: &SlowStartCondition) -> Option<&str> {
    complaint.detail.message.split_once(NOT_TAINTED).map(|(_, excuse)| excuse)
}

fn worded(complaint: &SlowStartCondition, excuse: Option<String>) -> SlowStartCondition {
    let mut complaint = complaint.clone();
    let own_words = complaint.detail.message.split(NOT_TAINTED).next().unwrap_or_default();
    let excuse = excuse.map(|excuse| format!("{NOT_TAINTED}{excuse}")).unwrap_or_default();
    complaint.detail.message = format!("{own_words}{excuse}").into();
    complaint
}

fn with_taint(node: &Node, is_due: bool) -> Action {
    let others = node.taints.iter().filter(|taint| taint.key != well_known::SLOW_STARTS_TAINT).cloned();
    let ours = is_due.then(|| Taint::no_schedule(well_known::SLOW_STARTS_TAINT));
    Action::SetTaints(others.chain(ours).collect())
}
