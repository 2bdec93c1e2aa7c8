//! The calls that change something: each is sent once at most, and its reply says what it can have done.

use std::mem::discriminant;

use holdfast_protocol::cloud::CloudAction::*;
use holdfast_protocol::cloud::CloudReply::*;
use holdfast_protocol::cloud::InstanceState;
use holdfast_testkit::aws::{Fault, Loss};

use super::*;

const SET: &str = "SetDesiredCapacity";
const TERMINATE: &str = "TerminateInstanceInAutoScalingGroup";

async fn terminate_first(rig: &Rig) -> CloudAction {
    Terminate { instance: rig.group().await.instances[0].clone(), node: None }
}

#[tokio::test]
async fn growing_never_lowers_a_target() {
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
async fn growing_does_not_undo_a_raise_that_only_the_activities_show() {
    let rig = Rig::workers(2).await;
    let record = |what: &str| {
        for id in ["i-0aaaaaaaa", "i-0bbbbbbbb"] {
            rig.aws.record(WORKERS, jiff::Timestamp::now(), &format!("{what}: {id}"), "", "Successful");
        }
    };
    record("Launching a new EC2 instance");
    assert!(
        matches!(rig.call(Grow { to: 3 }).await, Busy(why) if why.contains("more instances than it lists"))
    );
    assert_eq!(rig.count(SET), 0);
    record("Detaching EC2 instance");
    assert_eq!((rig.call(Grow { to: 3 }).await, rig.aws.desired(WORKERS)), (Done, 3));
    rig.aws.fail("DescribeScalingActivities", Fault::Deny, 1);
    assert_eq!((rig.call(Grow { to: 4 }).await, rig.aws.desired(WORKERS)), (Done, 4));
}

fn protection(rig: &Rig, is_protected: bool) -> CloudAction {
    let instances = rig.aws.machines(WORKERS).into_iter().map(|machine| machine.id.into()).collect();
    SetInstanceProtection { instances, is_protected }
}

/// Two instances and a target of 5.
async fn short_group() -> Rig {
    let rig = Rig::workers(2).await;
    rig.aws.fail_launches(WORKERS, Some("There is no capacity."));
    assert_eq!(rig.call(Grow { to: 5 }).await, Done);
    rig
}

#[tokio::test]
async fn without_protection_a_target_is_not_lowered_while_an_activity_shows_a_launch() {
    let rig = short_group().await;
    assert_eq!((rig.call(DecreaseTarget { to: 4 }).await, rig.aws.desired(WORKERS)), (Done, 4));
    rig.aws.fail_launches(WORKERS, None);
    (2..4).for_each(|index| rig.aws.omit(&rig.id(index)));
    assert!(matches!(rig.call(DecreaseTarget { to: 2 }).await, Busy(why) if why.contains("is launching")));
    assert_eq!(rig.aws.desired(WORKERS), 4);

    let rig = short_group().await;
    rig.aws.record(WORKERS, jiff::Timestamp::now(), "Launching a new EC2 instance", "", "PreInService");
    assert!(matches!(rig.call(DecreaseTarget { to: 2 }).await, Busy(_)));
}

#[tokio::test]
async fn a_target_is_not_lowered_while_an_instance_is_pending_nor_below_the_instances() {
    let rig = short_group().await;
    for step in [protection(&rig, true), SetNewInstanceProtection { is_protected: true }] {
        assert_eq!(rig.call(step).await, Done);
    }
    assert!(rig.group().await.is_protected_from_scale_in());

    rig.aws.set_state(&rig.id(1), "Pending:Wait");
    assert!(matches!(rig.call(DecreaseTarget { to: 2 }).await, Busy(_)));
    rig.aws.set_state(&rig.id(1), "InService");
    for to in [1, 1, 4] {
        assert_eq!((rig.call(DecreaseTarget { to }).await, rig.aws.desired(WORKERS)), (Done, 2));
    }
    assert_eq!(rig.count(SET), 2);
}

#[tokio::test]
async fn a_launch_that_the_listing_hides_costs_no_instance() {
    let rig = short_group().await;
    for step in [SetNewInstanceProtection { is_protected: true }, protection(&rig, true)] {
        assert_eq!(rig.call(step).await, Done);
    }
    rig.aws.fail_launches(WORKERS, None);
    (2..5).for_each(|index| rig.aws.omit(&rig.id(index)));
    assert_eq!((rig.call(DecreaseTarget { to: 2 }).await, rig.aws.desired(WORKERS)), (Done, 2));
    let states: Vec<_> = rig.aws.machines(WORKERS).into_iter().map(|machine| machine.state).collect();
    assert_eq!(states, ["InService"; 5]);
}

#[tokio::test]
async fn protection_is_set_fifty_at_a_time_on_the_instances_in_service() {
    let rig = Rig::with([Group { max: 60, ..Group::new(WORKERS, 60) }]).await;
    rig.aws.set_state(&rig.id(0), "Pending");
    for (is_protected, count, calls) in [(true, 59, 2), (true, 59, 2), (false, 0, 4)] {
        assert_eq!(rig.call(protection(&rig, is_protected)).await, Done);
        let protected = rig.group().await.scale_in_protection.as_ref().unwrap().instances.len();
        assert_eq!((protected, rig.count("SetInstanceProtection")), (count, calls));
    }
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
    assert_eq!(rig.call(terminate.clone()).await, AlreadyLeaving);
    rig.aws.finish(&rig.id(0));
    assert_eq!(rig.call(terminate).await, AlreadyLeaving);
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
    assert_eq!(rig.call(terminate.clone()).await, AlreadyLeaving);
    rig.aws.heal();
    rig.aws.set_state(&rig.id(0), "Terminating:Retained");
    assert_eq!(rig.call(terminate.clone()).await, AlreadyLeaving);
    rig.aws.set_state(&rig.id(0), "Standby");
    assert!(matches!(rig.call(terminate).await, Refused(why) if why.ends_with("but Standby")));
    assert_eq!(rig.count(TERMINATE), 0);
}

#[tokio::test]
async fn an_instance_that_aws_replaces_unseen_costs_no_other() {
    for is_launching in [false, true] {
        let rig = Rig::workers(3).await;
        let (id, terminate) = (rig.id(0), terminate_first(&rig).await);
        if is_launching {
            rig.aws.hold_at_launch(&id);
        }
        rig.aws.freeze(&id);
        rig.aws.take(&id, Loss::HealthCheck);
        let reply = rig.call(terminate).await;
        assert!(if is_launching { matches!(reply, Busy(_)) } else { reply == AlreadyLeaving }, "{reply:?}");
        assert_eq!((rig.count(TERMINATE), rig.aws.desired(WORKERS)), (0, 3));
    }
}

#[tokio::test]
async fn an_instance_that_a_launch_hook_holds_is_terminated() {
    let rig = Rig::workers(2).await;
    let terminate = terminate_first(&rig).await;
    rig.aws.set_state(&rig.id(0), "Pending");
    assert!(matches!(rig.call(terminate.clone()).await, Busy(_)));
    rig.aws.hold_at_launch(&rig.id(0));
    assert_eq!((rig.call(terminate).await, rig.aws.desired(WORKERS)), (Done, 1));
}

#[tokio::test]
async fn a_termination_that_fails_leaves_the_protection_as_it_was() {
    for is_protected in [false, true] {
        let rig = Rig::workers(2).await;
        assert_eq!(rig.call(protection(&rig, is_protected)).await, Done);
        rig.aws.fail(TERMINATE, Fault::Deny, 1);
        assert!(matches!(rig.call(terminate_first(&rig).await).await, Refused(_)));
        assert_eq!(rig.aws.machines(WORKERS)[0].is_protected, is_protected);
    }
}

#[tokio::test]
async fn a_termination_waits_for_its_confirmation() {
    let rig = Rig::workers(2).await;
    let terminate = terminate_first(&rig).await;
    rig.aws.fail("SetInstanceProtection", Fault::DropReply, ALWAYS);
    assert!(matches!(rig.call(terminate.clone()).await, Busy(_)));
    rig.aws.heal();
    rig.aws.fail("SetInstanceProtection", Fault::Deny, ALWAYS);
    let reply = rig.call(terminate).await;
    assert!(
        matches!(&reply, Refused(why) if why.contains("denies autoscaling:SetInstanceProtection")),
        "{reply:?}"
    );
    assert_eq!(rig.count(TERMINATE), 0);
}

#[tokio::test]
async fn a_termination_that_keeps_failing_does_not_keep_a_launch_hook_alive() {
    let rig = Rig::workers(2).await;
    let terminate = terminate_first(&rig).await;
    rig.aws.hold_at_launch(&rig.id(0));
    rig.aws.fail(TERMINATE, Fault::Deny, ALWAYS);
    for _ in 0..6 {
        rig.group().await;
        assert!(matches!(rig.call(terminate.clone()).await, Refused(_) | Busy(_)));
    }
    assert_eq!((rig.count("RecordLifecycleActionHeartbeat"), rig.count(TERMINATE)), (3, 3));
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
    assert!(cloud.snapshot(Time::default()).await.groups.unwrap_err().starts_with("cannot reach AWS"));
    assert!(
        matches!(cloud.call(&call(SuspendRebalancing)).await, Busy(why) if why.starts_with("cannot reach AWS"))
    );
}

#[tokio::test]
async fn an_instance_that_is_back_from_the_warm_pool_has_not_left() {
    let (rig, now) = (Rig::workers(2).await, jiff::Timestamp::now());
    for id in ["i-0aaaaaaaa", "i-0bbbbbbbb"] {
        let earlier = now - std::time::Duration::from_secs(5);
        rig.aws.record(WORKERS, earlier, &format!("Terminating EC2 instance: {id}"), "", "Successful");
        rig.aws.record(
            WORKERS,
            now,
            &format!("Launching a new EC2 instance from warm pool: {id}"),
            "",
            "Successful",
        );
    }
    assert!(matches!(rig.call(Grow { to: 3 }).await, Busy(_)));
}
