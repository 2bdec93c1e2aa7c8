//! What a group's next node would be.

use holdfast_model::Node;
use holdfast_testkit::aws::{Fault, Launch};

use super::*;

fn tagged(group: Group, tags: &[(&str, &str)]) -> Group {
    let tag = |group: Group, (key, value): &(&str, &str)| {
        group.tagged(&format!("k8s.io/cluster-autoscaler/node-template/{key}"), value)
    };
    tags.iter().fold(group, tag)
}

fn offer(node: &Node) -> String {
    let amounts =
        node.allocatable.iter().map(|(resource, amount)| format!("{resource}={}", resource.format(amount)));
    amounts.collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn the_type_comes_from_a_template_a_configuration_or_a_policy() {
    let (plain, arm, gpu) = (
        "pods=110 cpu=4 memory=16Gi",
        "pods=110 cpu=2 memory=8Gi",
        "pods=110 cpu=4 memory=16Gi nvidia.com/gpu=1",
    );
    for (launch, own_type, name, arch, resources) in [
        (Launch::Template, "g4dn.xlarge", "g4dn.xlarge", "amd64", gpu),
        (Launch::Configuration, "m6g.large", "m6g.large", "arm64", arm),
        (Launch::Mixed(vec![("m6g.large", 1), ("g4dn.xlarge", 1)]), "m5.xlarge", "m6g.large", "arm64", arm),
        (Launch::Mixed(Vec::new()), "m5.xlarge", "m5.xlarge", "amd64", plain),
    ] {
        let group =
            Group { launch, instance_type: own_type.to_owned(), ..Group::new(WORKERS, 0).in_zones("ab") };
        let node = Rig::with([group]).await.group().await.template.clone().unwrap();
        let labels = [
            ("kubernetes.io/arch", arch),
            ("kubernetes.io/os", "linux"),
            ("node.kubernetes.io/instance-type", name),
            ("topology.ebs.csi.aws.com/zone", "us-east-1a"),
            ("topology.kubernetes.io/region", REGION),
        ];
        assert_eq!((offer(&node).as_str(), &node.meta.labels), (resources, &labels.into_iter().collect()));
    }
}

#[tokio::test]
async fn tags_win_and_bad_ones_are_named() {
    let tags = [
        ("label/kubernetes.io/os", "windows"),
        ("taint/example.com/team", "ci:NoSchedule"),
        ("taint/bare", ":NoExecute"),
        ("taint/slip", "true"),
        ("resources/memory", "14Gi"),
        ("resources/ephemeral-storage", "20GB"),
        ("autoscaling-options/scaledownunneededtime", "1h"),
        ("autoscaling-options/scale-down-unready-time", "1h"),
    ];
    let snapshot = Rig::with([tagged(Group::new(WORKERS, 0), &tags)]).await.snapshot().await;
    let group = snapshot.groups.unwrap().remove(0);
    let node = group.template.as_ref().unwrap();
    assert_eq!(offer(node), "pods=110 cpu=4 memory=14Gi");
    assert_eq!(node.meta.labels.get("kubernetes.io/os").unwrap(), "windows");
    let taints: Vec<String> = node.taints.iter().map(ToString::to_string).collect();
    assert_eq!(taints, ["bare:NoExecute", "example.com/team=ci:NoSchedule"]);
    assert_eq!(group.overrides, [("scale-down-unneeded-time".into(), "1h".into())]);

    let [option, taint, resource] = &snapshot.caveats[..] else { panic!("{:?}", snapshot.caveats) };
    assert!(option.ends_with("did you mean \"scaledownunreadytime\"?"), "{option}");
    assert!(taint.contains("taint/slip=true of workers is ignored: expected VALUE:EFFECT"), "{taint}");
    assert!(resource.contains("=20GB of workers is ignored: expected a quantity"), "{resource}");
}

#[tokio::test]
async fn tags_alone_make_a_template_where_ec2_cannot_be_read() {
    let sized = tagged(Group::new("sized", 0), &[("resources/cpu", "1500m"), ("resources/memory", "4Gi")]);
    let rig = Rig::with([sized, Group::new(WORKERS, 0)]).await;
    rig.aws.fail("DescribeLaunchTemplateVersions", Fault::Deny, ALWAYS);
    let groups = rig.snapshot().await.groups.unwrap();
    let offers: Vec<_> = groups.iter().map(|group| group.template.as_deref().map(offer)).collect();
    assert_eq!(offers, [Some("pods=110 cpu=1500m memory=4Gi".to_owned()), None]);
}

#[tokio::test]
async fn an_unknown_type_spoils_no_other_group_and_a_correction_is_taken_up() {
    let mut rig = Rig::with([
        Group { instance_type: "m5.huge".to_owned(), ..Group::new("bad", 0) },
        Group::new("good", 0),
    ])
    .await;
    let snapshot = rig.snapshot().await;
    assert_eq!(
        snapshot.groups.unwrap().iter().map(|own| own.template.is_some()).collect::<Vec<_>>(),
        [false, true]
    );
    assert!(
        snapshot.caveats[0].contains("instance type m5.huge")
            && snapshot.caveats[0].contains("InvalidInstanceType")
    );

    rig.aws.edit_group("bad", |group| group.instance_type = "m5.xlarge".to_owned());
    rig.skip_minutes(10);
    assert!(rig.group().await.template.is_some());
    assert_eq!(rig.count("DescribeInstanceTypes"), 2);
}
