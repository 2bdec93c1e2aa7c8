//! What an error from AWS means: whether the request can have had an effect, and what would help.

use std::error::Error;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_autoscaling::error::{ProvideErrorMetadata, SdkError};
use holdfast_model::text::{causes, root_cause};

use crate::failure::Failure;

const RETRY_LATER: [&str; 5] = [
    "Throttling",
    "ThrottlingException",
    "RequestThrottled",
    "RequestLimitExceeded",
    "ScalingActivityInProgress",
];
const DENIED: [&str; 3] = ["AccessDenied", "AccessDeniedException", "UnauthorizedOperation"];
/// The message for a hook that has been completed or has timed out.
pub(super) const NO_LIFECYCLE_ACTION: &str = "No active Lifecycle Action found";

/// For `map_err`. `action` is the name in IAM policies, without `autoscaling:`.
pub(super) fn failed<E>(action: &'static str) -> impl Fn(SdkError<E>) -> Failure
where
    E: Error + ProvideErrorMetadata + 'static,
{
    move |error| {
        let action = format!("autoscaling:{action}");
        match &error {
            SdkError::ServiceError(answer) if !answer.raw().status().is_success() => {
                rejection(&action, answer.raw().status().as_u16(), error.code(), error.message())
            }
            SdkError::ConstructionFailure(_) => {
                Failure::Refused(format!("cannot ask for {action}: {}", root_cause(&error)))
            }
            _ => no_answer(&action, &error),
        }
    }
}

/// AWS has answered with an error.
pub(super) fn rejection(action: &str, status: u16, code: Option<&str>, message: Option<&str>) -> Failure {
    let code = code.map_or_else(|| format!("HTTP {status}"), str::to_owned);
    let message = message.map(|message| format!(": {message}")).unwrap_or_default();
    let text = format!("AWS answered {action} with {code}{message}");
    match status {
        _ if status == 429 || RETRY_LATER.contains(&code.as_str()) => Failure::Busy(text),
        // Its message differs from call to call, and would make one caveat into many.
        _ if DENIED.contains(&code.as_str()) => {
            Failure::Refused(format!("AWS denies {action}; allow it in holdfast's IAM policy"))
        }
        400..500 if status != 408 => Failure::Refused(text),
        _ => Failure::Unknown(text),
    }
}

/// There is no answer that can be read.
pub(super) fn no_answer(action: &str, error: &(dyn Error + 'static)) -> Failure {
    let is_of_connecting = |cause: &(dyn Error + 'static)| {
        cause.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect)
    };
    let cause = root_cause(error);
    if causes(error).any(<dyn Error>::is::<CredentialsError>) {
        let remedy = "give holdfast an IAM role or an access key";
        Failure::Busy(format!("found no AWS credentials ({cause}); {remedy}"))
    } else if causes(error).any(is_of_connecting) {
        Failure::Busy(format!("cannot reach AWS for {action}: {cause}"))
    } else {
        Failure::Unknown(format!("AWS gave no usable answer to {action}: {cause}"))
    }
}

/// An answer lacks what AWS always sends.
pub(super) fn required<T>(value: Option<T>, what: &str) -> Result<T, Failure> {
    value.ok_or_else(|| Failure::Unknown(format!("AWS's answer lacks {what}")))
}
