//! Our CRI messages, held to the descriptor that is compiled into the stock kubelet. The kubelet is only read.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_testkit::binary;
use prost::Message;
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FileDescriptorProto};

/// Each call that we make, with the names of our request and response. `()` is a message with no fields.
const CALLS: &str = "
    Version () Version
    Status StatusRequest StatusResponse
    RuntimeConfig () RuntimeConfigResponse
    UpdateRuntimeConfig UpdateRuntimeConfig ()
    ListPodSandbox ListSandboxes Sandboxes
    PodSandboxStatus Id SandboxStatusResponse
    RunPodSandbox RunSandbox Id
    StopPodSandbox Id ()
    RemovePodSandbox Id ()
    ListContainers ListContainers Containers
    ContainerStatus Id ContainerStatusResponse
    CreateContainer CreateContainer Id
    StartContainer Id ()
    StopContainer StopContainer ()
    RemoveContainer Id ()
    ReopenContainerLog Id ()
    UpdateContainerResources UpdateContainer ()
    ExecSync ExecSync ExecSyncResponse
    Exec Exec Url
    Attach Attach Url
    PortForward PortForward Url
    ListContainerStats ListStats AllStats
    ImageFsInfo () Filesystems
    ImageStatus AboutImage ImageStatusResponse
    ListImages () Images
    PullImage PullImage Id
    RemoveImage AboutImage ()";

/// A field of one of our messages.
struct Field<'a> {
    tag: i32,
    name: &'a str,
    /// The innermost name of its Rust type.
    rust_type: &'a str,
    /// As prost spells it, such as `message, repeated`.
    form: &'a str,
}

fn our_messages(source: &str) -> BTreeMap<&str, Vec<Field<'_>>> {
    let table = source.split_once("\nmessages! {").unwrap().1.split_once("\n}\n").unwrap().0;
    let message = regex::Regex::new(r"(?m)^    (\w+) \{([^}]*)\}").unwrap();
    let field = regex::Regex::new(r"(\d+) (\w+): (?:\w+<)?(\w+)>? = \[([^\]]*)\]").unwrap();
    let fields = |body| {
        let found = field.captures_iter(body).map(|parts| parts.extract().1);
        found
            .map(|[tag, name, rust_type, form]| Field { tag: tag.parse().unwrap(), name, rust_type, form })
            .collect()
    };
    let messages: BTreeMap<_, Vec<_>> = message
        .captures_iter(table)
        .map(|parts| parts.extract().1)
        .map(|[name, body]| (name, fields(body)))
        .collect();
    assert_eq!(
        messages.values().flatten().count(),
        table.matches("= [").count(),
        "a field was not understood"
    );
    messages
}

/// Go keeps the descriptor as one run of bytes, from the file's name and package to its syntax.
fn descriptor_in(program: &[u8]) -> FileDescriptorProto {
    let (package, syntax) = (b"\x12\x0aruntime.v1\"", b"\x62\x06proto3");
    let from_package = &program[memchr::memmem::find(program, package).unwrap()..];
    let end = memchr::memmem::find(from_package, syntax).unwrap() + syntax.len();
    FileDescriptorProto::decode(&from_package[..end]).unwrap()
}

fn message_named<'a>(file: &'a FileDescriptorProto, full_name: &str) -> &'a DescriptorProto {
    file.message_type.iter().find(|message| full_name == format!(".runtime.v1.{}", message.name())).unwrap()
}

/// What is wrong with our messages, each of which must be reached from a call.
fn mismatches(source: &str, file: &FileDescriptorProto) -> Vec<String> {
    let ours = our_messages(source);
    let mut pairs = Vec::new();
    for line in CALLS.trim().lines() {
        let [call, request, response] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let mut methods = file.service.iter().flat_map(|service| &service.method);
        let method = methods.find(|method| method.name() == call).unwrap();
        pairs.extend([(request, method.input_type()), (response, method.output_type())]);
    }
    let (mut unreached, mut wrong): (BTreeSet<_>, _) = (ours.keys().copied().collect(), Vec::new());
    while let Some((name, full_name)) = pairs.pop() {
        unreached.remove(name);
        let real = message_named(file, full_name);
        for Field { tag, name: field_name, rust_type, form } in ours.get(name).into_iter().flatten() {
            let Some(field) = real.field.iter().find(|field| field.number() == *tag) else {
                wrong.push(format!("{name}.{field_name}: {full_name} has no tag {tag}"));
                continue;
            };
            let is_map = real
                .nested_type
                .iter()
                .any(|entry| field.type_name().ends_with(&format!(".{}", entry.name())));
            let real_form = match field.r#type() {
                _ if is_map => "btree_map".to_owned(),
                Type::Enum => "int32".to_owned(),
                other => other.as_str_name().trim_start_matches("TYPE_").to_lowercase(),
            };
            let is_misplaced = real.field.iter().any(|other| other.name() == *field_name && other != field);
            let is_list = field.label() == Label::Repeated && !is_map;
            if is_misplaced || !form.starts_with(&real_form) || is_list != form.ends_with("repeated") {
                wrong.push(format!(
                    "{name}.{field_name}: tag {tag} of {full_name} is {}, a {real_form}",
                    field.name()
                ));
            } else if real_form == "message" {
                pairs.push((rust_type, field.type_name()));
            }
        }
    }
    wrong.extend(unreached.iter().map(|name| format!("no call uses {name}")));
    wrong
}

#[test]
#[ignore = "needs a control plane: run scripts/test"]
fn each_field_has_the_tag_and_the_type_that_the_kubelet_knows() {
    let file = descriptor_in(&std::fs::read(binary("kubelet")).unwrap());
    let source = include_str!("../../crates/node/src/cri.rs");
    assert_eq!(mismatches(source, &file), [""; 0]);
    let swapped = source.replace("13 masked_paths", "14 masked_paths");
    assert!(mismatches(&swapped, &file)[0].contains("masked_paths"));
}
