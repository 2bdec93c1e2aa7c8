//! The names of images, and the logins with which to pull them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Deserialize;

use super::PodConfig;
use crate::agent::protocol::{Data, Source};
use crate::agent::sources::Fetched;
use crate::cri::Login;

/// Where a name without a registry leads, and the other names that logins have for it.
const DEFAULT_REGISTRY: [&str; 2] = ["docker.io", "index.docker.io"];

type Registries = BTreeMap<String, Credentials>;

/// One entry of a Docker config file.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Credentials {
    username: String,
    password: String,
    auth: String,
}

/// The content of a `.dockerconfigjson` key.
#[derive(Deserialize)]
struct DockerConfig {
    auths: Registries,
}

/// The registry, the repository, and whether there is a tag or a digest.
fn parts(image: &str) -> (&str, &str, bool) {
    let is_registry = |first: &str| first.contains(['.', ':']) || first == "localhost";
    let (registry, rest) =
        image.split_once('/').filter(|(first, _)| is_registry(first)).unwrap_or((DEFAULT_REGISTRY[0], image));
    let repository = rest.split([':', '@']).next().unwrap_or(rest);
    (registry, repository, repository != rest)
}

/// Validates an image's name, and adds `:latest` if it has neither a tag nor a digest.
pub(in crate::agent) fn full_name(image: &str) -> Result<String, String> {
    let (_, repository, is_pinned) = parts(image);
    let is_word = |word: &str| {
        word.starts_with(|first: char| first.is_ascii_alphanumeric())
            && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-'))
    };
    let is_valid = repository.split('/').all(is_word)
        && !image.ends_with([':', '@'])
        && image.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/:@[]+".contains(&byte));
    if is_valid {
        return Ok(if is_pinned { image.to_owned() } else { format!("{image}:latest") });
    }
    let mut why = format!("couldn't parse image name {image:?}: invalid reference format");
    if repository.contains(|letter: char| letter.is_ascii_uppercase()) {
        why += &format!(": repository name ({repository}) must be lowercase");
    }
    Err(format!("Failed to apply default image tag {image:?}: {why}"))
}

/// A `*` stands for any part of one label of the host.
fn covers(pattern: &str, registry: &str, repository: &str) -> bool {
    let pattern = pattern.split_once("://").map_or(pattern, |(_, rest)| rest);
    let (host, path) = pattern.split_once('/').unwrap_or((pattern, ""));
    let path = ["v1/", "v2/"].iter().find_map(|api| path.strip_prefix(api)).unwrap_or(path);
    let fits = |(pattern, label): (&str, &str)| match pattern.split_once('*') {
        Some((start, end)) => label.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == label,
    };
    let is_same_host = host.split('.').count() == registry.split('.').count()
        && host.split('.').zip(registry.split('.')).all(fits);
    (is_same_host || [host, registry].iter().all(|name| DEFAULT_REGISTRY.contains(name)))
        && repository.starts_with(path)
}

/// The logins in a pull Secret that are for this image, the most specific first.
fn logins(secret: &Data, image: &str) -> Vec<Login> {
    let Data::Entries { plain, .. } = secret else { return Vec::new() };
    let registries: Option<Registries> = match plain.get(".dockerconfigjson") {
        Some(json) => serde_json::from_slice(json).map(|DockerConfig { auths }| auths).ok(),
        None => plain.get(".dockercfg").and_then(|json| serde_json::from_slice(json).ok()),
    };
    let (registry, repository, _) = parts(image);
    let mut fitting = Vec::from_iter(registries.unwrap_or_default());
    fitting.retain(|(pattern, _)| covers(pattern, registry, repository));
    fitting.sort_by_key(|(pattern, _)| Reverse(pattern.len()));
    let login = |(_, Credentials { username, password, auth })| Login { username, password, auth };
    fitting.into_iter().map(login).collect()
}

impl PodConfig<'_> {
    /// The logins for an image, and whether every pull Secret was found.
    pub(in crate::agent) fn logins(self, image: &str, fetched: &Fetched) -> (Vec<Login>, bool) {
        let wanted = self.pull_secrets();
        let secrets: Vec<_> = wanted.iter().filter_map(|source| fetched.get(source).ok()?).collect();
        (secrets.iter().flat_map(|secret| logins(secret, image)).collect(), secrets.len() == wanted.len())
    }
    pub(in crate::agent) fn pull_secrets(self) -> Vec<Source> {
        let named = self.pod.spec.image_pull_secrets.iter().filter(|secret| !secret.name.is_empty());
        named.map(|secret| Source::Secret(self.key().sibling(&secret.name))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gets_a_tag_unless_it_has_one_and_a_slip_is_refused() {
        assert_eq!(full_name("localhost:5000/a/b").unwrap(), "localhost:5000/a/b:latest");
        for whole in ["web:V1", "a.example/web@sha256:ab", "web:1@sha256:ab"] {
            assert_eq!(full_name(whole).unwrap(), whole);
        }
        for slip in ["", "Web", "web:", "a//b", "web: 1", "${IMAGE}", "https://a.example/web"] {
            assert!(full_name(slip).is_err(), "{slip}");
        }
    }

    #[test]
    fn a_login_goes_only_to_its_own_registry() {
        for (pattern, image, is_for_it) in [
            ("https://a.example/v1/", "a.example/web", true),
            ("a.example/team", "a.example/team/web:1", true),
            ("*.a.example", "eu.a.example/web", true),
            (DEFAULT_REGISTRY[1], "team/web", true),
            ("a.example/team", "a.example/web", false),
            ("*.example", "eu.a.example/web", false),
            ("a.example", "a.example:5000/web", false),
            ("a.example", "a.example.test/web", false),
            ("a.example", "web", false),
        ] {
            let (registry, repository, _) = parts(image);
            assert_eq!(covers(pattern, registry, repository), is_for_it, "{pattern} {image}");
        }
    }
}
