//! A container's environment.

use std::collections::BTreeMap;

use holdfast_model::{Map, Name, well_known};

use super::Recipe;
use crate::agent::protocol::{Data, Service, Source};
use crate::agent::sources::Gathered;
use crate::agent::spec::{ContainerSpec, Selection, ValueSource};

/// Variables can double one another. Linux starts no program with more than 6 MiB, and what is expanded counts twice here.
const MOST_MEBIBYTES: usize = 16;

#[derive(Default)]
pub(super) struct Environment {
    pub(super) variables: Map<String, String>,
    /// All that has been set or put in the place of a reference.
    bytes: usize,
}

/// Whether a `Selection` is of a ConfigMap or of a Secret.
#[derive(Clone, Copy)]
pub(super) enum Store {
    ConfigMap,
    Secret,
}

impl Store {
    pub(super) fn either<'a>(
        config_map: &'a Option<Selection>,
        secret: &'a Option<Selection>,
    ) -> Option<(Self, &'a Selection)> {
        let config_map = config_map.as_ref().map(|own| (Self::ConfigMap, own));
        config_map.or(secret.as_ref().map(|own| (Self::Secret, own)))
    }

    pub(super) fn kind(self) -> &'static str {
        match self {
            Self::ConfigMap => "ConfigMap",
            Self::Secret => "Secret",
        }
    }
}

type Entries = BTreeMap<String, Vec<u8>>;

impl Environment {
    fn grow(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes += bytes;
        match self.bytes <= MOST_MEBIBYTES << 20 {
            true => Ok(()),
            false => Err(format!("its variables and arguments expand to more than {MOST_MEBIBYTES} MiB")),
        }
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
            let reference = after
                .strip_prefix('(')
                .filter(|_| after.len() > unclosed)
                .and_then(|own| own.split_once(')'));
            expanded += before;
            match reference {
                Some((name, tail)) => {
                    self.grow(self.variables.get(name).map_or(0, String::len))?;
                    expanded += self.variables.get(name).unwrap_or(&format!("$({name})"));
                    rest = tail;
                }
                None => {
                    expanded.push('$');
                    rest = after.strip_prefix('$').unwrap_or(after);
                }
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
        let variables = self.env.iter().map(|own| (own.name.clone(), own.value.clone())).collect();
        Environment { variables, bytes: 0 }.expand_all(words)
    }
}

/// The variables that Docker's links would give.
fn links(Service { name, address, ports }: &Service) -> Vec<(String, String)> {
    let shouted = |name: &str| name.to_uppercase().replace('-', "_");
    let Some(first) = ports.first() else { return Vec::new() };
    let host = if address.contains(':') { format!("[{address}]") } else { address.clone() };
    let url = |protocol: &str, port: u16| format!("{}://{host}:{port}", protocol.to_lowercase());
    let mut all = vec![
        ("SERVICE_HOST".to_owned(), address.clone()),
        ("SERVICE_PORT".to_owned(), first.port.to_string()),
        ("PORT".to_owned(), url(&first.protocol, first.port)),
    ];
    for own in ports {
        if !own.name.is_empty() {
            all.push((format!("SERVICE_PORT_{}", shouted(&own.name)), own.port.to_string()));
        }
        let stem = format!("PORT_{}_{}", own.port, own.protocol);
        all.extend([
            (format!("{stem}_PROTO"), own.protocol.to_lowercase()),
            (format!("{stem}_PORT"), own.port.to_string()),
            (format!("{stem}_ADDR"), address.clone()),
            (stem, url(&own.protocol, own.port)),
        ]);
    }
    all.into_iter().map(|(key, value)| (format!("{}_{key}", shouted(name)), value)).collect()
}

fn as_text(name: &str, value: &[u8]) -> Result<String, String> {
    String::from_utf8(value.to_vec()).map_err(|_| format!("the value for variable {name} is not UTF-8"))
}

impl Recipe<'_> {
    pub(super) fn source(self, (store, selection): (Store, &Selection)) -> Source {
        let key = self.key().sibling(&selection.name);
        match store {
            Store::ConfigMap => Source::ConfigMap(key),
            Store::Secret => Source::Secret(key),
        }
    }

    /// The plain and the binary entries. `None` if the object is optional, and missing.
    pub(super) fn entries<'g>(
        self,
        (store, selection): (Store, &Selection),
        gathered: &'g Gathered,
    ) -> Result<Option<[&'g Entries; 2]>, String> {
        match gathered.get(&self.source((store, selection)))? {
            Some(Data::Entries { plain, binary }) => Ok(Some([plain, binary])),
            _ if selection.optional => Ok(None),
            _ => Err(format!("{} {:?} not found", store.kind().to_lowercase(), selection.name)),
        }
    }

    /// The later one wins.
    fn services(self) -> impl Iterator<Item = Source> {
        let namespace = Name::new_static(well_known::DEFAULT_NAMESPACE);
        let api_server = Source::Services { namespace, name: Some(Name::new_static("kubernetes")) };
        let own = Source::Services { namespace: self.key().namespace.clone(), name: None };
        std::iter::once(api_server).chain((self.pod.spec.enable_service_links != Some(false)).then_some(own))
    }

    pub(in crate::agent) fn sources_of_environment(self, container: &ContainerSpec) -> Vec<Source> {
        let whole = container.env_from.iter().map(|own| Store::either(&own.config_map_ref, &own.secret_ref));
        let single = (container.env.iter().filter_map(|own| own.value_from.as_ref()))
            .map(|own| Store::either(&own.config_map_key_ref, &own.secret_key_ref));
        whole.chain(single).flatten().map(|own| self.source(own)).chain(self.services()).collect()
    }

    pub(super) fn environment(
        self,
        container: &ContainerSpec,
        gathered: &Gathered,
    ) -> Result<Environment, String> {
        let mut environment = Environment::default();
        for source in self.services() {
            if let Some(Data::Services(services)) = gathered.get(&source)? {
                services.iter().flat_map(links).try_for_each(|(name, value)| environment.set(name, value))?;
            }
        }
        for all in &container.env_from {
            let Some(selected) = Store::either(&all.config_map_ref, &all.secret_ref) else { continue };
            for (key, value) in self.entries(selected, gathered)?.into_iter().flat_map(|[plain, _]| plain) {
                let name = format!("{}{key}", all.prefix);
                environment.set(name.clone(), as_text(&name, value)?)?;
            }
        }
        for variable in &container.env {
            let value = match &variable.value_from {
                Some(source) => self.value(source, &variable.name, container, gathered)?,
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
        gathered: &Gathered,
    ) -> Result<Option<String>, String> {
        if let Some(field) = &source.field_ref {
            return self.field(&field.field_path).map(Some);
        }
        if let Some(resource) = &source.resource_field_ref {
            return self.resource(resource, &container.name).map(Some);
        }
        let Some((store, selection)) = Store::either(&source.config_map_key_ref, &source.secret_key_ref)
        else {
            return Ok(None);
        };
        match self.entries((store, selection), gathered)?.and_then(|[plain, _]| plain.get(&selection.key)) {
            Some(value) => as_text(name, value).map(Some),
            None if selection.optional => Ok(None),
            None => {
                let object = self.key().sibling(&selection.name);
                Err(format!("couldn't find key {} in {} {object}", selection.key, store.kind()))
            }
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
