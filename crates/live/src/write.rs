//! Sends requests. The loops bound how many requests are in flight.

use holdfast_codec::{TrimmedJson, request_call};
use holdfast_kube::call::perform_within;
use holdfast_kube::list::PageMetadata;
use holdfast_kube::{describe, status_of};
use holdfast_model::Uid;
use holdfast_protocol::election::Fence;
use holdfast_protocol::{Action, Input, Reply, Request};
use http::StatusCode;
use serde::Deserialize;
use tracing::warn;

use crate::message::TaskContext;
use crate::webhook::has_probe_mark;

/// Sends a request to the API server, and returns its reply as a message.
pub(crate) fn send(context: &TaskContext, request: Request, fence: Fence) {
    let (client, clock) = (context.client.clone(), context.clock);
    let call = request_call(&request, clock.now());
    context.spawn(async move {
        let reply = match fence.allowance(clock.now()) {
            Some(allowance) => reply_to(&request, perform_within(&client, call, allowance).await),
            // Not `Refused`, which the loops would take as information about the target.
            None => Reply::Unknown,
        };
        Input::Reply(request.id, reply)
    });
}

fn reply_to(request: &Request, outcome: kube::Result<String>) -> Reply {
    let Request { target, action, .. } = request;
    match (action, outcome) {
        (Action::Probe, outcome) => reply_to_probe(outcome),
        (Action::Verify, Ok(body)) => {
            match serde_json::from_str::<TrimmedJson>(&body).as_ref().map(TrimmedJson::version) {
                Ok(Some(version)) if version == target.version => Reply::Done,
                Ok(Some(_)) => Reply::Outdated,
                _ => Reply::Unknown,
            }
        }
        (Action::ConfirmPods(known), Ok(body)) => reply_to_confirmation(&body, known),
        (_, Ok(_)) => Reply::Done,
        (_, Err(error)) => match status_of(&error) {
            Some(StatusCode::NOT_FOUND | StatusCode::CONFLICT) => Reply::Outdated,
            // A refused resize leads to an eviction, and a busy server does not justify one.
            Some(StatusCode::TOO_MANY_REQUESTS) if matches!(action, Action::Resize(_)) => Reply::Unknown,
            Some(status) if status.is_client_error() => Reply::Refused(describe(&error).into()),
            _ => {
                let (key, cause) = (&target.key, describe(&error));
                warn!("a request about {key} may or may not have gone through: {cause}");
                Reply::Unknown
            }
        },
    }
}

/// Only a complete list, with no further page, confirms the pods.
fn reply_to_confirmation(body: &str, known: &[Uid]) -> Reply {
    #[derive(Deserialize)]
    struct List {
        metadata: PageMetadata,
        items: Vec<TrimmedJson>,
    }
    let is_known = |TrimmedJson(pod): &TrimmedJson| {
        pod["metadata"]["uid"].as_str().is_some_and(|uid| known.contains(&uid.into()))
    };
    match serde_json::from_str::<List>(body) {
        Ok(list) if !list.items.iter().all(is_known) => Reply::Outdated,
        Ok(list) if list.metadata.next_page().is_none() => Reply::Done,
        _ => Reply::Unknown,
    }
}

/// A dry run changes nothing, so every failure counts as a refusal rather than as unknown.
fn reply_to_probe(outcome: kube::Result<String>) -> Reply {
    match outcome {
        Ok(body) if serde_json::from_str(&body).is_ok_and(|TrimmedJson(pod)| has_probe_mark(&pod)) => Reply::Done,
        Ok(_) => Reply::Refused(
            "a dry-run pod came back unchanged; check that the MutatingWebhookConfiguration leads to holdfast, \
             and trusts its certificate".into(),
        ),
        Err(error) => Reply::Refused(format!("a dry-run pod could not be created: {}", describe(&error)).into()),
    }
}

#[cfg(test)]
mod tests {
    use holdfast_model::vertical::Sizing;
    use holdfast_model::{Key, Kind, Reference};
    use holdfast_protocol::RequestId;
    use serde_json::json;

    use super::*;

    fn reply(action: Action, outcome: kube::Result<String>) -> Reply {
        let target = Reference {
            kind: Kind::Pod,
            key: Key::new("shop", "web"),
            uid: Default::default(),
            version: Default::default(),
        };
        reply_to(&Request { id: RequestId(0), target, action }, outcome)
    }

    fn failure(code: u16) -> kube::Result<String> {
        Err(kube::Error::Api(serde_json::from_value(json!({"code": code, "message": "the cause"})).unwrap()))
    }

    #[test]
    fn a_probe_succeeds_only_with_the_mark_and_otherwise_names_the_cause() {
        let marked = json!({"metadata": {"annotations": {"holdfast.dev/probe": "answered"}}});
        assert_eq!(reply(Action::Probe, Ok(marked.to_string())), Reply::Done);
        let failures = [403, 404, 409, 500].map(|code| (failure(code), "the cause"));
        for (outcome, cause) in failures.into_iter().chain([(Ok("{}".to_owned()), "unchanged")]) {
            assert!(
                matches!(reply(Action::Probe, outcome), Reply::Refused(detail) if detail.contains(cause))
            );
        }
    }

    #[test]
    fn only_a_whole_list_of_known_pods_confirms_them() {
        let confirm = |list: serde_json::Value| {
            reply(Action::ConfirmPods(vec!["a".into(), "b".into()]), Ok(list.to_string()))
        };
        let pod = |uid| json!({"metadata": {"uid": uid}});
        assert_eq!(confirm(json!({"metadata": {}, "items": []})), Reply::Done);
        assert_eq!(confirm(json!({"metadata": {}, "items": [pod("b")]})), Reply::Done);
        assert_eq!(confirm(json!({"metadata": {}, "items": [pod("a"), pod("c")]})), Reply::Outdated);
        assert_eq!(confirm(json!({"metadata": {"continue": "more"}, "items": [pod("a")]})), Reply::Unknown);
        assert_eq!(confirm(json!({"kind": "Status", "metadata": {}})), Reply::Unknown);
    }

    #[test]
    fn too_many_requests_refuses_all_but_a_resize_and_a_conflict_is_outdated() {
        let resize = Action::Resize(Sizing { autoscaler: "web".into(), containers: Vec::new() });
        assert_eq!(reply(resize, failure(429)), Reply::Unknown);
        assert_eq!(reply(Action::CreateLimit, failure(429)), Reply::Refused("the cause".into()));
        assert_eq!(reply(Action::CreateLimit, failure(409)), Reply::Outdated);
    }
}
