//! A question, checked against the cluster before anything runs.

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZero;

use holdfast_input::{GroupSpec, Input, Verb};
use holdfast_model::custom::as_written;
use holdfast_model::text::{many_of, some_of, suggestion};
use holdfast_model::{Key, Kind, Name, Node, Object, Requirement, SelectorOperator, Set, Store, well_known};
use holdfast_protocol::Loop;

use super::{Place, Question, Scalable};
use crate::load::Start;
use crate::script::MAX_PODS;

/// What a `whatif` question does to the cluster.
pub(crate) enum Action {
    Drain(Nodes, NonZero<usize>),
    Lose(Nodes),
    Apply(Vec<Object>, Vec<GroupSpec>),
    Scale(Kind, Key, u32),
    ScaleGroup(Name, usize),
    Restart(Option<Loop>),
}

impl Action {
    pub(super) fn new(question: &Question, start: &Start) -> Result<Self, String> {
        let store = start.api.store();
        let action = match question {
            Question::Drain { places, parallelism } => Self::Drain(Nodes(places.clone()), *parallelism),
            Question::Lose(places) => Self::Lose(Nodes(places.clone())),
            Question::Apply(change) => {
                let objects = change.objects.iter().map(|object| object.value.clone()).collect();
                Self::Apply(objects, change.node_groups.clone())
            }
            Question::Scale { target: Scalable::Workload(kind, name), namespace, replicas } => {
                if *replicas as usize > MAX_PODS {
                    return Err(format!("expected at most {MAX_PODS} replicas, the simulator's limit"));
                }
                Self::Scale(*kind, find_workload(store, *kind, name, namespace.as_ref())?, *replicas)
            }
            Question::Scale { target: Scalable::Group(name), replicas, .. } => {
                let names = || start.node_groups.iter().map(|group| group.name.as_str());
                if !names().any(|known| known == name) {
                    return Err(format!("there is no nodegroup/{name}{}", suggestion(name, names())));
                }
                Self::ScaleGroup(name.clone(), *replicas as usize)
            }
            Question::Restart(only) => Self::Restart(*only),
        };
        action.nodes().map(|nodes| nodes.find(store)).transpose()?;
        Ok(action)
    }

    pub(crate) fn nodes(&self) -> Option<&Nodes> {
        match self {
            Self::Drain(nodes, _) | Self::Lose(nodes) => Some(nodes),
            _ => None,
        }
    }

    /// What it brings into the cluster, for which more loops may have to run.
    pub(super) fn verbs(&self) -> Vec<Verb> {
        match self {
            Self::Apply(objects, groups) => {
                vec![Verb::Apply(objects.clone()), Verb::ApplyGroups(groups.clone())]
            }
            _ => Vec::new(),
        }
    }

    /// Whether it is done to this very workload or pod, given as `Kind/name`.
    pub(super) fn changes(&self, namespace: &Name, object: &str) -> bool {
        let is_it = |kind: Kind, key: &Key| {
            key.namespace == *namespace && object.split_once('/') == Some(as_written(kind, &key.name))
        };
        match self {
            Self::Apply(objects, _) => objects.iter().any(|object| is_it(object.kind(), object.key())),
            Self::Scale(kind, key, _) => is_it(*kind, key),
            _ => false,
        }
    }
}

pub(super) fn check_there_is_a_cluster(input: &Input, question: &Question) -> Result<(), String> {
    let change = if let Question::Apply(change) = question { Some(change.as_ref()) } else { None };
    let inputs = || change.into_iter().chain([input]);
    let has = |is_it: fn(Kind) -> bool| {
        inputs().flat_map(|entry| &entry.objects).any(|entry| is_it(entry.value.kind()))
    };
    // Stand-ins for nodes will not do, as they have no room to spare.
    if !has(|kind| kind == Kind::Node) && inputs().all(|input| input.node_groups.is_empty()) {
        return Err("there is nothing to judge: the input has no nodes; add `kubectl get nodes -o json` \
                    or a NodeGroup, or take a `holdfast snapshot`"
            .to_owned());
    }
    if !has(|kind| kind == Kind::Pod || kind.is_workload()) {
        return Err("there is nothing to judge: the input has no pods and no workloads".to_owned());
    }
    Ok(())
}

fn find_workload(store: &Store, kind: Kind, name: &Name, namespace: Option<&Name>) -> Result<Key, String> {
    let likeliest = Key::new(namespace.map_or(well_known::DEFAULT_NAMESPACE, Name::as_str), name);
    let namesakes: Vec<&Key> = store.objects(kind).map(Object::key).filter(|key| key.name == *name).collect();
    let namespaces = some_of(namesakes.iter().map(|key| &key.namespace));
    let target = Scalable::Workload(kind, name.clone());
    match (namesakes.as_slice(), namespace) {
        (all, _) if all.contains(&&likeliest) => Ok(likeliest),
        ([only], None) => Ok((*only).clone()),
        ([_, ..], None) => Err(format!("{target} is in namespaces {namespaces}; expected -n to say which")),
        ([_, ..], Some(wanted)) => {
            Err(format!("there is no {target} in namespace {wanted}, but there is one in {namespaces}"))
        }
        ([], _) => {
            let namesake = store.workloads().find(|workload| workload.meta.name() == name);
            let hint = match namesake.map(|workload| workload.kind().name().to_lowercase()) {
                Some(other_kind) => format!("; did you mean \"{other_kind}/{name}\"?"),
                None => suggestion(name, store.objects(kind).map(|object| object.meta().name().as_str())),
            };
            Err(format!("there is no {target}{hint}"))
        }
    }
}

/// The nodes that an action is about. A zone or a selector means those that it has at the time.
pub(crate) struct Nodes(Vec<Place>);

impl Nodes {
    /// Each once, in the order given and then by name.
    pub(crate) fn find(&self, store: &Store) -> Result<Vec<Name>, String> {
        let mut found = Set::default();
        for place in &self.0 {
            let mut nodes = store.all::<Node>().filter(|node| is_at(node, place)).peekable();
            nodes.peek().ok_or_else(|| nothing_at(place, store))?;
            found.extend(nodes.map(|node| node.meta.name().clone()));
        }
        Ok(found.into_iter().collect())
    }
}

impl fmt::Display for Nodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&some_of(self.0.iter().map(|place| match place {
            Place::Node(name) => name.to_string(),
            Place::Zone(zone) => format!("zone {zone}"),
            Place::Labelled(text, _) => format!("the nodes with {text}"),
        })))
    }
}

fn is_at(node: &Node, place: &Place) -> bool {
    match place {
        Place::Node(name) => node.meta.name() == name,
        Place::Zone(zone) => node.zone() == Some(zone),
        Place::Labelled(_, selector) => selector.matches(&node.meta.labels),
    }
}

fn nothing_at(place: &Place, store: &Store) -> String {
    let nodes = || store.all::<Node>();
    let zones: BTreeSet<&str> = nodes().filter_map(|node| Some(node.zone()?.as_str())).collect();
    match place {
        Place::Node(name) if zones.contains(name.as_str()) => {
            format!("there is no node/{name}; did you mean \"zone/{name}\"?")
        }
        Place::Node(name) => {
            let names = || nodes().map(|node| node.meta.name().as_str());
            // People leave out the domain.
            let with_domain = format!("{name}.");
            let longer = names().find(|known| known.starts_with(&with_domain));
            format!("there is no node/{name}{}", hint(longer.unwrap_or(name), names().collect(), "node"))
        }
        Place::Zone(zone) => format!("there is no zone/{zone}{}", hint(zone, zones, "zone")),
        Place::Labelled(text, selector) => {
            let labels = || nodes().flat_map(|node| node.meta.labels.iter());
            let is_met = |Requirement { key, test }: &Requirement| {
                nodes().any(|node| test.passes(node.meta.labels.get(key)))
            };
            let unmet = selector.requirements().iter().find(|requirement| !is_met(requirement));
            let hint = unmet.map(|unmet| {
                let values: BTreeSet<&str> =
                    labels().filter(|(key, _)| *key == unmet.key).map(|(_, value)| value.as_str()).collect();
                match &unmet.test {
                    _ if values.is_empty() => suggestion(&unmet.key, labels().map(|(key, _)| key.as_str())),
                    SelectorOperator::In(wanted) => {
                        hint(wanted.first().map_or("", Name::as_str), values, "value")
                    }
                    _ => String::new(),
                }
            });
            format!("no node matches {text}{}", hint.unwrap_or_default())
        }
    }
}

/// The nearest name or, if none is near, what there is to choose from.
fn hint(typed: &str, known: BTreeSet<&str>, noun: &str) -> String {
    match suggestion(typed, known.iter().copied()) {
        _ if known.is_empty() => format!("; the input has no {noun}s"),
        none if none.is_empty() => format!("; expected one of {}", many_of(known)),
        nearest => nearest,
    }
}
