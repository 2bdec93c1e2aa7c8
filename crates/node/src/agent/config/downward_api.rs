//! The downward API: what a pod may know of itself.

use holdfast_model::{Amount, Quantity, Resource};

use super::PodConfig;
use crate::agent::spec::ResourceRef;

/// A line for each, with the value quoted as Go does it.
fn listed(pairs: impl Iterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> String {
    let quoted = |c: char| match c {
        '"' | '\\' | '\n' | '\r' | '\t' => c.escape_default().to_string(),
        _ if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        _ if c.is_control() => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    let line = |key: &str, value: &str| format!("{key}=\"{}\"", String::from_iter(value.chars().map(quoted)));
    pairs.map(|(key, value)| line(key.as_ref(), value.as_ref())).collect::<Vec<_>>().join("\n")
}

impl PodConfig<'_> {
    pub(super) fn field(self, path: &str) -> Result<String, String> {
        let (meta, annotations) = (&self.pod.model.meta, &self.pod.annotations);
        let subscript = |map: &str| path.strip_prefix(map)?.strip_prefix("['")?.strip_suffix("']");
        if let Some(key) = subscript("metadata.labels") {
            return Ok(meta.labels.get(key).map(ToString::to_string).unwrap_or_default());
        }
        if let Some(key) = subscript("metadata.annotations") {
            return Ok(annotations.get(key).cloned().unwrap_or_default());
        }
        let of_node = self.node.ips();
        Ok(match path {
            "metadata.name" => meta.name().to_string(),
            "metadata.namespace" => meta.namespace().to_string(),
            "metadata.uid" => meta.uid.to_string(),
            "metadata.labels" => listed(meta.labels.iter().map(|(key, value)| (key, value))),
            "metadata.annotations" => listed(annotations.iter()),
            "spec.nodeName" => self.node.options.node_name.to_string(),
            "spec.serviceAccountName" => self.pod.spec.service_account_name.to_string(),
            "status.hostIP" => of_node.first().cloned().unwrap_or_default(),
            "status.hostIPs" => of_node.join(","),
            "status.podIP" => self.addresses.first().cloned().unwrap_or_default(),
            "status.podIPs" => self.addresses.join(","),
            _ => return Err(format!("unsupported fieldPath: {path}")),
        })
    }

    /// The value of a `resourceFieldRef`, rounded up. A container without a limit is told the pod's, or else the node's.
    pub(super) fn resource(self, wanted: &ResourceRef, asking: &str) -> Result<String, String> {
        let container = &wanted.container_name;
        let size = self.size_of(if container.is_empty() { asking } else { container });
        let (side, name) = wanted.resource.split_once('.').unwrap_or_default();
        let resource = Resource::named(name);
        let amount = match side {
            "requests" => size.requests.amount(&resource),
            "limits" => {
                let limits = [&size.limits, &self.granted.pod_level.limits, &self.node.allocatable()];
                limits.iter().map(|all| all.amount(&resource)).find(|limit| *limit > 0).unwrap_or(0)
            }
            _ => return Err(format!("unsupported container resource: {}", wanted.resource)),
        };
        let whole: Amount = if resource == Resource::Cpu { 1000 } else { 1 };
        let divisor = wanted.divisor.parse::<Quantity>().map(|divisor| resource.amount_of(divisor));
        let divisor = divisor.ok().filter(|divisor| *divisor > 0).unwrap_or(whole);
        Ok(((amount + divisor - 1) / divisor).to_string())
    }
}
