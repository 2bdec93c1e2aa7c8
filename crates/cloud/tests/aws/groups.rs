//! Which groups a survey has, what is in them, and what it costs.

use holdfast_protocol::cloud::{Hook, InstanceState, SelectedBy};
use holdfast_testkit::aws::{Fault, Launch, Loss};

use super::*;

const LIST: &str = "DescribeAutoScalingGroups";

fn sizes(snapshot: &CloudSnapshot) -> Vec<(&str, usize, usize, usize)> {
    snapshot.groups.iter().flatten().map(|own| (own.name.as_str(), own.min, own.target, own.max)).collect()
}

#[tokio::test]
async fn filters_and_names_add_up_over_short_pages() {
    let odd = "a b&c=<d>+é";
    let groups = [
        Group::new("both", 1).tagged("on", "yes").tagged("team", odd),
        Group::new("first", 2).tagged("on", "").tagged("team", odd),
        Group::new("half", 1).tagged("on", "").tagged("team", "other"),
        Group::new("second", 3).tagged("on", "yes"),
        Group::new(odd, 4),
        Group::new("stranger", 1),
    ];
    let (by_team, by_name) = (format!("asg:tag=on,team={odd}"), format!("2:50:{odd}"));
    let discover = "node-group-auto-discovery";
    let flags = [
        (discover, by_team.as_str()),
        (discover, "asg:tag=on=yes"),
        ("nodes", &by_name),
        ("nodes", "1:5:both"),
    ];
    let rig = Rig::selecting(groups, &flags).await;
    rig.aws.shorten_pages(1);

    let snapshot = rig.snapshot().await;
    assert_eq!(
        sizes(&snapshot),
        [(odd, 2, 4, 10), ("both", 1, 1, 5), ("first", 0, 2, 10), ("second", 0, 3, 10)]
    );
    assert_eq!(snapshot.caveats, [""; 0]);
    assert!(snapshot.groups.unwrap().iter().all(|group| group.template.is_some()));
}

#[tokio::test]
async fn a_group_says_how_it_was_selected_and_which_cluster_its_tags_name() {
    const ENABLED: &str = "k8s.io/cluster-autoscaler/enabled";
    let groups = [
        Group::new("a", 0).tagged(ENABLED, "true").tagged("k8s.io/cluster-autoscaler/prod", "owned"),
        Group::new("b", 0).tagged(ENABLED, "true").tagged("eks:cluster-name", "staging"),
        Group::new("c", 0).tagged(ENABLED, "true"),
    ];
    let (discover, broad) = ("node-group-auto-discovery", format!("asg:tag={ENABLED}"));
    let flags =
        [(discover, &*broad), (discover, "asg:tag=k8s.io/cluster-autoscaler/prod"), ("nodes", "0:1:c")];
    let groups = Rig::selecting(groups, &flags).await.snapshot().await.groups.unwrap();
    let found: Vec<_> =
        groups.iter().map(|group| (group.selected_by, group.cluster_tags.to_string())).collect();
    let expected =
        [(SelectedBy::ClusterTag, "prod"), (SelectedBy::OtherTags, "staging"), (SelectedBy::Name, "")];
    assert_eq!(found, expected.map(|(selected_by, cluster)| (selected_by, cluster.to_owned())));
    assert!(groups.iter().all(|group| group.created.is_some()));
}

#[tokio::test]
async fn the_hook_of_eks_holds_an_instance_for_fifteen_minutes() {
    let rig = Rig::workers(1).await;
    rig.aws.add_hook(WORKERS, "Terminate-LC-Hook", 1800);
    assert_eq!(rig.group().await.hooks[0].unattended_timeout(), Duration::from_secs(900));
}

#[tokio::test]
async fn many_named_groups_are_read_in_full_and_then_cost_a_call_per_hundred() {
    let flags: Vec<String> = (0..120).map(|index| format!("0:9:g{index}")).collect();
    let flags: Vec<_> = flags.iter().map(|flag| ("nodes", flag.as_str())).collect();
    let rig = Rig::selecting((0..120).map(|index| Group::new(&format!("g{index}"), 1)), &flags).await;
    // A slow machine leaves some details to the next survey.
    while !rig.snapshot().await.caveats.is_empty() {
        assert!(rig.count("*") < 1000, "the details are never complete");
    }

    let before = rig.count("*");
    assert_eq!(sizes(&rig.snapshot().await).len(), 120);
    assert_eq!(rig.count("*") - before, 2);
}

#[tokio::test]
async fn what_selects_nothing_is_a_caveat() {
    let flags = [("nodes", "0:5:wrokers"), ("node-group-auto-discovery", "asg:tag=on,team=a")];
    let snapshot = Rig::selecting([Group::new(WORKERS, 1)], &flags).await.snapshot().await;
    assert_eq!(snapshot.groups, Ok(Vec::new()));
    let [by_tags, by_name] = &snapshot.caveats[..] else { panic!("{snapshot:?}") };
    assert!(by_tags.contains("has the tags on,team=a;") && by_name.contains("group wrokers; check --nodes"));
}

#[tokio::test]
async fn a_configuration_that_cannot_work_is_refused() {
    let (aws, nodes) = (Aws::start(), ("nodes", "0:1:a"));
    assert!(matches!(connect(aws.endpoint(), &[]).await, Err(Error::NoGroups)));
    assert!(matches!(
        connect(aws.endpoint(), &[nodes, ("cloud-config", "a")]).await,
        Err(Error::NeedlessConfig)
    ));
    let without_scheme = aws.endpoint().trim_start_matches("http://");
    assert!(matches!(connect(without_scheme, &[nodes]).await, Err(Error::Endpoint(_))));
    assert!(matches!(Cloud::connect(&Settings::default().autoscaler).await, Err(Error::NoProvider)));
}

#[tokio::test]
async fn only_members_are_listed() {
    use InstanceState::*;
    let rig = Rig::workers(1).await;
    rig.aws.edit_group(WORKERS, |group| group.suspended.push("Launch".to_owned()));
    let machine = rig.aws.machines(WORKERS).remove(0);
    for (lifecycle, state) in [
        ("Pending:Wait", Some(Running)),
        ("SomethingNew", Some(Running)),
        ("Terminating:Proceed", Some(Terminating)),
        ("Terminating:Retained", Some(Retained)),
        ("Terminated", Some(Terminating)),
        ("Standby", None),
        ("Detaching", None),
        ("Warmed:Terminating:Wait", None),
    ] {
        rig.aws.set_state(&machine.id, lifecycle);
        let group = rig.group().await;
        assert_eq!(group.instances.first().map(|own| own.state.clone()), state, "{lifecycle}");
        assert!(group.instances.iter().all(|own| own.provider_id == machine.provider_id()));
    }
}

#[tokio::test]
async fn a_group_rebalances_unless_that_or_launching_is_suspended() {
    let rig = Rig::workers(2).await;
    for (process, rebalances) in [("HealthCheck", true), ("AZRebalance", false), ("Launch", false)] {
        rig.aws.edit_group(WORKERS, |group| group.suspended = vec![process.to_owned()]);
        assert_eq!(rig.group().await.is_prone_to_rebalance(), rebalances, "{process}");
        let suspension = rig.group().await.launch_suspension.clone();
        assert_eq!(suspension.as_deref(), (process == "Launch").then_some("a test says so"));
    }
}

#[tokio::test]
async fn a_new_hook_is_known_as_soon_as_it_holds_an_instance() {
    let rig = Rig::workers(1).await;
    assert_eq!(rig.group().await.hooks, []);
    rig.aws.add_hook(WORKERS, "drain", 300);
    rig.aws.take(&rig.id(0), Loss::Spot);

    let group = rig.group().await;
    let [heartbeat_timeout, total_timeout] = [300, 30_000].map(Duration::from_secs);
    assert_eq!(group.hooks, [Hook { name: "drain".into(), heartbeat_timeout, total_timeout }]);
    assert_eq!(group.instances[0].state, InstanceState::Hooked);
    rig.group().await;
    assert_eq!(rig.count("DescribeLifecycleHooks"), 2);
}

#[tokio::test]
async fn a_group_that_counts_weights_is_fixed_at_its_size() {
    let rig =
        Rig::with([Group { launch: Launch::Mixed(vec![("m5.xlarge", 4)]), ..Group::new(WORKERS, 2) }]).await;
    let snapshot = rig.snapshot().await;
    assert_eq!(sizes(&snapshot), [(WORKERS, 2, 2, 2)]);
    assert!(snapshot.caveats[0].contains("not a number of instances"));
    assert!(matches!(rig.call(CloudAction::Grow { to: 3 }).await, CloudReply::Refused(_)));
}

#[tokio::test]
async fn a_listing_is_tried_again_and_is_whole_or_an_error() {
    let rig = Rig::workers(1).await;
    rig.aws.fail(LIST, Fault::Throttle, 1);
    assert_eq!(rig.group().await.target, 1);

    for (fault, words) in [
        (Fault::Throttle, "with Throttling: Rate exceeded"),
        (Fault::Deny, "denies autoscaling:DescribeAutoScalingGroups; allow it"),
        (Fault::ServerError, "with InternalFailure"),
        (Fault::DropReply, "no usable answer"),
    ] {
        rig.aws.fail(LIST, fault, ALWAYS);
        let error = rig.snapshot().await.groups.unwrap_err();
        assert!(error.contains(words), "{error}");
        rig.aws.heal();
    }
    assert_eq!(rig.group().await.target, 1);
}

#[tokio::test]
async fn a_missing_permission_is_one_caveat_and_is_seldom_tried_again() {
    for action in [
        "autoscaling:DescribeLifecycleHooks",
        "autoscaling:DescribeScalingActivities",
        "ec2:DescribeLaunchTemplateVersions",
        "ec2:DescribeInstanceTypes",
    ] {
        let mut rig = Rig::with([Group::new(WORKERS, 1), Group::new("more", 0)]).await;
        let (_, on_wire) = action.split_once(':').unwrap();
        rig.aws.fail(on_wire, Fault::Deny, ALWAYS);
        let first = rig.snapshot().await;
        assert_eq!(sizes(&first).len(), 2);
        let [caveat] = &first.caveats[..] else { panic!("{first:?}") };
        assert!(
            caveat.ends_with(&format!("AWS denies {action}; allow it in holdfast's IAM policy")),
            "{caveat}"
        );

        let asked = rig.count(on_wire);
        rig.aws.take(&rig.id(0), Loss::Spot);
        assert_eq!((rig.snapshot().await.caveats, rig.count(on_wire)), (first.caveats, asked));

        rig.aws.heal();
        rig.skip_minutes(5);
        assert!(rig.group().await.template.is_some());
    }
}

#[tokio::test]
async fn throttled_details_wait_their_turn_and_what_was_read_is_kept() {
    let mut rig = Rig::with((0..9).map(|index| Group::new(&format!("g{index}"), 1))).await;
    let templates = "DescribeLaunchTemplateVersions";
    let complete = rig.snapshot().await.groups;
    rig.aws.fail(templates, Fault::Throttle, ALWAYS);
    rig.skip_minutes(10);

    let strained = rig.snapshot().await;
    assert_eq!((strained.groups, rig.count(templates)), (complete, 9 + 4));
    assert!(strained.caveats[0].contains("RequestLimitExceeded"));
    rig.aws.heal();
    rig.skip_minutes(1);
    rig.group().await;
    assert_eq!(rig.count(templates), 9 + 4 + 9);
}

#[tokio::test]
async fn a_detail_that_hangs_costs_only_itself() {
    let rig = Rig::workers(1).await;
    rig.aws.fail("DescribeLifecycleHooks", Fault::Hang, ALWAYS);
    let snapshot = rig.snapshot().await;
    assert!(snapshot.groups.unwrap()[0].template.is_some());
    assert!(
        snapshot.caveats[0].contains("hooks of workers") && snapshot.caveats[0].contains("did not answer")
    );
}
