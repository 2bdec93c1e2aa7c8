//! Sends the Lease requests of leader election.

use holdfast_codec::{TrimmedJson, lease_call, read_lease};
use holdfast_kube::call::perform;
use holdfast_kube::{describe, status_of};
use holdfast_protocol::Input;
use holdfast_protocol::election::{LeaseAction, LeaseCall, LeaseReply};
use http::StatusCode;

use crate::message::TaskContext;

/// Sends a Lease request, and returns its reply as a message.
pub(crate) fn send(context: &TaskContext, call: LeaseCall) {
    let client = context.client.clone();
    context.spawn(async move {
        Input::LeaseReply(call.id, reply_to(&call.action, perform(&client, lease_call(&call)).await))
    });
}

fn reply_to(action: &LeaseAction, outcome: kube::Result<String>) -> LeaseReply {
    match outcome {
        Ok(body) => match serde_json::from_str(&body).map(|TrimmedJson(lease)| read_lease(&lease)) {
            Ok(Some((version, holding))) => LeaseReply::Is(version, holding),
            _ => LeaseReply::Failed("the answer is not a Lease".into()),
        },
        Err(error) => match status_of(&error) {
            Some(StatusCode::CONFLICT) => LeaseReply::Outdated,
            // For a creation, it is the namespace that is missing.
            Some(StatusCode::NOT_FOUND) if !matches!(action, LeaseAction::Create(_)) => LeaseReply::Absent,
            _ => LeaseReply::Failed(describe(&error).into()),
        },
    }
}
