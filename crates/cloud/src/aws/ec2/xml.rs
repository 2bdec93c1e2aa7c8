//! The parts of EC2's answers that are read.

use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct Page<T> {
    #[serde(rename = "launchTemplateVersionSet", alias = "instanceTypeSet")]
    pub(super) list: List<T>,
    #[serde(rename = "nextToken")]
    pub(super) next_token: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct List<T> {
    #[serde(default = "Vec::new")]
    pub(super) item: Vec<T>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Version {
    pub(super) launch_template_data: TemplateData,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TemplateData {
    pub(super) instance_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct InstanceType {
    pub(super) processor_info: Processor,
    pub(super) v_cpu_info: Cpus,
    pub(super) memory_info: Memory,
    pub(super) gpu_info: Option<Gpus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Processor {
    pub(super) supported_architectures: List<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Cpus {
    pub(super) default_v_cpus: u32,
}

#[derive(Deserialize)]
pub(super) struct Memory {
    #[serde(rename = "sizeInMiB")]
    pub(super) size_in_mib: u64,
}

#[derive(Deserialize)]
pub(super) struct Gpus {
    pub(super) gpus: List<Gpu>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Gpu {
    pub(super) manufacturer: String,
    pub(super) count: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Rejection {
    pub(super) errors: Errors,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Errors {
    pub(super) error: Error,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Error {
    pub(super) code: String,
    pub(super) message: String,
}
