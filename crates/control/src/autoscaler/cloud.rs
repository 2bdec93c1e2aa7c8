//! The cloud as its snapshots show it, and whether they are recent enough to act on.

use std::sync::Arc;

use holdfast_model::{Map, Name, Time};
use holdfast_protocol::cloud::{CloudSnapshot, NodeGroup};

/// The latest cloud snapshot, and which of its groups are this cluster's.
#[derive(Default)]
pub(super) struct CloudCache {
    /// All groups of the last cloud snapshot that succeeded.
    listed: Vec<Arc<NodeGroup>>,
    /// By group, as the last scan judged it.
    claims: Map<Name, GroupClaim>,
    /// The listed groups that have a claim. Only these are acted on.
    pub(super) groups: Map<Name, Arc<NodeGroup>>,
    pub(super) caveats: Vec<Name>,
    /// Why the last cloud snapshot failed.
    pub(super) outage: Option<Name>,
    /// When the last cloud snapshot began.
    read_at: Option<Time>,
    /// When a snapshot last differed from the one before, or had been waited for.
    changed_at: Option<Time>,
    was_ever_read: bool,
    refresh: RefreshRequest,
}

/// Whether a fresh cloud snapshot is wanted, and has been asked for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum RefreshRequest {
    #[default]
    None,
    Wanted,
    Requested,
}

impl CloudCache {
    pub(super) fn has_answered(&self) -> bool {
        self.read_at.is_some()
    }

    /// Returns whether the snapshot differs from the last, or was waited for.
    pub(super) fn on_cloud_snapshot(&mut self, now: Time, snapshot: CloudSnapshot) -> bool {
        let CloudSnapshot { began, groups, caveats } = snapshot;
        let outage = groups.as_ref().err().cloned();
        let mut has_news = std::mem::take(&mut self.refresh) != RefreshRequest::None || outage != self.outage;
        if let Ok(mut groups) = groups {
            groups.sort_by(|a, b| a.name.cmp(&b.name));
            has_news |= caveats != self.caveats || groups != self.listed;
            self.listed = groups;
            self.keep_claimed();
            (self.caveats, self.was_ever_read) = (caveats, true);
        }
        (self.read_at, self.outage) = (Some(began), outage);
        self.changed_at = self.changed_at.max(has_news.then_some(now));
        has_news
    }

    pub(super) fn listed(&self) -> &[Arc<NodeGroup>] {
        &self.listed
    }

    pub(super) fn claim(&self, group: &Name) -> Option<GroupClaim> {
        self.claims.get(group).copied()
    }

    pub(super) fn set_claims(&mut self, claims: Map<Name, GroupClaim>) {
        self.claims = claims;
        self.keep_claimed();
    }

    fn keep_claimed(&mut self) {
        let claimed = self.listed.iter().filter(|group| self.claims.contains_key(&group.name));
        self.groups = claimed.map(|group| (group.name.clone(), group.clone())).collect();
    }

    pub(super) fn changed_at(&self) -> Option<Time> {
        self.changed_at
    }

    pub(super) fn was_ever_read(&self) -> bool {
        self.was_ever_read
    }

    /// The driver may have dropped the request while a watch was down.
    pub(super) fn forget_refresh(&mut self) {
        self.refresh = RefreshRequest::None;
    }

    /// Whether the groups were read at `time` or later. If not, a cloud snapshot is asked for.
    pub(super) fn was_read_since(&mut self, time: Time) -> bool {
        let is_recent = self.read_at >= Some(time);
        if !is_recent && self.refresh == RefreshRequest::None {
            self.refresh = RefreshRequest::Wanted;
        }
        is_recent && self.outage.is_none()
    }

    pub(super) fn take_refresh_request(&mut self) -> bool {
        let is_new = self.refresh == RefreshRequest::Wanted;
        if is_new {
            self.refresh = RefreshRequest::Requested;
        }
        is_new
    }
}

/// Why a group may be acted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum GroupClaim {
    Owned,
    /// Its instances that have no Node here may be nodes of another cluster.
    Shared,
    /// The operator has named it or its cluster, and it has no machine that could be another cluster's. It may only
    /// be grown.
    Empty,
}
