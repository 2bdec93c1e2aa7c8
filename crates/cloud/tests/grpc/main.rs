//! `externalgrpc` against a provider on loopback.

#![cfg(test)]

mod config;
mod server;

use std::sync::Arc;
use std::time::Duration;

use holdfast_cloud::{Cloud, Error};
use holdfast_model::{Key, Meta, Node, Resource, Time};
use holdfast_protocol::cloud::CloudAction::*;
use holdfast_protocol::cloud::CloudReply::*;
use holdfast_protocol::cloud::{CloudAction, CloudCall, CloudReply, InstanceState, NodeGroup};
use holdfast_protocol::{RequestId, Settings};
use tempfile::NamedTempFile;
use tonic::Code;

use crate::server::{Answer, Fields, Provider, double, int, message, text};

const TEMPLATE: &str = "NodeGroupTemplateNodeInfo";
const OPTIONS: &str = "NodeGroupGetOptions";
const INCREASE: &str = "NodeGroupIncreaseSize";
const DELETE: &str = "NodeGroupDeleteNodes";
const SECOND: i64 = 1_000_000_000;

async fn connect(config: impl AsRef<[u8]>) -> Result<Cloud, Error> {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, config).unwrap();
    let mut settings = Settings::default();
    settings.set("cloud-provider", "externalgrpc").unwrap();
    settings.set("cloud-config", file.path().to_str().unwrap()).unwrap();
    Cloud::connect(&settings.autoscaler).await
}

/// One group, `w`, with only the required methods.
fn furnish(provider: &Provider) {
    let instance = |id, state, error: &[Fields]| {
        message(1, &[text(1, id), message(2, &[int(1, state), message(2, error)])])
    };
    let instances = [
        instance("x://running", 1, &[text(1, "SLOW")]),
        instance("x://failed", 2, &[text(1, "QUOTA"), text(2, "none left")]),
        instance("x://leaving", 3, &[]),
        instance("x://booting", 2, &[]),
    ];
    provider.answer("NodeGroups", &[message(1, &[text(1, "w"), int(2, 1), int(3, 9)])]);
    provider.answer("NodeGroupTargetSize", &[int(1, 3)]);
    provider.answer("NodeGroupNodes", &instances);
    for method in ["Refresh", INCREASE, DELETE] {
        provider.answer(method, &[]);
    }
}

async fn start() -> (Provider, Cloud) {
    let provider = Provider::start(None);
    furnish(&provider);
    let cloud = connect(format!("address: {}", provider.address)).await.unwrap();
    (provider, cloud)
}

fn minute(count: u64) -> Time {
    Time::default() + Duration::from_secs(60 * count)
}

/// Of a survey that has no caveats.
async fn group(cloud: &Cloud, at: Time) -> Arc<NodeGroup> {
    let snapshot = cloud.snapshot(at).await;
    assert_eq!(snapshot.caveats, [""; 0]);
    snapshot.groups.unwrap().remove(0)
}

async fn call(cloud: &Cloud, action: CloudAction) -> CloudReply {
    cloud.call(&CloudCall { id: RequestId(1), group: "w".into(), action }).await
}

#[tokio::test]
async fn the_required_methods_are_enough() {
    use InstanceState::*;
    let (provider, cloud) = start().await;
    provider.set(OPTIONS, Answer::Error(Code::Unknown, "GetOptions not implemented"));
    let found = group(&cloud, minute(0)).await;
    assert_eq!((found.min, found.target, found.max, &found.template), (1, 3, 9, &None));
    let states: Vec<_> = found.instances.iter().map(|own| (own.id(), own.state.clone())).collect();
    let failed = Failed("QUOTA: none left".into());
    assert_eq!(
        states,
        [
            ("x://booting", Running),
            ("x://failed", failed),
            ("x://leaving", Terminating),
            ("x://running", Running)
        ]
    );

    assert_eq!(group(&cloud, minute(0)).await, found);
    assert_eq!([provider.requests("Refresh").len(), provider.requests(TEMPLATE).len()], [2, 1]);
}

#[tokio::test]
async fn a_template_is_read_from_the_old_field_or_the_new() {
    let cpu = |list, amount| message(list, &[text(1, "cpu"), message(2, &[text(1, amount)])]);
    let node = |allocatable| {
        [
            message(1, &[message(11, &[text(1, "os"), text(2, "linux")])]),
            message(2, &[message(5, &[text(1, "k"), text(2, "v"), text(3, "NoSchedule")])]),
            message(3, &[cpu(1, "4"), cpu(2, allocatable)]),
        ]
    };
    for field in [1, 2] {
        let (provider, cloud) = start().await;
        provider.answer(TEMPLATE, &[message(field, &node("3500m"))]);
        let found = group(&cloud, minute(0)).await.template.clone().unwrap();
        assert_eq!([&found.capacity, &found.allocatable].map(|own| own.amount(&Resource::Cpu)), [4000, 3500]);
        assert_eq!(
            format!("{} {}", found.meta.labels.get("os").unwrap(), found.taints[0]),
            "linux k=v:NoSchedule"
        );

        provider.answer(TEMPLATE, &[message(field, &node("lots"))]);
        let caveats = cloud.snapshot(minute(1)).await.caveats;
        assert!(
            caveats[0].contains("template of w") && caveats[0].contains("cpu: expected a quantity"),
            "{caveats:?}"
        );
    }
}

#[tokio::test]
async fn options_that_differ_from_the_defaults_are_overrides() {
    let old = |field, seconds| message(field, &[int(1, seconds * SECOND)]);
    let new = |field, seconds| message(field, &[int(1, seconds)]);
    for times in [[old(3, 90), new(8, 600)], [old(3, 600), new(8, 90)], [old(3, 90), old(4, 1200)]] {
        let (provider, cloud) = start().await;
        provider.answer(OPTIONS, &[message(1, &[double(1, 0.25), double(2, 0.5), times.concat()])]);
        let expected = [("scale-down-utilization-threshold", "0.25"), ("scale-down-unneeded-time", "90s")];
        assert_eq!(
            group(&cloud, minute(0)).await.overrides,
            expected.map(|(flag, value)| (flag.into(), value.into()))
        );

        let defaults = [
            double(1, 0.5),
            double(2, 0.5),
            old(3, 600),
            old(4, 1200),
            old(5, 900),
            new(8, 600),
            new(9, 1200),
            new(10, 900),
        ];
        assert_eq!(provider.requests(OPTIONS), [[text(1, "w"), message(2, &defaults)].concat()]);
    }
}

#[tokio::test]
async fn options_that_cannot_be_followed_narrow_a_group() {
    for (answer, bounds, words) in [
        (Answer::Error(Code::Internal, "oops"), (3, 9), "failed with Internal: oops"),
        (Answer::With(message(1, &[int(6, 1)])), (3, 3), "zeroOrMaxNodeScaling"),
    ] {
        let (provider, cloud) = start().await;
        provider.set(OPTIONS, answer);
        let snapshot = cloud.snapshot(minute(0)).await;
        assert!(snapshot.caveats[0].contains(words), "{snapshot:?}");
        assert_eq!(snapshot.groups.map(|groups| (groups[0].min, groups[0].max)), Ok(bounds));
    }
}

#[tokio::test]
async fn a_survey_is_whole_or_an_error() {
    for (method, answer, words) in [
        ("Refresh", Answer::Error(Code::Unavailable, "\x1b[2Jdown"), "Unavailable: \\u{1b}[2Jdown"),
        ("NodeGroupNodes", Answer::Error(Code::Unimplemented, ""), "NodeGroupNodes at 127.0.0.1"),
        ("NodeGroupNodes", Answer::With(vec![0xff]), "failed with Internal"),
        ("NodeGroupTargetSize", Answer::With(int(1, -1)), "gives w a size of -1"),
        ("NodeGroups", Answer::Never, "NodeGroups at 127.0.0.1"),
    ] {
        let (provider, cloud) = start().await;
        provider.set(method, answer);
        let error = cloud.snapshot(minute(0)).await.groups.unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

#[tokio::test]
async fn a_group_grows_by_what_it_lacks() {
    let (provider, cloud) = start().await;
    for to in [2, 3, 5] {
        assert_eq!(call(&cloud, Grow { to }).await, Done);
    }
    assert_eq!(provider.requests(INCREASE), [[int(1, 2), text(2, "w")].concat()]);
    for action in [Shrink { to: 1 }, SuspendRebalancing] {
        assert!(matches!(call(&cloud, action).await, Refused(_)));
    }
}

#[tokio::test]
async fn a_target_is_decreased_by_no_more_than_the_instances_that_a_fresh_read_lacks() {
    const DECREASE: &str = "NodeGroupDecreaseTargetSize";
    let (provider, cloud) = start().await;
    provider.answer(DECREASE, &[]);
    for target in [3, 7] {
        provider.answer("NodeGroupTargetSize", &[int(1, target)]);
        assert_eq!(call(&cloud, DecreaseTarget { to: 1 }).await, Done);
    }
    assert_eq!(provider.requests(DECREASE), [[int(1, -4), text(2, "w")].concat()]);
}

#[tokio::test]
async fn a_failed_instance_that_has_launched_after_all_is_not_deleted() {
    let (provider, cloud) = start().await;
    let instance = group(&cloud, minute(0)).await.instances[1].clone();
    provider.answer("NodeGroupNodes", &[message(1, &[text(1, "x://failed"), message(2, &[int(1, 1)])])]);
    assert!(matches!(call(&cloud, Terminate { instance, node: None }).await, Busy(_)));
    assert_eq!(provider.requests(DELETE).len(), 0);
}

#[tokio::test]
async fn an_increase_without_an_answer_is_not_repeated_before_it_shows() {
    let (provider, cloud) = start().await;
    provider.set(INCREASE, Answer::Error(Code::Unavailable, "lost"));
    for kind in ["Unknown", "Busy"] {
        assert!(format!("{:?}", call(&cloud, Grow { to: 4 }).await).starts_with(kind));
    }
    provider.answer("NodeGroupTargetSize", &[int(1, 4)]);
    assert_eq!((call(&cloud, Grow { to: 4 }).await, provider.requests(INCREASE).len()), (Done, 1));
}

#[tokio::test]
async fn only_an_instance_that_is_staying_is_deleted() {
    let (provider, cloud) = start().await;
    let [booting, failed, leaving, running] =
        group(&cloud, minute(0)).await.instances.clone().try_into().unwrap();
    let meta = Meta { labels: [("a", "b")].into_iter().collect(), ..Meta::named(Key::global("n1")) };
    let node = Arc::new(Node { meta, ..Node::default() });
    for (instance, node, reply) in
        [(running, Some(node), Done), (failed, None, Done), (leaving, None, AlreadyLeaving)]
    {
        assert_eq!(call(&cloud, Terminate { instance, node }).await, reply);
    }
    provider.answer("NodeGroupNodes", &[]);
    assert_eq!(call(&cloud, Terminate { instance: booting, node: None }).await, AlreadyLeaving);

    let stand_in = [text(1, "k8s.io/cluster-autoscaler/fake-node-reason"), text(2, "create-error")];
    let nodes = [
        [text(1, "x://running"), text(2, "n1"), message(3, &[text(1, "a"), text(2, "b")])],
        [text(1, "x://failed"), text(2, "x://failed"), message(4, &stand_in)],
    ];
    assert_eq!(provider.requests(DELETE), nodes.map(|node| [message(1, &node), text(2, "w")].concat()));
}

#[tokio::test]
async fn a_reply_says_what_the_call_can_have_done() {
    let error = |code| Answer::Error(code, "no");
    for (method, answer, kind, sent) in [
        ("NodeGroupTargetSize", error(Code::Unknown), "Busy", 0),
        (INCREASE, error(Code::ResourceExhausted), "Refused", 1),
        (INCREASE, error(Code::Unknown), "Unknown", 1),
        (INCREASE, error(Code::Unavailable), "Unknown", 1),
        (INCREASE, Answer::Never, "Unknown", 1),
    ] {
        let (provider, cloud) = start().await;
        provider.set(method, answer);
        let reply = format!("{:?}", call(&cloud, Grow { to: 4 }).await);
        assert!(reply.starts_with(kind) && provider.requests(INCREASE).len() == sent, "{reply}");
    }
}

#[tokio::test]
async fn a_provider_that_is_down_is_busy() {
    // Bound, so that no other test gets the port, but not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let cloud = connect(format!("address: {}", socket.local_addr().unwrap())).await.unwrap();
    assert!(cloud.snapshot(minute(0)).await.groups.unwrap_err().starts_with("cannot reach the provider at"));
    assert!(matches!(call(&cloud, Grow { to: 1 }).await, Busy(_)));
}
