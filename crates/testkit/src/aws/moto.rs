//! moto in server mode: somebody else's reading of AWS's protocol.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use http::Request;
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde::Deserialize;
use tempfile::TempDir;

use super::{Group, KEY, Launch, Machine, REGION};
use crate::{Process, wait_until};

/// `scripts/test` sets this to the folder that has `moto_server`.
const BINARIES: &str = "HOLDFAST_TEST_MOTO";

const AUTO_SCALING: (&str, &str) = ("autoscaling", "2011-01-01");
const EC2: (&str, &str) = ("ec2", "2016-11-15");
/// One of the images that moto has from the start.
const IMAGE: &str = "ami-12c6146b";

/// It puts all of a group's instances in one zone, and takes a terminated one off the list at once.
pub struct Moto {
    endpoint: String,
    _server: Process,
    _folder: TempDir,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Answer {
    describe_auto_scaling_groups_result: Groups,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Groups {
    auto_scaling_groups: List<Described>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Described {
    desired_capacity: usize,
    instances: List<Machine>,
}

#[derive(Deserialize)]
struct List<T> {
    #[serde(default = "Vec::new")]
    member: Vec<T>,
}

impl Moto {
    pub fn start() -> Self {
        let binaries =
            std::env::var_os(BINARIES).unwrap_or_else(|| panic!("{BINARIES} is not set: run scripts/test"));
        let address = TcpListener::bind("127.0.0.1:0").and_then(|own| own.local_addr()).expect("a free port");
        let folder = TempDir::with_prefix("holdfast-").expect("a temporary folder");
        let endpoint = format!("http://{address}");
        let mut command = Command::new(Path::new(&binaries).join("moto_server"));
        command.args(["--host=127.0.0.1", &format!("--port={}", address.port())]).envs(super::env(&endpoint));
        let mut server = Process::start(command, &folder.path().join("moto.log"));
        wait_until("moto listens", || {
            assert!(server.is_running(), "moto has exited");
            std::net::TcpStream::connect(address).is_ok()
        });
        Self { endpoint, _server: server, _folder: folder }
    }

    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// The variables that point a child process here, and at nothing else.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        super::env(&self.endpoint)
    }

    /// With a launch template of the same name.
    pub fn create_group(&self, group: Group) {
        assert!(
            group.launch == Launch::Template && group.suspended.is_empty(),
            "moto gets only plain groups"
        );
        let template = [
            ("LaunchTemplateName", group.name.as_str()),
            ("LaunchTemplateData.ImageId", IMAGE),
            ("LaunchTemplateData.InstanceType", &group.instance_type),
        ];
        self.call(EC2, "CreateLaunchTemplate", &template);

        let mut fields = vec![
            ("AutoScalingGroupName".to_owned(), group.name.clone()),
            ("LaunchTemplate.LaunchTemplateName".to_owned(), group.name),
            ("LaunchTemplate.Version".to_owned(), "$Latest".to_owned()),
            ("MinSize".to_owned(), group.min.to_string()),
            ("MaxSize".to_owned(), group.max.to_string()),
            ("DesiredCapacity".to_owned(), group.desired.to_string()),
        ];
        fields.extend((1..).map(|index| format!("AvailabilityZones.member.{index}")).zip(group.zones));
        for (index, (key, value)) in (1..).zip(group.tags) {
            fields.extend([
                (format!("Tags.member.{index}.Key"), key),
                (format!("Tags.member.{index}.Value"), value),
            ]);
        }
        self.call(AUTO_SCALING, "CreateAutoScalingGroup", &fields);
    }

    pub fn desired(&self, group: &str) -> usize {
        self.describe(group).desired_capacity
    }

    pub fn machines(&self, group: &str) -> Vec<Machine> {
        self.describe(group).instances.member
    }

    fn describe(&self, group: &str) -> Described {
        let xml = self.call(
            AUTO_SCALING,
            "DescribeAutoScalingGroups",
            &[("AutoScalingGroupNames.member.1", group)],
        );
        let answer: Answer = quick_xml::de::from_str(&xml).unwrap_or_else(|error| panic!("{error}: {xml}"));
        let mut groups = answer.describe_auto_scaling_groups_result.auto_scaling_groups.member;
        groups.pop().unwrap_or_else(|| panic!("there is no group {group}"))
    }

    fn call(
        &self,
        (service, version): (&str, &str),
        action: &str,
        fields: &[(impl AsRef<str>, impl AsRef<str>)],
    ) -> String {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs([("Action", action), ("Version", version)]).extend_pairs(fields);
        // It reads the service and the region from here, and checks no signature.
        let signature = format!(
            "AWS4-HMAC-SHA256 Credential={KEY}/20250101/{REGION}/{service}/aws4_request, SignedHeaders=host, Signature=0"
        );
        let request = Request::post(&self.endpoint)
            .header("authorization", signature)
            .header("content-type", "application/x-www-form-urlencoded")
            .body(form.finish())
            .expect("a request");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
        runtime.block_on(async {
            let client = Client::builder(TokioExecutor::new()).build_http();
            let (head, body) = client.request(request).await.expect("an answer").into_parts();
            let text =
                String::from_utf8_lossy(&body.collect().await.expect("a body").to_bytes()).into_owned();
            assert!(head.status.is_success(), "moto refused {action}: {text}");
            text
        })
    }
}
