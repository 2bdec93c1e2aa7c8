//! Sends the autoscaler's calls to the cloud. Each is sent promptly or not at all, and never twice.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use holdfast_cloud::Cloud;
use holdfast_kube::clock::Clock;
use holdfast_model::text::printable;
use holdfast_model::{Kind, Time};
use holdfast_protocol::cloud::{CloudAction, CloudCall, CloudReply};
use holdfast_protocol::election::Fence;
use holdfast_protocol::{Input, REQUEST_TIMEOUT};
use tokio::sync::watch;
use tracing::{info, warn};

use crate::message::TaskContext;

/// Sends cloud calls, and returns each reply as a message.
pub(crate) struct CloudCaller {
    cloud: Cloud,
    /// The kinds on which the loops' decisions rest.
    watched: Vec<Kind>,
    /// Changes whenever the watch of one of those kinds goes down.
    watch_down: watch::Sender<()>,
}

impl CloudCaller {
    pub(crate) fn new(cloud: Cloud, watched: Vec<Kind>) -> Self {
        Self { cloud, watched, watch_down: watch::Sender::new(()) }
    }

    pub(crate) fn send(&self, context: &TaskContext, call: CloudCall, decided: Time, fence: Fence) {
        let (cloud, clock, watch_down) = (self.cloud.clone(), context.clock, self.watch_down.subscribe());
        context.spawn(async move {
            let reply = while_current(cloud.call(&call), clock, decided, fence, watch_down).await;
            log(&call, &reply);
            Input::CloudReply(call.id, reply)
        });
    }

    /// Abandons the calls in flight, if decisions depend on this kind.
    pub(crate) fn on_watch_down(&self, kind: Kind) {
        if self.watched.contains(&kind) {
            self.watch_down.send_replace(());
        }
    }
}

/// Drops the call once its decision is stale, even if it has begun: a provider reads before it writes, so the write
/// may still be prevented.
async fn while_current(
    call: impl Future<Output = CloudReply>,
    clock: Clock,
    decided: Time,
    fence: Fence,
    mut watch_down: watch::Receiver<()>,
) -> CloudReply {
    const WATCH_DOWN: &str = "a watch went down";
    if watch_down.has_changed().unwrap_or(true) {
        return CloudReply::Busy(WATCH_DOWN.into());
    }
    if clock.now() > fence.send_by.min(decided + REQUEST_TIMEOUT / 2) {
        return CloudReply::Busy("it could not be sent in time".into());
    }
    let (deadline, mut call) = (fence.send_by.min(decided + REQUEST_TIMEOUT), pin!(call));
    let too_late = || CloudReply::Unknown("no answer in time".into());
    // A suspended process may wake for its sockets before its timers, so each poll checks the clock.
    let is_late = || clock.now() >= deadline;
    let steps = poll_fn(|task| if is_late() { Poll::Ready(too_late()) } else { call.as_mut().poll(task) });
    tokio::select! {
        biased;
        _ = watch_down.changed() => CloudReply::Unknown(WATCH_DOWN.into()),
        reply = steps => reply,
        () = clock.sleep_until(Some(deadline)) => too_late(),
    }
}

fn log(CloudCall { group, action, .. }: &CloudCall, reply: &CloudReply) {
    let asked = match action {
        CloudAction::Grow { to } => format!("grow to {to}"),
        CloudAction::Shrink { to } => format!("shrink to {to}"),
        CloudAction::Terminate { instance, node: None } => format!("terminate {}", instance.id()),
        CloudAction::Terminate { instance, node: Some(node) } => {
            format!("terminate {}, the machine of {}", instance.id(), node.meta.name())
        }
        CloudAction::DecreaseTarget { .. }
        | CloudAction::SetNewInstanceProtection { .. }
        | CloudAction::SetInstanceProtection { .. } => action.verb(),
        CloudAction::SuspendRebalancing => "suspend zone rebalancing".to_owned(),
        CloudAction::KeepHookAlive { hook, instance } => {
            format!("keep the hook {hook} of {} alive", instance.id())
        }
        CloudAction::CompleteHook { hook, instance } => {
            format!("complete the hook {hook} of {}", instance.id())
        }
    };
    let asked = printable(format_args!("asked the group {group} to {asked}"));
    match reply {
        CloudReply::Done => info!("{asked}: done"),
        CloudReply::AlreadyLeaving => info!("{asked}: it was leaving already"),
        CloudReply::Busy(why) => warn!("{asked}: not done for now: {}", printable(why)),
        CloudReply::Refused(why) => warn!("{asked}: refused: {}", printable(why)),
        CloudReply::Unknown(why) => warn!("{asked}: it may or may not have been done: {}", printable(why)),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::Duration;

    use futures::FutureExt;
    use tokio::task::yield_now;

    use super::*;

    /// The reply to a call that reads and then writes, and whether it came to write.
    async fn outcome(
        age: Duration,
        before: fn(&watch::Sender<()>),
        between: fn(&watch::Sender<()>),
    ) -> (CloudReply, bool) {
        let (clock, (sender, watch_down), has_written) =
            (Clock::start(), watch::channel(()), Cell::new(false));
        let call = async {
            yield_now().await;
            has_written.set(true);
            CloudReply::Done
        };
        before(&sender);
        let mut reply = pin!(while_current(call, clock, clock.now() - age, Fence::NONE, watch_down));
        let early = reply.as_mut().now_or_never();
        between(&sender);
        (if let Some(early) = early { early } else { reply.await }, has_written.get())
    }

    #[tokio::test]
    async fn a_call_is_not_sent_late_or_after_sight_was_lost() {
        let (nothing, lose_watch) = (|_: &_| (), |sender: &watch::Sender<()>| sender.send_replace(()));
        assert_eq!(outcome(Duration::ZERO, nothing, nothing).await, (CloudReply::Done, true));
        assert!(matches!(outcome(REQUEST_TIMEOUT, nothing, nothing).await, (CloudReply::Busy(_), false)));
        assert!(matches!(outcome(Duration::ZERO, lose_watch, nothing).await, (CloudReply::Busy(_), false)));
        assert!(matches!(
            outcome(Duration::ZERO, nothing, lose_watch).await,
            (CloudReply::Unknown(_), false)
        ));
    }
}
