//! One type that holds an object of any kind.

use std::fmt;
use std::sync::Arc;

use crate::autoscaler::ConfigMap;
use crate::catalog::InstanceCatalog;
use crate::horizontal::HorizontalAutoscaler;
use crate::karpenter::{NodeClaim, NodePool};
use crate::storage::{Attachment, Claim, CsiDriver, CsiNode, StorageCapacity, StorageClass, Volume};
use crate::vertical::{Checkpoint, VerticalAutoscaler};
use crate::{
    Budget, DisruptionLimit, Key, Kind, Lease, LimitRange, Meta, Namespace, Node, Pod, PriorityClass, Quota,
    Reference, RuntimeClass, Service, Workload,
};

/// A type that an [`Object`] can hold.
pub trait Variant: Sized {
    fn within(object: &Object) -> Option<&Arc<Self>>;
}

/// A type that stands for exactly one kind.
pub trait OneKind: Variant {
    const KIND: Kind;
}

macro_rules! objects {
    ($($type:ident = $kind:ident),* $(,)?) => {
        /// An API object of any kind. It is immutable, and its clones share their data.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Object { $($type(Arc<$type>),)* Workload(Arc<Workload>) }

        impl Object {
            pub fn kind(&self) -> Kind {
                match self { $(Self::$type(_) => Kind::$kind,)* Self::Workload(workload) => workload.kind() }
            }

            pub fn meta(&self) -> &Meta {
                match self { $(Self::$type(inner) => &inner.meta,)* Self::Workload(inner) => &inner.meta }
            }

            /// Whether both are clones of one value. It compares pointers only.
            #[inline]
            pub fn is_clone_of(&self, other: &Self) -> bool {
                match (self, other) {
                    $((Self::$type(ours), Self::$type(theirs)) => Arc::ptr_eq(ours, theirs),)*
                    (Self::Workload(ours), Self::Workload(theirs)) => Arc::ptr_eq(ours, theirs),
                    _ => false,
                }
            }

            pub fn meta_mut(&mut self) -> &mut Meta {
                match self {
                    $(Self::$type(inner) => &mut Arc::make_mut(inner).meta,)*
                    Self::Workload(inner) => &mut Arc::make_mut(inner).meta,
                }
            }
        }

        $(impl OneKind for $type { const KIND: Kind = Kind::$kind; })*
        variants!($($type,)* Workload);
    };
}

macro_rules! variants {
    ($($type:ident),*) => {$(
        impl Variant for $type {
            fn within(object: &Object) -> Option<&Arc<Self>> {
                if let Object::$type(inner) = object { Some(inner) } else { None }
            }
        }

        impl From<$type> for Object {
            fn from(inner: $type) -> Self {
                Self::$type(Arc::new(inner))
            }
        }
    )*};
}

objects! {
    Namespace = Namespace,
    PriorityClass = PriorityClass,
    RuntimeClass = RuntimeClass,
    DisruptionLimit = DisruptionLimit,
    LimitRange = LimitRange,
    Quota = ResourceQuota,
    InstanceCatalog = InstanceCatalog,
    NodePool = NodePool,
    NodeClaim = NodeClaim,
    Node = Node,
    Lease = Lease,
    CsiNode = CSINode,
    CsiDriver = CSIDriver,
    StorageClass = StorageClass,
    StorageCapacity = CSIStorageCapacity,
    Volume = PersistentVolume,
    Claim = PersistentVolumeClaim,
    Attachment = VolumeAttachment,
    ConfigMap = ConfigMap,
    Service = Service,
    Budget = PodDisruptionBudget,
    Checkpoint = VerticalPodAutoscalerCheckpoint,
    VerticalAutoscaler = VerticalPodAutoscaler,
    HorizontalAutoscaler = HorizontalPodAutoscaler,
    Pod = Pod,
}

impl Object {
    pub fn key(&self) -> &Key {
        &self.meta().key
    }

    pub fn reference(&self) -> Reference {
        Reference::new(self.kind(), self.meta())
    }
}

/// `Kind/name`, as findings name their object.
impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::custom::display_name(self.kind(), self.meta().name()))
    }
}

/// An object before and after a change. At least one side is there, and both have the same UID.
#[derive(Clone, Debug)]
pub struct Change {
    pub before: Option<Object>,
    pub after: Option<Object>,
}

impl Change {
    /// Both sides, if they are of type `T`.
    pub fn of<T: Variant>(&self) -> (Option<&Arc<T>>, Option<&Arc<T>>) {
        (self.before.as_ref().and_then(T::within), self.after.as_ref().and_then(T::within))
    }

    /// The last that is known of the object.
    pub fn latest(&self) -> Option<&Object> {
        self.after.as_ref().or(self.before.as_ref())
    }
}
