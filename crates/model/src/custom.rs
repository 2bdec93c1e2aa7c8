//! Other projects' kinds that own pods or scale them. To teach holdfast another, add a line to the table.
//!
//! Such a resource is read as the built-in object that behaves most like it, with the resource as that object's owner.

use crate::{Kind, Labels, Name};

/// What is known of one custom kind.
#[derive(Debug, PartialEq, Eq)]
pub struct CustomKind {
    pub name: &'static str,
    pub api_version: &'static str,
    pub plural: &'static str,
    pub shape: Shape,
    pub replacement: Replacement,
    /// Whether it has the scale subresource, without which a budget can only count with `minAvailable` as a number.
    pub has_scale: bool,
    /// Its operator moves the primary off a cordoned node, which lifts the budget that it keeps on that pod.
    pub switches_over: bool,
}

/// How a resource describes its pods.
#[derive(Debug, PartialEq, Eq)]
pub enum Shape {
    /// It has `spec.replicas` and `spec.template`.
    Template,
    /// Its operator makes a StatefulSet, or pods that act like one's.
    Operator(Operated),
    /// KEDA makes a HorizontalPodAutoscaler for it.
    ScaledObject,
    /// Only its pods tell.
    Opaque,
}

/// Where an operator's resource has the settings of its pods. `{}` stands for the resource's name.
#[derive(Debug, PartialEq, Eq)]
pub struct Operated {
    pub set_name: &'static str,
    pub labels: &'static [(&'static str, &'static str)],
    /// JSON pointers.
    pub replicas: &'static str,
    pub resources: &'static str,
    /// To the map that has `nodeSelector` and `tolerations`, and perhaps `affinity` and the like.
    pub scheduling: &'static str,
}

/// When an owner replaces a pod that is terminating.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replacement {
    AtOnce,
    /// The replacement has the same name.
    OnceGone,
    /// Its pods run once, to completion.
    Never,
}

const fn kind(
    name: &'static str,
    api_version: &'static str,
    plural: &'static str,
    shape: Shape,
) -> CustomKind {
    let replacement =
        if matches!(shape, Shape::Template) { Replacement::AtOnce } else { Replacement::OnceGone };
    CustomKind { name, api_version, plural, shape, replacement, has_scale: true, switches_over: false }
}

const fn monitoring(set_name: &'static str, labels: &'static [(&'static str, &'static str)]) -> Shape {
    let (replicas, resources, scheduling) = ("/spec/replicas", "/spec/resources", "/spec");
    Shape::Operator(Operated { set_name, labels, replicas, resources, scheduling })
}

const PROMETHEUS: Shape = monitoring(
    "prometheus-{}",
    &[
        ("app.kubernetes.io/name", "prometheus"),
        ("app.kubernetes.io/instance", "{}"),
        ("app.kubernetes.io/managed-by", "prometheus-operator"),
        ("operator.prometheus.io/name", "{}"),
        ("operator.prometheus.io/shard", "0"),
        ("prometheus", "{}"),
    ],
);
const ALERTMANAGER: Shape = monitoring(
    "alertmanager-{}",
    &[
        ("app.kubernetes.io/name", "alertmanager"),
        ("app.kubernetes.io/instance", "{}"),
        ("app.kubernetes.io/managed-by", "prometheus-operator"),
        ("alertmanager", "{}"),
    ],
);
const THANOS_RULER: Shape = monitoring(
    "thanos-ruler-{}",
    &[
        ("app.kubernetes.io/name", "thanos-ruler"),
        ("app.kubernetes.io/instance", "{}"),
        ("app.kubernetes.io/managed-by", "prometheus-operator"),
        ("thanos-ruler", "{}"),
    ],
);
const POSTGRES: Shape = Shape::Operator(Operated {
    set_name: "{}",
    labels: &[("cnpg.io/cluster", "{}"), ("cnpg.io/podRole", "instance")],
    replicas: "/spec/instances",
    resources: "/spec/resources",
    scheduling: "/spec/affinity",
});

const fn batch(name: &'static str, api_version: &'static str, plural: &'static str) -> CustomKind {
    CustomKind {
        replacement: Replacement::Never,
        has_scale: false,
        ..kind(name, api_version, plural, Shape::Opaque)
    }
}

pub const ROLLOUT: &str = "Rollout";

pub const CUSTOM_KINDS: &[CustomKind] = &[
    kind(ROLLOUT, "argoproj.io/v1alpha1", "rollouts", Shape::Template),
    kind("CloneSet", "apps.kruise.io/v1alpha1", "clonesets", Shape::Template),
    kind("DeploymentConfig", "apps.openshift.io/v1", "deploymentconfigs", Shape::Template),
    kind("ScaledObject", "keda.sh/v1alpha1", "scaledobjects", Shape::ScaledObject),
    kind("Prometheus", "monitoring.coreos.com/v1", "prometheuses", PROMETHEUS),
    kind("Alertmanager", "monitoring.coreos.com/v1", "alertmanagers", ALERTMANAGER),
    kind("ThanosRuler", "monitoring.coreos.com/v1", "thanosrulers", THANOS_RULER),
    CustomKind { switches_over: true, ..kind("Cluster", "postgresql.cnpg.io/v1", "clusters", POSTGRES) },
    CustomKind {
        has_scale: false,
        ..kind("StrimziPodSet", "core.strimzi.io/v1beta2", "strimzipodsets", Shape::Opaque)
    },
    batch("Workflow", "argoproj.io/v1alpha1", "workflows"),
    batch("TaskRun", "tekton.dev/v1", "taskruns"),
    batch("SparkApplication", "sparkoperator.k8s.io/v1beta2", "sparkapplications"),
];

impl CustomKind {
    pub fn group(&self) -> &'static str {
        self.api_version.split('/').next().unwrap_or_default()
    }

    pub fn of(group: &str, name: &str) -> Option<&'static Self> {
        CUSTOM_KINDS.iter().find(|kind| kind.name == name && kind.group() == group)
    }

    /// By the kind alone.
    pub fn named(name: &str) -> Option<&'static Self> {
        CUSTOM_KINDS.iter().find(|kind| kind.name == name)
    }

    /// The kind of a pod's owner. Many operators have a `Cluster`, so the pod must also have the operator's first label.
    pub fn owning(name: &str, pod_labels: &Labels) -> Option<&'static Self> {
        Self::named(name).filter(|kind| match &kind.shape {
            Shape::Operator(operated) => {
                operated.labels.iter().take(1).all(|(key, _)| pod_labels.get(key).is_some())
            }
            _ => true,
        })
    }

    /// Reads a kind as kubectl does: `rollout`, `Rollouts` or `rollout.argoproj.io`.
    pub fn spelled(text: &str) -> Option<&'static Self> {
        let word = text.split('.').next().unwrap_or(text);
        CUSTOM_KINDS
            .iter()
            .find(|kind| word.eq_ignore_ascii_case(kind.name) || word.eq_ignore_ascii_case(kind.plural))
    }
}

/// No real name has this character.
const SEPARATOR: char = '@';

/// The name of the Deployment that a resource is read as. A real Deployment may have the resource's own name.
pub fn deployment_name(kind: &str, name: &str) -> Name {
    format!("{name}{SEPARATOR}{kind}").into()
}

/// The kind and the name that its user knows an object by.
pub fn as_written(kind: Kind, name: &str) -> (&str, &str) {
    match name.rsplit_once(SEPARATOR) {
        Some((name, custom)) if kind == Kind::Deployment => (custom, name),
        _ => (kind.name(), name),
    }
}

/// `Kind/name`, as its user knows an object.
pub fn display_name(kind: Kind, name: &str) -> String {
    let (kind, name) = as_written(kind, name);
    format!("{kind}/{name}")
}
