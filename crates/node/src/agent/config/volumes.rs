//! A pod's volumes, and how each container mounts them.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use holdfast_model::{Amount, Name, Quantity, Resource};

use super::env::{Environment, ObjectKind};
use super::{PodConfig, text};
use crate::agent::limits::Limits;
use crate::agent::protocol::{ContainerFiles, Data, File, Source, SubPath, Volume, VolumeKind};
use crate::agent::sources::Fetched;
use crate::agent::spec::{ContainerSpec, Content, EmptyDir, Selection, Token, VolumeMount, VolumeSpec};
use crate::cri;

const DEFAULT_MODE: u32 = 0o644;
const PRIVATE_MODE: u32 = 0o600;
const HOSTS: &str = "/etc/hosts";

type Files = BTreeMap<String, File>;

impl EmptyDir {
    pub(in crate::agent) fn limit(&self) -> Option<Amount> {
        Some(self.size_limit.as_ref()?.parse::<Quantity>().ok()?.units()).filter(|limit| *limit > 0)
    }

    pub(in crate::agent) fn is_in_memory(&self) -> bool {
        self.medium == "Memory"
    }
}

/// Whether a path stays below the directory that it is joined to.
fn is_inward(path: &str) -> bool {
    Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

impl PodConfig<'_> {
    fn token(self, Token { audience, expiration_seconds, .. }: &Token) -> Source {
        let account = &self.pod.spec.service_account_name;
        Source::Token {
            pod: self.key().clone(),
            uid: self.uid().clone(),
            account: if account.is_empty() { Name::new_static("default") } else { account.clone() },
            audience: audience.clone(),
            seconds: expiration_seconds.unwrap_or(3600),
        }
    }

    pub(in crate::agent) fn sources_of_volumes(self) -> Vec<Source> {
        let source = |content: &Content| {
            let stored =
                ObjectKind::either(&content.config_map, &content.secret).map(|stored| self.source(stored));
            stored.or(content.service_account_token.as_ref().map(|token| self.token(token)))
        };
        self.pod.spec.volumes_in_use().flat_map(VolumeSpec::contents).filter_map(source).collect()
    }

    pub(in crate::agent) fn path_of(self, volume: &VolumeSpec) -> PathBuf {
        let is_secret =
            |content: &Content| content.secret.is_some() || content.service_account_token.is_some();
        match &volume.host_path {
            Some(host_path) => host_path.path.clone().into(),
            None if volume.contents().iter().any(is_secret) => {
                self.layout().secrets().join(self.uid()).join(&volume.name)
            }
            None => self.layout().volumes(self.uid()).join(&volume.name),
        }
    }

    pub(in crate::agent) fn volume(self, volume: &VolumeSpec, fetched: &Fetched) -> Result<Volume, String> {
        let kind = match (&volume.empty_dir, &volume.host_path) {
            (Some(empty), _) if empty.is_in_memory() => {
                let of_pod = Limits::of_pod(self.granted).memory.map(Amount::from);
                let of_node = self.node.allocatable().amount(&Resource::Memory);
                VolumeKind::Memory(empty.limit().into_iter().chain(of_pod).fold(of_node, Amount::min))
            }
            (Some(_), _) => VolumeKind::Directory,
            (_, Some(host_path)) => VolumeKind::HostPath(host_path.r#type.clone()),
            _ => VolumeKind::Files(self.files(volume, fetched)?),
        };
        let group = self.pod.spec.security_context.fs_group;
        let is_sticky = !matches!(kind, VolumeKind::Directory) && volume.content.config_map.is_none();
        Ok(Volume { name: volume.name.clone(), path: self.path_of(volume), kind, group, is_sticky })
    }

    fn files(self, volume: &VolumeSpec, fetched: &Fetched) -> Result<Files, String> {
        let mut files = Files::new();
        let of_volume = volume.projected.as_ref().and_then(|projected| projected.default_mode);
        for content in volume.contents() {
            // A volume of a kind that is not implemented, which only a container added later mounts.
            if let Some(kind) = content.rest.keys().next() {
                return Err(format!("holdfast's node agent does not implement {kind}"));
            }
            let mut add = |selection: &Selection, path: &str, mode: Option<u32>, content: &[u8]| {
                let mode = mode.or(selection.default_mode).or(of_volume).unwrap_or(DEFAULT_MODE);
                files.insert(path.to_owned(), File { content: content.to_vec(), mode, owner: None });
            };
            if let Some((store, selection)) = ObjectKind::either(&content.config_map, &content.secret) {
                let entries = self.entries((store, selection), fetched)?;
                let entries = || entries.into_iter().flatten().flatten();
                if selection.items.is_empty() {
                    entries().for_each(|(key, value)| add(selection, key, None, value));
                }
                for item in &selection.items {
                    if let Some((_, value)) = entries().find(|(key, _)| **key == item.key) {
                        add(selection, &item.path, item.mode, value);
                    } else if !selection.optional {
                        let kind = store.to_string().to_lowercase();
                        return Err(format!("{kind} references non-existent key: {}", item.key));
                    }
                }
            }
            if let Some(selection) = &content.downward_api {
                for item in &selection.items {
                    let value = match (&item.field_ref, &item.resource_field_ref) {
                        (Some(field), _) => self.field(&field.field_path)?,
                        (_, Some(resource)) => self.resource(resource, "")?,
                        _ => String::new(),
                    };
                    add(selection, &item.path, item.mode, value.as_bytes());
                }
            }
            if let Some(token) = &content.service_account_token {
                files.insert(token.path.clone(), self.token_file(token, of_volume, fetched)?);
            }
        }
        match files.keys().find(|path| path.is_empty() || path.starts_with("..") || !is_inward(path)) {
            Some(path) => Err(format!("invalid path: {path:?}")),
            None => Ok(files),
        }
    }

    /// Only its user or its group may read it, where the pod has one.
    fn token_file(self, wanted: &Token, mode: Option<u32>, fetched: &Fetched) -> Result<File, String> {
        let (spec, of_pod) = (&self.pod.spec, &self.pod.spec.security_context);
        let Some(Data::Token { token, .. }) = fetched.get(&self.token(wanted))? else {
            let account = &spec.service_account_name;
            return Err(format!("failed to fetch token: serviceaccount {account:?} not found"));
        };
        let mut users = (spec.init_containers.iter().chain(&spec.containers))
            .map(|spec| spec.security_context.run_as_user.or(of_pod.run_as_user));
        let first = users.next().flatten();
        let owner =
            if users.all(|user| user == first) { first.and_then(|id| id.try_into().ok()) } else { None };
        let mode = if owner.is_some() || of_pod.fs_group.is_some() { Some(PRIVATE_MODE) } else { mode };
        Ok(File { content: token.clone().into_bytes(), mode: mode.unwrap_or(DEFAULT_MODE), owner })
    }

    pub(super) fn mounts(
        self,
        container: &ContainerSpec,
        attempt: u32,
        environment: &mut Environment,
    ) -> Result<(ContainerFiles, Vec<cri::Mount>), String> {
        let (layout, log_directory) = (self.layout(), self.logs().join(&container.name));
        let mut files = ContainerFiles { log_directory, ..ContainerFiles::default() };
        let bind_file = |inside: &str, outside: &Path| cri::Mount {
            container_path: inside.to_owned(),
            host_path: text(outside),
            selinux_relabel: true,
            ..cri::Mount::default()
        };
        let mut mounts = Vec::new();
        for (index, mount) in container.volume_mounts.iter().enumerate() {
            let volume = self.pod.spec.volumes.iter().find(|volume| volume.name == mount.name);
            let volume = volume.ok_or_else(|| format!("cannot find volume {:?} to mount", mount.name))?;
            let mut outside = self.path_of(volume);
            if let Some(within) = sub_path(mount, environment)? {
                let target = layout.sub_path(self.uid(), &container.name, index);
                let volume = std::mem::replace(&mut outside, target.clone());
                let is_shared = mount.mount_propagation == "Bidirectional";
                files.sub_paths.push(SubPath { volume, within, target, is_shared });
            }
            mounts.push(cri::Mount {
                container_path: text(&Path::new("/").join(&mount.mount_path)),
                host_path: text(&outside),
                readonly: mount.read_only || (volume.empty_dir.is_none() && volume.host_path.is_none()),
                selinux_relabel: volume.host_path.is_none(),
                propagation: match mount.mount_propagation.as_str() {
                    "HostToContainer" => cri::HOST_TO_CONTAINER,
                    "Bidirectional" => cri::BIDIRECTIONAL,
                    _ => cri::PRIVATE,
                },
            });
        }
        if mounts.iter().all(|mount| mount.container_path != HOSTS) {
            let (path, _) = files.hosts.insert((layout.hosts(self.uid()), self.hosts()));
            mounts.push(bind_file(HOSTS, path));
        }
        if !container.termination_message_path.is_empty() {
            let path =
                files.termination_log.insert(layout.termination_log(self.uid(), &container.name, attempt));
            mounts.push(bind_file(&container.termination_message_path, path));
        }
        Ok((files, mounts))
    }
}

fn sub_path(mount: &VolumeMount, environment: &mut Environment) -> Result<Option<PathBuf>, String> {
    let mut names = mount.sub_path_expr.split("$(").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
    // The container would get more of the volume than it is meant to.
    if let Some(name) = names.find(|name| environment.variables.get(*name).is_none_or(String::is_empty)) {
        return Err(format!("missing value for {name}"));
    }
    match mount.sub_path.clone() + &environment.expand(&mount.sub_path_expr)? {
        path if path.is_empty() => Ok(None),
        path if is_inward(&path) => Ok(Some(path.into())),
        path => Err(format!("subPath {path:?} must be relative, and must not contain '..'")),
    }
}
