//! Takes a snapshot, with nothing but list requests.

use std::time::UNIX_EPOCH;

use futures::{StreamExt, TryStreamExt, stream};
use holdfast_codec::TrimmedJson;
use holdfast_input::{Gap, Snapshot, Stripped};
use holdfast_kube::clock::now;
use holdfast_kube::list::{ListResult, PAGE_TIMEOUT, list};
use holdfast_kube::runtime::run_to_end;
use holdfast_kube::{Access, Error, failed};
use holdfast_model::custom::{CUSTOM_KINDS, CustomKind, Shape};
use holdfast_model::{Kind, Name, Time};
use http::StatusCode;
use kube::Client;
use kube::core::params::ListParams;
use tokio::time::timeout;

use crate::objects::requests_for;

/// Enough to hide the round trips, and no burden on the API server.
const LISTS_AT_ONCE: usize = 4;

/// A kind to list, and optionally the one name to select.
type Wanted = (Kind, Option<Name>);
/// A kind, with its objects or the reason why they are missing.
type Listed = (Kind, Result<Vec<Stripped>, Gap>);

pub fn snapshot(access: &Access) -> Result<Snapshot, Error> {
    run_to_end(async {
        let (client, url) = access.connect().await?;
        let time = server_time(&client).await;
        let time = time.map_err(|cause| failed(format!("reach the cluster at {url}"), cause))?;
        let mut snapshot = Snapshot::new(time.unwrap_or_else(now));
        let kinds = Kind::ALL.iter().filter(|kind| **kind != Kind::ConfigMap).map(|kind| (*kind, None));
        add_all(&mut snapshot, &client, kinds.collect()).await?;
        let custom = CUSTOM_KINDS.iter().filter(|kind| kind.shape != Shape::Opaque);
        let lists = stream::iter(custom).map(|kind| list_custom(&client, kind)).buffered(LISTS_AT_ONCE);
        snapshot.add_custom(lists.try_concat().await?);
        // By name, so that no other ConfigMap is ever sent to us.
        let config_maps = snapshot.config_map_names().into_iter().map(|name| (Kind::ConfigMap, Some(name)));
        add_all(&mut snapshot, &client, config_maps.collect()).await?;
        Ok(snapshot)
    })
}

/// Deadlines in the cluster use the API server's clock, and the local clock may be far from it.
async fn server_time(client: &Client) -> ListResult<Option<Time>> {
    let request = requests_for(Kind::Node, "").list(&ListParams::default().limit(1))?;
    let response = timeout(PAGE_TIMEOUT, client.send(request.map(Into::into))).await??;
    let date = response.headers().get(http::header::DATE);
    let date = date.and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
    Ok(date.and_then(|date| Some(Time::default() + date.duration_since(UNIX_EPOCH).ok()?)))
}

async fn add_all(snapshot: &mut Snapshot, client: &Client, wanted: Vec<Wanted>) -> Result<(), Error> {
    let mut lists = stream::iter(wanted).map(|wanted| list_stripped(client, wanted)).buffered(LISTS_AT_ONCE);
    while let Some((kind, listed)) = lists.try_next().await? {
        snapshot.add(kind, listed);
    }
    Ok(())
}

/// Most clusters lack most of these kinds, and without the right to list one, its pods tell enough.
async fn list_custom(client: &Client, kind: &'static CustomKind) -> Result<Vec<Stripped>, Error> {
    let requests = kube::core::Request::new(format!("/apis/{}/{}", kind.api_version, kind.plural));
    match list(client, &requests, None, |TrimmedJson(item)| Stripped::of_custom(kind, &item)).await {
        Ok((items, _)) => Ok(items),
        Err(cause) if matches!(cause.status(), Some(StatusCode::FORBIDDEN | StatusCode::NOT_FOUND)) => {
            Ok(Vec::new())
        }
        Err(cause) => Err(failed(format!("list {}", kind.plural), cause)),
    }
}

async fn list_stripped(client: &Client, (kind, name): Wanted) -> Result<Listed, Error> {
    let (requests, fields) = (requests_for(kind, ""), name.map(|name| format!("metadata.name={name}")));
    let cause = match list(client, &requests, fields, |TrimmedJson(item)| Stripped::new(kind, &item)).await {
        Ok((items, _)) => return Ok((kind, Ok(items))),
        Err(cause) => cause,
    };
    let is_optional = !matches!(kind, Kind::Pod | Kind::Node);
    match cause.status() {
        Some(StatusCode::FORBIDDEN) if is_optional => Ok((kind, Err(Gap::Forbidden))),
        Some(StatusCode::NOT_FOUND) if is_optional => Ok((kind, Err(Gap::Absent))),
        _ => Err(failed(format!("list {}", kind.plural()), cause)),
    }
}
