//! Takes a snapshot, with nothing but list requests.

use futures::{StreamExt, TryStreamExt, stream};
use holdfast_manifest::{Gap, Snapshot, Stripped};
use holdfast_model::Kind;
use http::StatusCode;
use kube::Client;

use crate::feed::{Feed, list};
use crate::{Access, Error, block_on, now};

/// Enough to hide the round trips, and no burden on the API server.
const LISTS_AT_ONCE: usize = 4;

pub fn snapshot(access: &Access) -> Result<Snapshot, Error> {
    block_on(async {
        let (client, _) = access.connect().await?;
        let mut snapshot = Snapshot { taken: now(), items: Vec::new(), gaps: Vec::new() };
        let kinds = Kind::ALL.iter().copied().filter(|kind| *kind != Kind::ConfigMap);
        let mut lists = stream::iter(kinds).map(|kind| list_stripped(&client, kind)).buffered(LISTS_AT_ONCE);
        while let Some(listed) = lists.try_next().await? {
            match listed {
                Ok(items) => snapshot.items.extend(items),
                Err(gap) => snapshot.gaps.push(gap),
            }
        }
        Ok(snapshot)
    })
}

async fn list_stripped(client: &Client, kind: Kind) -> Result<Result<Vec<Stripped>, (Kind, Gap)>, Error> {
    let requests = Feed::Objects(kind).requests("");
    let cause = match list(client, &requests, None, |item| Stripped::new(kind, &item.into_value())).await {
        Ok((items, _)) => return Ok(Ok(items)),
        Err(cause) => cause,
    };
    match cause.status().filter(|_| !matches!(kind, Kind::Pod | Kind::Node)) {
        Some(StatusCode::FORBIDDEN) => Ok(Err((kind, Gap::Forbidden))),
        Some(StatusCode::NOT_FOUND) => Ok(Err((kind, Gap::Absent))),
        _ => Err(Error::Failed(format!("list {}", kind.plural()), cause.to_string())),
    }
}
