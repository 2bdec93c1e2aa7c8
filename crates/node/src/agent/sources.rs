//! The ConfigMaps, Secrets, Services and tokens that pods are made from. Pods share each fetch.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Map, Name, Set, Time, Uid};

use super::calls::{Calls, Context};
use super::protocol::{ApiCall, CallId, Data, Reply, Source};

const LONGEST_TOKEN_USE: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub(super) struct Sources {
    entries: Map<Source, Entry>,
}

#[derive(Default)]
struct Entry {
    users: Set<Uid>,
    /// With when it was asked for.
    open: Option<(CallId, Time)>,
    /// When the last fetch that has ended was asked for.
    checked: Option<Time>,
    /// What was once known stands while the API cannot be reached.
    known: Option<Result<Option<Arc<Data>>, Name>>,
    /// A token serves until then.
    renew_at: Option<Time>,
}

/// What was asked for. What does not exist is absent.
#[derive(Default)]
pub(super) struct Gathered(Map<Source, Result<Option<Arc<Data>>, Name>>);

impl Gathered {
    pub(super) fn get(&self, source: &Source) -> Result<Option<&Data>, String> {
        match self.0.get(source) {
            Some(Err(why)) => Err(why.to_string()),
            known => Ok(known.and_then(|own| own.as_ref().ok()?.as_deref())),
        }
    }
}

impl Sources {
    /// Returns the pods that may have waited for what has come.
    pub(super) fn receive(&mut self, calls: &mut Calls) -> Vec<Uid> {
        let mut woken = Vec::new();
        for entry in self.entries.values_mut() {
            let Some((asked, outcome)) = entry.open.and_then(|(id, asked)| Some((asked, calls.take(id)?)))
            else {
                continue;
            };
            (entry.open, entry.checked) = (None, Some(asked));
            match outcome {
                Ok(Reply::Data(data)) => {
                    if let Some(Data::Token { lifetime, .. }) = &data {
                        entry.renew_at = Some(asked + (*lifetime / 5 * 4).min(LONGEST_TOKEN_USE));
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

    pub(super) fn forget(&mut self, pod: &Uid, calls: &mut Calls) {
        self.entries.retain(|_, entry| {
            entry.users.swap_remove(pod);
            entry.open.take_if(|_| entry.users.is_empty()).into_iter().for_each(|(id, _)| calls.abandon(id));
            !entry.users.is_empty()
        });
    }
}

impl Context<'_> {
    /// All of them as they were at `since` or later, once that is known.
    pub(super) fn gather(&mut self, wanted: Vec<Source>, since: Time) -> Option<Gathered> {
        let (mut gathered, mut is_whole) = (Gathered::default(), true);
        for source in wanted {
            let entry = self.sources.entries.entry(source.clone()).or_default();
            entry.users.extend(self.caller.clone());
            let is_recent = entry.checked >= Some(since) || entry.renew_at > Some(self.now);
            match entry.known.clone().filter(|_| is_recent) {
                Some(known) => drop(gathered.0.insert(source, known)),
                None => {
                    is_whole = false;
                    let fetch = || (self.calls.send(self.now, None, ApiCall::Fetch(source).into()), self.now);
                    entry.open.get_or_insert_with(fetch);
                }
            }
        }
        is_whole.then_some(gathered)
    }
}
