//! Renews the node's Lease. It has a thread and a connection of its own, so no work on pods can hold it up.

use std::time::Duration;

use holdfast_codec::collection_path;
use holdfast_kube::clock::now;
use holdfast_kube::{Access, describe};
use holdfast_model::{Kind, Name, Uid, well_known};
use kube::Client;
use serde_json::json;
use tokio::runtime::Builder;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{error, warn};

use super::api::patch_or_create;
use crate::error::Error;

/// The kubelet's defaults.
const DURATION: Duration = Duration::from_secs(40);
const INTERVAL: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);

/// Starts the thread. It renews while the channel holds the UID of the node.
pub(super) fn start(access: Access, node: Name) -> Result<watch::Sender<Option<Uid>>, Error> {
    let (sender, mut owner) = watch::channel(None::<Uid>);
    let renew_for_good = async move {
        let (client, _) = access.connect().await?;
        while let Ok(Some(uid)) = owner.wait_for(Option::is_some).await.map(|uid| uid.clone()) {
            let failure = renew(&client, &node, &uid).await.err();
            failure.iter().for_each(|error| warn!("cannot renew the node's Lease: {}", describe(error)));
            sleep(if failure.is_none() { INTERVAL } else { RETRY }).await;
        }
        Ok(())
    };
    std::thread::Builder::new().name("lease".to_owned()).spawn(|| {
        crate::block_on(&mut Builder::new_current_thread(), renew_for_good)
            .unwrap_or_else(|why| error!("the Lease is not renewed: {why}"));
    })?;
    Ok(sender)
}

async fn renew(client: &Client, node: &str, uid: &Uid) -> kube::Result<String> {
    let body = json!({
        "apiVersion": Kind::Lease.api_version(),
        "kind": Kind::Lease.name(),
        "metadata": {"name": node, "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid}]},
        "spec": {"holderIdentity": node, "leaseDurationSeconds": DURATION.as_secs(), "renewTime": format!("{:.6}", now().timestamp())},
    });
    patch_or_create(client, collection_path(Kind::Lease, well_known::NODE_LEASE_NAMESPACE), node, body).await
}
