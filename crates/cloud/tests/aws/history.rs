//! Why instances went, and when that is asked.

use holdfast_protocol::cloud::CloudReason::{self, *};
use holdfast_testkit::aws::Loss;

use super::*;

const ACTIVITIES: &str = "DescribeScalingActivities";
const STRANGE: &str = "At 2025-01-01T00:00:00Z an instance was <retired> & forgotten.";

fn reasons(group: &NodeGroup) -> Vec<(String, CloudReason)> {
    group.departures.iter().map(|own| (own.instance.to_string(), own.reason)).collect()
}

fn minutes_ago(minutes: u64) -> Timestamp {
    Timestamp::now() - Duration::from_secs(60 * minutes)
}

#[tokio::test]
async fn each_loss_has_its_reason_at_the_next_survey() {
    let rig = Rig::workers(2).await;
    rig.aws.shorten_pages(2);
    let mut expected = Vec::new();
    for (loss, reason) in [
        (Loss::HealthCheck, HealthCheck),
        (Loss::Spot, Spot),
        (Loss::InstanceRefresh, InstanceRefresh),
        (Loss::Request { shrinks: false }, Request { shrinks: false }),
        (Loss::Request { shrinks: true }, Request { shrinks: true }),
        (Loss::Other(STRANGE), Other),
    ] {
        assert_eq!(reasons(&*rig.group().await), expected);
        let id = rig.id(0);
        rig.aws.take(&id, loss);
        rig.aws.finish(&id);
        expected.push((id, reason));
    }
    expected.push((rig.id(0), TargetLowered));
    rig.aws.edit_group(WORKERS, |group| group.desired = 0);

    let group = rig.group().await;
    assert_eq!(reasons(&group), expected);
    assert_eq!(group.departures[5].detail, STRANGE);
}

#[tokio::test]
async fn rebalancing_is_linked_to_the_removal_that_provoked_it() {
    let rig = Rig::workers(4).await;
    for instance in rig.group().await.instances.iter().filter(|own| own.zone.as_deref() == Some("us-east-1b"))
    {
        assert_eq!(
            rig.call(CloudAction::Terminate { instance: instance.clone(), node: None }).await,
            CloudReply::Done
        );
    }
    let victim = rig.aws.rebalance(WORKERS).unwrap();

    let group = rig.group().await;
    let departure = group.departure_of(&victim.id).unwrap();
    assert_eq!(departure.reason, ZoneRebalance);
    assert!(departure.attribution(&group, |_| Some("b2".into())).why.ends_with("after the scale-down of b2"));
}

#[tokio::test]
async fn only_recent_terminations_that_went_ahead_are_departures() {
    let mut rig = Rig::workers(0).await;
    let [a, b, c, d, e] = ["a", "b", "c", "d", "e"].map(|digit| format!("i-{}", digit.repeat(17)));
    let lowered = |ids: &[&String]| {
        let chosen = ids.iter().map(|id| format!("  At T instance {id} was selected for termination."));
        format!("At T a user request explicitly set group desired capacity.{}", chosen.collect::<String>())
    };
    let record = |minutes, subject: &str, cause: String, status| {
        rig.aws.record(
            WORKERS,
            minutes_ago(minutes),
            &format!("Terminating EC2 instance{subject}"),
            &cause,
            status,
        );
    };
    record(130, &format!(": {a}"), lowered(&[&a]), "Successful");
    record(100, &format!(": {a}.  Status Reason: no"), lowered(&[&a, &b, &c]), "Failed");
    record(100, &format!(": {b}"), lowered(&[&a, &b, &c]), "Cancelled");
    record(
        100,
        &format!(": {c} - Waiting For ELB Connection Draining."),
        lowered(&[&a, &b, &c]),
        "InProgress",
    );
    record(10, "s", lowered(&[&d, &e]), "Successful");

    let departures = [c, d, e].map(|id| (id, TargetLowered));
    assert_eq!(reasons(&*rig.group().await), departures);
    rig.skip_minutes(30);
    assert_eq!(reasons(&*rig.group().await), departures[1..]);
}

#[tokio::test]
async fn a_failed_launch_shows_though_the_listing_stays_the_same() {
    let mut rig = Rig::workers(1).await;
    rig.aws.edit_group(WORKERS, |group| (group.desired, group.suspended) = (2, vec!["Launch".to_owned()]));
    assert_eq!(rig.group().await.launch_failure, None);

    rig.aws.fail_launches(WORKERS, Some("There is no capacity."));
    rig.aws.edit_group(WORKERS, |group| group.suspended.clear());
    rig.skip_minutes(2);
    assert_eq!(rig.group().await.launch_failure.as_ref().unwrap().1, "There is no capacity.");
}

#[tokio::test]
async fn activities_are_read_around_a_change_and_only_the_new_ones() {
    let mut rig = Rig::workers(1).await;
    rig.group().await;
    rig.skip_minutes(1);
    rig.group().await;
    assert_eq!(rig.count(ACTIVITIES), 1);

    // The record of this loss comes later than the loss.
    let id = rig.id(0);
    rig.aws.finish(&id);
    assert_eq!(rig.group().await.departures, []);
    rig.aws.record(
        WORKERS,
        minutes_ago(1),
        &format!("Terminating EC2 instance: {id}"),
        STRANGE,
        "Successful",
    );
    assert_eq!(reasons(&*rig.group().await), [(id, Other)]);

    rig.skip_minutes(2);
    rig.group().await;
    let calls = rig.aws.calls(ACTIVITIES);
    let bounds: Vec<Timestamp> =
        calls.iter().map(|call| call["Filters.member.1.Values.member.1"].parse().unwrap()).collect();
    assert!(bounds.len() == 3 && bounds[0] < minutes_ago(119) && bounds[2] > minutes_ago(30), "{bounds:?}");
}

#[tokio::test]
async fn a_cancelled_launch_is_a_failed_one_unless_it_was_for_the_warm_pool() {
    let rig = Rig::workers(0).await;
    let launch = "Launching a new EC2 instance: i-0123456789abcdef0.  Status Reason: a hook abandoned it";
    rig.aws.record(WORKERS, minutes_ago(9), launch, "", "Cancelled");
    rig.aws.record(WORKERS, minutes_ago(2), "Launching a new EC2 instance into warm pool", "", "Cancelled");
    let group = rig.group().await;
    let (at, why) = group.launch_failure.clone().unwrap();
    assert_eq!((why.as_str(), group.cancelled_launches.as_slice()), (launch, &[at][..]));
}

#[tokio::test]
async fn an_instance_that_is_back_from_the_warm_pool_is_no_longer_leaving() {
    let rig = Rig::with([Group { reuses_instances: true, ..Group::new(WORKERS, 1) }]).await;
    let id = rig.id(0);
    rig.aws.take(&id, Loss::Request { shrinks: true });
    rig.aws.set_state(&id, "Warmed:Stopped");
    let group = rig.group().await;
    assert!(group.reuses_instances && group.instances.is_empty() && group.departure_of(&id).is_some());

    rig.aws.edit_group(WORKERS, |group| (group.desired, group.suspended) = (1, vec!["Launch".to_owned()]));
    rig.aws.set_state(&id, "InService");
    let launch = format!("Launching a new EC2 instance from warm pool: {id}");
    rig.aws.record(WORKERS, Timestamp::now(), &launch, "", "Successful");
    let group = rig.group().await;
    assert_eq!((group.staying().count(), group.departure_of(&id)), (1, None));
}
