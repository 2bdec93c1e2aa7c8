//! The names of the kubelet's systemd slices.

use crate::PodUid;

/// The slices that hold pods, below the root of the cgroup tree: Guaranteed, Burstable and BestEffort.
pub const QOS_SLICES: [&str; 3] =
    ["kubepods.slice", "kubepods.slice/kubepods-burstable.slice", "kubepods.slice/kubepods-besteffort.slice"];

/// The name of a pod's slice in one of `QOS_SLICES`. A dash would mean nesting.
pub fn slice_name(qos_slice: &str, pod: &str) -> String {
    format!("{}-pod{}.slice", stem(qos_slice), pod.replace('-', "_"))
}

/// The pod that a child of one of `QOS_SLICES` is for, if it is for one.
pub fn pod_of_slice(qos_slice: &str, name: &str) -> Option<PodUid> {
    let escaped = name.strip_prefix(stem(qos_slice))?.strip_prefix("-pod")?.strip_suffix(".slice")?;
    (!escaped.is_empty() && !escaped.contains('-')).then(|| escaped.replace('_', "-").into())
}

fn stem(qos_slice: &str) -> &str {
    qos_slice.rsplit('/').next().unwrap_or(qos_slice).trim_end_matches(".slice")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pods_slice_names_a_pod() {
        let [guaranteed, burstable, _] = QOS_SLICES;
        assert_eq!(slice_name(burstable, "a-b"), "kubepods-burstable-poda_b.slice");
        for qos in QOS_SLICES {
            assert_eq!(pod_of_slice(qos, &slice_name(qos, "a-b")).as_deref(), Some("a-b"));
        }
        for other in ["kubepods-burstable.slice", "kubepods-pod.slice", "kubepods-poda-b.slice", "a.scope"] {
            assert_eq!(pod_of_slice(guaranteed, other), None, "{other}");
        }
    }
}
