//! The AWS provider against moto, which reads the protocol independently of the tests' own server.

use holdfast_cloud::{AwsEndpoint, Cloud};
use holdfast_model::{Resource, Time, well_known};
use holdfast_protocol::cloud::{CloudAction, CloudCall, CloudReply};
use holdfast_protocol::{RequestId, Settings};
use holdfast_testkit::aws::{Group, KEY, Moto, REGION};
use holdfast_testkit::eventually;
use tokio::runtime::Runtime;

#[test]
#[ignore = "needs moto: run scripts/test"]
fn groups_are_found_grown_and_shrunk_by_instance() {
    let moto = Moto::start();
    let of_type = |name: &str, instance_type: &str| Group {
        instance_type: instance_type.to_owned(),
        ..Group::new(name, 0)
    };
    moto.create_group(Group::new("workers", 2).in_zones("ab").tagged("on", "").tagged("team", "a"));
    moto.create_group(Group::new("strangers", 1).tagged("on", "").tagged("team", "b"));
    moto.create_group(of_type("gpus", "g4dn.12xlarge").tagged("on", "").tagged("team", "a"));
    moto.create_group(of_type("arm", "m6g.large"));

    let mut settings = Settings::default();
    settings.set("node-group-auto-discovery", "asg:tag=on,team=a").unwrap();
    settings.set("nodes", "0:3:arm").unwrap();
    let runtime = Runtime::new().unwrap();
    let endpoint = AwsEndpoint { url: moto.endpoint(), region: REGION, key: KEY };
    let cloud = runtime.block_on(Cloud::connect_to_aws(&settings.autoscaler, endpoint)).unwrap();
    let mut now = Time::from_millis(jiff::Timestamp::now().as_millisecond());
    let mut snapshot = || {
        eventually("a survey is complete", || {
            now = now + std::time::Duration::from_secs(60);
            let snapshot = runtime.block_on(cloud.snapshot(now));
            snapshot.groups.ok().filter(|_| snapshot.caveats.is_empty())
        })
    };
    let call = |action| {
        runtime.block_on(cloud.call(&CloudCall { id: RequestId(1), group: "workers".into(), action }))
    };

    let groups = snapshot();
    let shapes: Vec<_> = (groups.iter())
        .map(|group| {
            let node = group.template.as_ref().unwrap();
            let amounts = [Resource::Cpu, Resource::Memory, Resource::named("nvidia.com/gpu")];
            let amounts = amounts.map(|resource| resource.format(node.capacity.amount(&resource)));
            format!(
                "{} {} {}",
                group.name,
                node.meta.labels.get(well_known::ARCH).unwrap(),
                amounts.join(" ")
            )
        })
        .collect();
    assert_eq!(shapes, ["arm arm64 2 8Gi 0", "gpus amd64 48 192Gi 4", "workers amd64 4 16Gi 0"]);
    assert!(groups[2].is_prone_to_rebalance());

    for to in [4, 3] {
        assert_eq!((call(CloudAction::Grow { to }), moto.desired("workers")), (CloudReply::Done, 4));
    }
    let instance = &groups[2].instances[0];
    for reply in [CloudReply::Done, CloudReply::AlreadyLeaving] {
        let terminate = CloudAction::Terminate { instance: instance.clone(), node: None };
        assert_eq!((call(terminate), moto.desired("workers")), (reply, 3));
    }
    assert_eq!(call(CloudAction::SuspendRebalancing), CloudReply::Done);

    let workers = snapshot().remove(2);
    assert!(!workers.rebalances && workers.instances.len() == 3 && !workers.instances.contains(instance));
    let is_listed = |provider_id| workers.instances.iter().any(|own| own.provider_id == provider_id);
    assert!(moto.machines("workers").iter().all(|machine| is_listed(machine.provider_id())));

    for is_protected in [true, false] {
        let instances = workers.instances.iter().map(|instance| instance.id().into()).collect();
        assert_eq!(call(CloudAction::SetNewInstanceProtection { is_protected }), CloudReply::Done);
        assert_eq!(call(CloudAction::SetInstanceProtection { instances, is_protected }), CloudReply::Done);
        assert_eq!(call(CloudAction::DecreaseTarget { to: 1 }), CloudReply::Done);
        let after = snapshot().remove(2);
        assert_eq!((after.is_protected_from_scale_in(), after.target), (is_protected, 3));
        assert_eq!((after.created, &after.instances), (workers.created, &workers.instances));
        assert!(moto.machines("workers").iter().all(|machine| machine.is_protected == is_protected));
    }
}
