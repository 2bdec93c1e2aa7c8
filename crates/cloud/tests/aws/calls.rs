//! The calls that change something: each is sent once at most, and its reply says what it can have done.

use std::mem::discriminant;

use holdfast_model::CloudAction::*;
use holdfast_model::CloudReply::*;
use holdfast_model::InstanceState;
use holdfast_testkit::aws::{Fault, Loss};

use super::*;

const SET: &str = "SetDesiredCapacity";
const TERMINATE: &str = "TerminateInstanceInAutoScalingGroup";

async fn terminate_first(rig: &Rig) -> CloudAction {
    Terminate { instance: rig.group().await.instances[0].clone(), node: None }
}

#[tokio::test]
async fn a_target_is_only_ever_raised() {
    let rig = Rig::workers(2).await;
    for to in [4, 4, 3] {
        assert_eq!((rig.call(Grow { to }).await, rig.aws.desired(WORKERS)), (Done, 4));
    }
    assert!(matches!(rig.call(Shrink { to: 1 }).await, Refused(_)));
    assert_eq!(rig.count(SET), 1);
    assert!(matches!(rig.call(Grow { to: 11 }).await, Refused(why) if why.contains("ValidationError")));

    rig.aws.omit(WORKERS);
    assert!(matches!(rig.call(Grow { to: 5 }).await, Refused(why) if why.contains("no Auto Scaling group")));
    assert_eq!(rig.count(SET), 2);
}

#[tokio::test]
async fn a_change_is_never_repeated() {
    let reply = |kind: fn(_) -> CloudReply| discriminant(&kind("".into()));
    for (fault, kind, desired) in [
        (Fault::Throttle, reply(Busy), 3),
        (Fault::Deny, reply(Refused), 3),
        (Fault::ServerError, reply(Unknown), 3),
        (Fault::Hang, reply(Unknown), 3),
        (Fault::DropReply, reply(Unknown), 2),
    ] {
        let rig = Rig::workers(3).await;
        rig.aws.fail(TERMINATE, fault, 1);
        let answer = rig.call(terminate_first(&rig).await).await;
        assert_eq!(
            (discriminant(&answer), rig.count(TERMINATE), rig.aws.desired(WORKERS)),
            (kind, 1, desired),
            "{answer:?}"
        );
    }
}

#[tokio::test]
async fn asking_again_after_a_lost_reply_shrinks_the_group_once() {
    let rig = Rig::workers(3).await;
    rig.aws.shorten_pages(1);
    let terminate = terminate_first(&rig).await;
    rig.aws.fail(TERMINATE, Fault::DropReply, 1);
    assert!(matches!(rig.call(terminate.clone()).await, Unknown(_)));
    assert_eq!(rig.call(terminate.clone()).await, Done);
    rig.aws.finish(&rig.id(0));
    assert_eq!(rig.call(terminate).await, Done);
    assert_eq!((rig.count(TERMINATE), rig.aws.desired(WORKERS)), (1, 2));
}

#[tokio::test]
async fn only_an_instance_that_is_seen_to_serve_in_the_group_is_terminated() {
    let rig = Rig::workers(2).await;
    let terminate = terminate_first(&rig).await;
    let elsewhere = CloudCall { group: "other".into(), ..call(terminate.clone()) };
    assert!(matches!(rig.cloud.call(&elsewhere).await, Refused(why) if why.contains("belongs to workers")));

    for fault in [Fault::DropReply, Fault::Hang, Fault::Blank] {
        rig.aws.fail("DescribeAutoScalingInstances", fault, ALWAYS);
        assert!(matches!(rig.call(terminate.clone()).await, Busy(_)));
        rig.aws.heal();
    }
    rig.aws.omit(&rig.id(0));
    assert_eq!(rig.call(terminate.clone()).await, Done);
    rig.aws.heal();
    rig.aws.set_state(&rig.id(0), "Standby");
    assert!(matches!(rig.call(terminate).await, Refused(why) if why.ends_with("but Standby")));
    assert_eq!(rig.count(TERMINATE), 0);
}

#[tokio::test]
async fn a_hook_is_kept_alive_and_completed() {
    let rig = Rig::workers(1).await;
    rig.aws.add_hook(WORKERS, "drain", 3600);
    rig.aws.take(&rig.id(0), Loss::HealthCheck);
    let instance = rig.group().await.instances[0].clone();
    let keep_alive = KeepHookAlive { hook: "drain".into(), instance: instance.clone() };
    let complete = CompleteHook { hook: "drain".into(), instance };

    assert_eq!(rig.call(keep_alive.clone()).await, Done);
    assert_eq!(rig.group().await.instances[0].state, InstanceState::Hooked);
    assert_eq!([rig.call(complete.clone()).await, rig.call(complete).await], [Done, Done]);
    assert_eq!(rig.group().await.instances[0].state, InstanceState::Terminating);
    assert!(matches!(rig.call(keep_alive).await, Refused(_)));
}

#[tokio::test]
async fn rebalancing_alone_is_suspended() {
    let rig = Rig::workers(2).await;
    assert_eq!(rig.call(SuspendRebalancing).await, Done);
    assert_eq!(rig.aws.group(WORKERS).suspended, ["AZRebalance"]);
}

#[tokio::test]
async fn a_cloud_that_is_down_is_busy() {
    // Bound, so that no other test gets the port, but not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let cloud = connect(&format!("http://{}", socket.local_addr().unwrap()), &[("nodes", "0:1:workers")])
        .await
        .unwrap();
    assert!(cloud.survey(Time::default()).await.groups.unwrap_err().starts_with("cannot reach AWS"));
    assert!(
        matches!(cloud.call(&call(SuspendRebalancing)).await, Busy(why) if why.starts_with("cannot reach AWS"))
    );
}
