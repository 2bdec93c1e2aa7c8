//! The ConfigMaps, Secrets, Services and tokens that pods are made from. Pods share each fetch.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Map, Name, Set, Time};

use super::calls::Calls;
use super::protocol::{ApiCall, CallId, Data, Reply, Source};
use crate::PodUid;

const MAX_TOKEN_USE: Duration = Duration::from_secs(24 * 3600);

/// Fetches each `Source` once for all the pods that use it.
#[derive(Default)]
pub(super) struct SourceCache {
    entries: Map<Source, Entry>,
}

/// The cached state of one `Source`.
#[derive(Default)]
struct Entry {
    users: Set<PodUid>,
    /// The fetch in progress, and when it was sent.
    open: Option<(CallId, Time)>,
    /// When the last completed fetch was sent.
    checked: Option<Time>,
    /// The last content is kept while the API cannot be reached.
    known: Option<Result<Option<Arc<Data>>, Name>>,
    /// For a token, when it must be fetched again.
    renew_at: Option<Time>,
}

/// The content of the sources that a pod asked for.
#[derive(Default)]
pub(super) struct Fetched(Map<Source, Result<Option<Arc<Data>>, Name>>);

impl Fetched {
    pub(super) fn get(&self, source: &Source) -> Result<Option<&Data>, String> {
        match self.0.get(source) {
            Some(Err(why)) => Err(why.to_string()),
            known => Ok(known.and_then(|known| known.as_ref().ok()?.as_deref())),
        }
    }
}

impl SourceCache {
    /// Stores the fetches that have ended. Returns the pods that may be waiting for them.
    pub(super) fn receive(&mut self, calls: &mut Calls) -> Vec<PodUid> {
        let mut woken = Vec::new();
        for entry in self.entries.values_mut() {
            let Some((id, asked)) = entry.open else { continue };
            let Some(outcome) = calls.take(id) else { continue };
            (entry.open, entry.checked) = (None, Some(asked));
            match outcome {
                Ok(Reply::Data(data)) => {
                    if let Some(Data::Token { lifetime, .. }) = &data {
                        entry.renew_at = Some(asked + (*lifetime / 5 * 4).min(MAX_TOKEN_USE));
                    }
                    entry.known = Some(Ok(data.map(Arc::new)));
                }
                Err(why) if !matches!(entry.known, Some(Ok(_))) => entry.known = Some(Err(why)),
                _ => {}
            }
            woken.extend(entry.users.iter().cloned());
        }
        woken
    }

    pub(super) fn forget(&mut self, pod: &PodUid, calls: &mut Calls) {
        self.entries.retain(|_, entry| {
            entry.users.swap_remove(pod);
            entry.open.take_if(|_| entry.users.is_empty()).into_iter().for_each(|(id, _)| calls.abandon(id));
            !entry.users.is_empty()
        });
    }

    /// Returns the sources once all have been read at `since` or later. Until then, it fetches those that have not.
    pub(super) fn fetch_all(
        &mut self,
        calls: &mut Calls,
        (now, user): (Time, Option<&PodUid>),
        wanted: Vec<Source>,
        since: Time,
    ) -> Option<Fetched> {
        let (mut fetched, mut is_whole) = (Fetched::default(), true);
        for source in wanted {
            let entry = self.entries.entry(source.clone()).or_default();
            entry.users.extend(user.cloned());
            let is_recent = entry.checked >= Some(since) || entry.renew_at > Some(now);
            if is_recent && let Some(known) = &entry.known {
                fetched.0.insert(source, known.clone());
            } else {
                is_whole = false;
                let fetch = || (calls.send(now, None, ApiCall::Fetch(source).into()), now);
                entry.open.get_or_insert_with(fetch);
            }
        }
        is_whole.then_some(fetched)
    }
}
