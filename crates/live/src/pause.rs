//! Pauses and resumes terminations through the `DisruptionLimit`.

use holdfast_codec::{Call, Method, collection_path, create_limit_call};
use holdfast_kube::call::perform;
use holdfast_kube::runtime::run_to_end;
use holdfast_kube::{Access, describe, failed, status_of};
use holdfast_model::{DisruptionLimit, Kind};
use http::StatusCode;
use serde_json::json;

use crate::error::Error;

/// Creates the object if there is none, and otherwise changes nothing else in it.
pub fn set_paused(access: &Access, paused: bool) -> Result<(), Error> {
    let spec = json!({"paused": paused});
    let path = format!("{}/{}", collection_path(Kind::DisruptionLimit, ""), DisruptionLimit::NAME);
    let patch = Call { method: Method::MergePatch, path, body: Some(json!({"spec": spec})) };
    // The second patch covers a loop creating the object between the first two calls.
    let tries = [patch.clone(), create_limit_call(&spec), patch];
    run_to_end(async {
        let (client, _) = access.connect().await?;
        for call in tries {
            let Err(error) = perform(&client, call).await else { return Ok(()) };
            if !matches!(status_of(&error), Some(StatusCode::NOT_FOUND | StatusCode::CONFLICT)) {
                return Err(failed("change the DisruptionLimit", describe(&error)).into());
            }
        }
        Err(Error::NoDefinition)
    })
}
