//! Claims, volumes, storage classes and the CSI objects.

use holdfast_model::storage::{
    AccessMode, Attachment, Claim, CsiDriver, CsiNode, Disk, StorageCapacity, StorageClass, StorageTerms,
    Volume,
};
use holdfast_model::{
    Key, Meta, Name, NodeSelector, NodeSelectorTerm, Quantity, Requirement, SelectorOperator, well_known,
};

use super::annotation;
use super::constraints::{node_selector, selector, selector_or_nothing};
use crate::field::Field;

/// The volume plugins that are built into Kubernetes: the source, its field that names the disk, the provisioner, and
/// the CSI driver that has taken over, whose attach limit applies.
const IN_TREE: [(&str, &str, &str, &str); 7] = [
    ("awsElasticBlockStore", "volumeID", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("gcePersistentDisk", "pdName", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("azureDisk", "diskURI", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "volumeID", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("portworxVolume", "volumeID", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
    ("iscsi", "iqn", "kubernetes.io/iscsi", "kubernetes.io/iscsi"),
    ("rbd", "image", "kubernetes.io/rbd", "kubernetes.io/rbd"),
];

const ACCESS_MODES: [(&str, AccessMode); 4] = [
    ("ReadWriteOnce", AccessMode::ReadWriteOnce),
    ("ReadOnlyMany", AccessMode::ReadOnlyMany),
    ("ReadWriteMany", AccessMode::ReadWriteMany),
    ("ReadWriteOncePod", AccessMode::ReadWriteOncePod),
];

/// The in-tree source among the fields of `holder`: its name, its settings and its disk.
pub(super) fn in_tree_disk(holder: Field<'_>) -> Option<(&'static str, Field<'_>, Disk)> {
    IN_TREE.into_iter().find_map(|(plugin, id_field, _, driver)| {
        let source = holder.get(plugin).present()?;
        let [pool, id] = ["pool", id_field].map(|key| source.get(key).text().unwrap_or_default());
        let handle = if pool.is_empty() { id } else { format!("{pool}/{id}").into() };
        Some((plugin, source, Disk { driver: Name::new_static(driver), handle }))
    })
}

fn terms(root: Field<'_>, size: Field<'_>) -> StorageTerms {
    let spec = root.get("spec");
    let old_class = annotation(root, "volume.beta.kubernetes.io/storage-class").present();
    StorageTerms {
        class: old_class.unwrap_or(spec.get("storageClassName")).text(),
        bytes: size.get("storage").quantity().map_or(0, Quantity::units),
        modes: spec.get("accessModes").items().filter_map(|mode| mode.choice(&ACCESS_MODES)).collect(),
        block: spec.get("volumeMode").choice(&[("Filesystem", false), ("Block", true)]).unwrap_or(false),
        attributes_class: spec.get("volumeAttributesClassName").word(),
    }
}

pub(super) fn claim(meta: Meta, root: Field<'_>) -> Claim {
    let spec = root.get("spec");
    Claim {
        meta,
        terms: terms(root, spec.get("resources").get("requests")),
        selector: selector(spec.get("selector")).unwrap_or_default(),
        volume: spec.get("volumeName").word(),
        bound: annotation(root, "pv.kubernetes.io/bind-completed").is_set(),
        lost: root.get("status").get("phase").value == "Lost",
        selected_node: annotation(root, well_known::SELECTED_NODE).text(),
    }
}

pub(super) fn volume(meta: Meta, root: Field<'_>) -> Volume {
    let spec = root.get("spec");
    let text = |field: Field<'_>, key| field.get(key).text().unwrap_or_default();
    let disk = |csi| Disk { driver: text(csi, "driver"), handle: text(csi, "volumeHandle") };
    let csi_disk = spec.get("csi").present().map(disk);
    let key = |claim| Key::of(text(claim, "namespace"), text(claim, "name"));
    Volume {
        meta,
        terms: terms(root, spec.get("capacity")),
        claim: spec.get("claimRef").present().map(|claim| (key(claim), text(claim, "uid").into())),
        available: root.get("status").get("phase").text().is_none_or(|phase| phase == "Available"),
        affinity: node_selector(spec.get("nodeAffinity").get("required")),
        disk: csi_disk.or_else(|| Some(in_tree_disk(spec)?.2)),
    }
}

pub(super) fn class(meta: Meta, root: Field<'_>) -> StorageClass {
    let provisioner = root.get("provisioner").required_word();
    let successor = IN_TREE.into_iter().find(|(_, _, in_tree, _)| *in_tree == provisioner);
    let requirement = |expression: Field<'_>| Requirement {
        key: expression.get("key").required_word(),
        test: SelectorOperator::In(expression.get("values").words()),
    };
    let topologies = root.get("allowedTopologies").list(|term| NodeSelectorTerm {
        labels: term.get("matchLabelExpressions").items().map(requirement).collect(),
        name: Vec::new(),
    });
    let modes = [("Immediate", false), ("WaitForFirstConsumer", true)];
    let is_true = |key| annotation(root, key).text().is_some_and(|value| value == "true");
    StorageClass {
        meta,
        provisioner: successor.map_or(provisioner, |(.., driver)| Name::new_static(driver)),
        binds_late: root.get("volumeBindingMode").choice(&modes).unwrap_or(false),
        allowed_topologies: (!topologies.is_empty()).then_some(NodeSelector(topologies)),
        is_default: is_true("storageclass.kubernetes.io/is-default-class")
            || is_true("storageclass.beta.kubernetes.io/is-default-class"),
    }
}

pub(super) fn csi_node(meta: Meta, root: Field<'_>) -> CsiNode {
    let limit = |driver: Field<'_>| {
        Some((driver.get("name").required_word(), driver.get("allocatable").get("count").count()?))
    };
    CsiNode { meta, limits: root.get("spec").get("drivers").items().filter_map(limit).collect() }
}

pub(super) fn csi_driver(meta: Meta, root: Field<'_>) -> CsiDriver {
    let reports_capacity = root.get("spec").get("storageCapacity").flag();
    let attaches = root.get("spec").get("attachRequired").present().is_none_or(Field::flag);
    CsiDriver { meta, reports_capacity, attaches }
}

pub(super) fn capacity(meta: Meta, root: Field<'_>) -> StorageCapacity {
    let largest = root.get("maximumVolumeSize").present().unwrap_or(root.get("capacity"));
    let class = root.get("storageClassName").required_word();
    let nodes = selector_or_nothing(root.get("nodeTopology"));
    StorageCapacity { meta, class, nodes, largest_volume: largest.quantity().map(Quantity::units) }
}

pub(super) fn attachment(meta: Meta, root: Field<'_>) -> Attachment {
    let node = root.get("spec").get("nodeName").required_word();
    Attachment { meta, node, volume: root.get("spec").get("source").get("persistentVolumeName").word() }
}
