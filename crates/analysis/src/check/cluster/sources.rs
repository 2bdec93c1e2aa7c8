//! Where each object and each setting was written.

use holdfast_input::{Basis, GroupSpec, Input, Located, Origin};
use holdfast_model::{Key, Kind, Map, Name, Object};

use crate::check::hazard::ObjectRef;

/// The place in the input of each object, node group and setting.
pub(crate) struct Sources {
    objects: Map<(Kind, Key), Origin>,
    groups: Map<Name, Origin>,
    settings: Map<Name, Setting>,
}

/// A setting that the input or the command line gives.
pub(crate) struct Setting {
    pub(crate) value: Name,
    pub(crate) about: ObjectRef,
    /// False if it was inferred from pods, which may have set the value themselves.
    pub(crate) is_sure: bool,
}

impl Sources {
    pub(super) fn new(input: &Input, overrides: &[(Name, Name)]) -> Self {
        // Of a dumped object and its manifest, the manifest is the one to edit.
        let (manifests, dumped): (Vec<_>, Vec<_>) =
            input.objects.iter().partition(|object| object.value.meta().uid.is_empty());
        let entry = |Located { value, origin }: &Located<Object>| {
            ((value.kind(), value.key().clone()), origin.clone())
        };
        let mut settings = Map::default();
        for Located { value: found, origin } in &input.settings {
            let about = ObjectRef {
                object: format!("{}/{}", found.kind, found.key.name),
                namespace: Some(found.key.namespace.clone()),
                origin: Some(origin.clone()),
            };
            let is_sure = found.basis != Basis::LikelyToleration;
            settings.insert(found.name.clone(), Setting { value: found.value.clone(), about, is_sure });
        }
        if let Some(scenario) = &input.scenario {
            for (name, value) in &scenario.settings {
                let object = format!("Scenario/{}", scenario.name);
                let origin = scenario.setting_origins.get(name).cloned();
                let about = ObjectRef { object, namespace: None, origin };
                settings.insert(name.clone(), Setting { value: value.clone(), about, is_sure: true });
            }
        }
        for (name, value) in overrides {
            let about = ObjectRef::cluster();
            settings.insert(name.clone(), Setting { value: value.clone(), about, is_sure: true });
        }
        let objects = dumped.into_iter().chain(manifests).map(entry).collect();
        Self { objects, groups: input.group_origins.clone(), settings }
    }

    pub(crate) fn origin(&self, kind: Kind, key: &Key) -> Option<&Origin> {
        self.objects.get(&(kind, key.clone()))
    }

    pub(crate) fn about(&self, kind: Kind, key: &Key) -> ObjectRef {
        ObjectRef {
            object: format!("{kind}/{}", key.name),
            namespace: kind.is_namespaced().then(|| key.namespace.clone()),
            origin: self.origin(kind, key).cloned(),
        }
    }

    /// A group that was inferred from labels gets the place of its first node.
    pub(crate) fn about_group(&self, GroupSpec { name, members, .. }: &GroupSpec) -> ObjectRef {
        let origin =
            self.groups.get(name).or_else(|| self.origin(Kind::Node, &Key::global(members.first()?)));
        ObjectRef { object: format!("NodeGroup/{name}"), namespace: None, origin: origin.cloned() }
    }

    pub(crate) fn is_written(&self, group: &GroupSpec) -> bool {
        self.groups.contains_key(&group.name)
    }

    pub(crate) fn setting(&self, name: &str) -> Option<&Setting> {
        self.settings.get(name)
    }
}
