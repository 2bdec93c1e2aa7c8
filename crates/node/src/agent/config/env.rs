//! A container's environment.

use std::collections::BTreeMap;

use holdfast_model::Map;

use super::PodConfig;
use crate::agent::protocol::{Data, Service, ServicePort, Source};
use crate::agent::sources::Fetched;
use crate::agent::spec::{ContainerSpec, Selection, ValueSource};

/// Variables can double one another. Linux starts no program with more than 6 MiB, and what is expanded counts twice here.
const MAX_MEBIBYTES: usize = 16;

/// A container's variables, with a bound on their size.
#[derive(Default)]
pub(super) struct Environment {
    pub(super) variables: Map<String, String>,
    /// All that has been set or put in the place of a reference.
    bytes: usize,
}

/// Whether a `Selection` is of a ConfigMap or of a Secret.
#[derive(Clone, Copy, strum::Display)]
pub(super) enum ObjectKind {
    ConfigMap,
    Secret,
}

/// A reference to a ConfigMap or a Secret.
type Selected<'a> = (ObjectKind, &'a Selection);

impl ObjectKind {
    pub(super) fn either<'a>(
        map: &'a Option<Selection>,
        secret: &'a Option<Selection>,
    ) -> Option<Selected<'a>> {
        Some(Self::ConfigMap).zip(map.as_ref()).or(Some(Self::Secret).zip(secret.as_ref()))
    }
}

type Entries = BTreeMap<String, Vec<u8>>;

impl Environment {
    fn grow(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes += bytes;
        let message = || format!("its variables and arguments expand to more than {MAX_MEBIBYTES} MiB");
        if self.bytes <= MAX_MEBIBYTES << 20 { Ok(()) } else { Err(message()) }
    }

    fn set(&mut self, name: String, value: String) -> Result<(), String> {
        self.grow(name.len() + value.len())?;
        self.variables.insert(name, value);
        Ok(())
    }

    /// Replaces each `$(NAME)` that is defined. `$$` is a dollar sign.
    pub(super) fn expand(&mut self, text: &str) -> Result<String, String> {
        let (mut expanded, mut rest) = (String::new(), text);
        // Beyond the last bracket nothing is closed, and looking each time would take quadratic time.
        let unclosed = text.len() - text.rfind(')').unwrap_or(0);
        while let Some((before, after)) = rest.split_once('$') {
            expanded += before;
            let is_reference = after.starts_with('(') && after.len() > unclosed;
            if is_reference && let Some((name, tail)) = after[1..].split_once(')') {
                self.grow(self.variables.get(name).map_or(0, String::len))?;
                expanded += self.variables.get(name).unwrap_or(&format!("$({name})"));
                rest = tail;
            } else {
                expanded.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
            }
        }
        Ok(expanded + rest)
    }

    pub(super) fn expand_all(&mut self, words: &[String]) -> Result<Vec<String>, String> {
        words.iter().map(|word| self.expand(word)).collect()
    }
}

impl ContainerSpec {
    /// For the command of a probe, which sees only the variables whose values are in the spec.
    pub(in crate::agent) fn expanded(&self, words: &[String]) -> Result<Vec<String>, String> {
        let variables =
            self.env.iter().map(|variable| (variable.name.clone(), variable.value.clone())).collect();
        Environment { variables, bytes: 0 }.expand_all(words)
    }
}

/// The variables that Docker's links would give.
fn links(Service { name, address, ports }: &Service) -> Vec<(String, String)> {
    let upper_snake = |name: &str| name.to_uppercase().replace('-', "_");
    let Some(first) = ports.first() else { return Vec::new() };
    let host = if address.contains(':') { format!("[{address}]") } else { address.clone() };
    let url = |protocol: &str, port: u16| format!("{}://{host}:{port}", protocol.to_lowercase());
    let mut all = vec![
        ("SERVICE_HOST".to_owned(), address.clone()),
        ("SERVICE_PORT".to_owned(), first.port.to_string()),
        ("PORT".to_owned(), url(&first.protocol, first.port)),
    ];
    for ServicePort { name, protocol, port } in ports {
        if !name.is_empty() {
            all.push((format!("SERVICE_PORT_{}", upper_snake(name)), port.to_string()));
        }
        let stem = format!("PORT_{port}_{protocol}");
        all.push((format!("{stem}_PROTO"), protocol.to_lowercase()));
        all.push((format!("{stem}_PORT"), port.to_string()));
        all.push((format!("{stem}_ADDR"), address.clone()));
        all.push((stem, url(protocol, *port)));
    }
    all.into_iter().map(|(key, value)| (format!("{}_{key}", upper_snake(name)), value)).collect()
}

fn as_text(name: &str, value: &[u8]) -> Result<String, String> {
    String::from_utf8(value.to_vec()).map_err(|_| format!("the value for variable {name} is not UTF-8"))
}

impl PodConfig<'_> {
    pub(super) fn source(self, (kind, selection): Selected<'_>) -> Source {
        let key = self.key().sibling(&selection.name);
        match kind {
            ObjectKind::ConfigMap => Source::ConfigMap(key),
            ObjectKind::Secret => Source::Secret(key),
        }
    }

    /// The plain and the binary entries. `None` if the object is optional, and missing.
    pub(super) fn entries<'g>(
        self,
        (kind, selection): Selected<'_>,
        fetched: &'g Fetched,
    ) -> Result<Option<[&'g Entries; 2]>, String> {
        match fetched.get(&self.source((kind, selection)))? {
            Some(Data::Entries { plain, binary }) => Ok(Some([plain, binary])),
            _ if selection.optional => Ok(None),
            _ => Err(format!("{} {:?} not found", kind.to_string().to_lowercase(), selection.name)),
        }
    }

    /// The Services that give variables. On a clash, the later wins.
    fn services(self) -> impl Iterator<Item = Source> {
        let has_links = self.pod.spec.enable_service_links != Some(false);
        let linked = has_links.then(|| Source::Services(self.key().namespace.clone()));
        std::iter::once(Source::ApiServerService).chain(linked)
    }

    pub(in crate::agent) fn env_sources(self, container: &ContainerSpec) -> Vec<Source> {
        let whole =
            container.env_from.iter().map(|from| ObjectKind::either(&from.config_map_ref, &from.secret_ref));
        let single = (container.env.iter().filter_map(|variable| variable.value_from.as_ref()))
            .map(|from| ObjectKind::either(&from.config_map_key_ref, &from.secret_key_ref));
        whole.chain(single).flatten().map(|selected| self.source(selected)).chain(self.services()).collect()
    }

    pub(super) fn env(self, container: &ContainerSpec, fetched: &Fetched) -> Result<Environment, String> {
        let mut environment = Environment::default();
        for source in self.services() {
            if let Some(Data::Services(services)) = fetched.get(&source)? {
                services.iter().flat_map(links).try_for_each(|(name, value)| environment.set(name, value))?;
            }
        }
        for all in &container.env_from {
            let Some(selected) = ObjectKind::either(&all.config_map_ref, &all.secret_ref) else { continue };
            for (key, value) in self.entries(selected, fetched)?.into_iter().flat_map(|[plain, _]| plain) {
                let name = format!("{}{key}", all.prefix);
                environment.set(name.clone(), as_text(&name, value)?)?;
            }
        }
        for variable in &container.env {
            let value = match &variable.value_from {
                Some(source) => self.value(source, &variable.name, container, fetched)?,
                None => Some(environment.expand(&variable.value)?),
            };
            value.map_or(Ok(()), |value| environment.set(variable.name.clone(), value))?;
        }
        Ok(environment)
    }

    fn value(
        self,
        source: &ValueSource,
        name: &str,
        container: &ContainerSpec,
        fetched: &Fetched,
    ) -> Result<Option<String>, String> {
        if let Some(field) = &source.field_ref {
            return self.field(&field.field_path).map(Some);
        }
        if let Some(resource) = &source.resource_field_ref {
            return self.resource(resource, &container.name).map(Some);
        }
        let selected = ObjectKind::either(&source.config_map_key_ref, &source.secret_key_ref);
        let Some((kind, selection)) = selected else { return Ok(None) };
        let key = &selection.key;
        match self.entries((kind, selection), fetched)?.and_then(|[plain, _]| plain.get(key)) {
            Some(value) => as_text(name, value).map(Some),
            None if selection.optional => Ok(None),
            None => Err(format!("couldn't find key {key} in {kind} {}", self.key().sibling(&selection.name))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_references_to_defined_variables_are_expanded() {
        let mut environment = Environment::default();
        environment.set("A".to_owned(), "$(A)é".to_owned()).unwrap();
        for (text, expanded) in [
            ("x$(A)y$(A)", "x$(A)éy$(A)é"),
            ("$$(A) $$$(A)", "$(A) $$(A)é"),
            ("$(B) $() $A $", "$(B) $() $A $"),
            ("$(A) $(A $$", "$(A)é $(A $"),
            ("$($(A))", "$($(A))"),
            ("é$(", "é$("),
        ] {
            assert_eq!(environment.expand(text).unwrap(), expanded, "{text}");
        }
    }
}
