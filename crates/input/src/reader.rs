//! Reads files into an `Input`, and runs the inference on it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use holdfast_codec::Interner;
use holdfast_codec::field::{Field, Log, Problem, Segment};
use holdfast_model::custom::CustomKind;
use holdfast_model::text::{clipped, some_of};
use holdfast_model::{Kind, Map, Name, Object, Time, well_known};
use holdfast_protocol::Topic;
use holdfast_protocol::evidence::LogEntry;
use serde_json::Value;

use crate::components::{DESCHEDULER_POLICY_KIND, Hint};
use crate::files::documents::{Document, Items};
use crate::files::entry::{Entry, Identity, identify};
use crate::files::ignored::Ignored;
use crate::files::listing::{self, Opened, files_at};
use crate::files::logs::{self, LogSink};
use crate::files::scenario::Batch;
use crate::files::source::{Outcome, Source, name_of, unreadable};
use crate::files::validation::{approximate, convert_file_object};
use crate::files::{bundle, descheduler, documents, kustomization, lists, node_group, scenario};
use crate::inferred::Hints;
use crate::{Input, InputError, Located, Origin, Scenario, limits, snapshot};

const MAX_OBJECTS: usize = 1_000_000;
const PARTIAL_DUMP: &str = "`kubectl cluster-info dump` leaves out PodDisruptionBudgets, StatefulSets, Jobs and \
    volumes, and without --all-namespaces most pods; its logs are skipped";

/// Kinds that would change what happens, and that the simulator leaves out.
const NOT_SIMULATED: &str = "Rollout ScaledJob NodePool \
    MutatingWebhookConfiguration ValidatingWebhookConfiguration ValidatingAdmissionPolicy ResourceClaim \
    KubeSchedulerConfiguration";

/// Reads files, directories, and standard input for `-`.
pub fn read(paths: &[PathBuf]) -> Result<Input, InputError> {
    read_in(paths, None)
}

/// As `read`. Objects that name no namespace get this one, as with `kubectl apply -n`.
pub fn read_in(paths: &[PathBuf], namespace: Option<Name>) -> Result<Input, InputError> {
    read_with(Reader { namespace, ..Reader::default() }, paths)
}

/// As `read`, but Events and audit logs are passed to `logs`, and the files need hold nothing else.
pub fn read_with_logs(paths: &[PathBuf], logs: &mut dyn FnMut(LogEntry)) -> Result<Input, InputError> {
    read_with(Reader { logs: Some(logs), ..Reader::default() }, paths)
}

/// Reads what is to be applied to a cluster. Objects that name no namespace get this one.
pub fn read_change(paths: &[PathBuf], namespace: Option<Name>) -> Result<Input, InputError> {
    read_with(Reader { is_applying: true, is_change: true, namespace, ..Reader::default() }, paths)
}

fn read_with(mut reader: Reader, paths: &[PathBuf]) -> Outcome<Input> {
    let mut found_in_directories = Vec::new();
    for path in paths {
        for file in files_at(path, reader.logs.is_some(), &mut reader.ignored)? {
            let (objects, groups) = (reader.input.objects.len(), reader.input.node_groups.len());
            let earlier = reader.input.newest_time.take();
            reader.read_file(&file, path)?;
            // Until it is known whether a step applies the file, its times are kept apart.
            let newest = if file == *path { None } else { reader.input.newest_time.take() };
            reader.input.newest_time = reader.input.newest_time.max(earlier);
            let added = (objects..reader.input.objects.len(), groups..reader.input.node_groups.len(), newest);
            found_in_directories.extend((file != *path).then_some((file, added)));
        }
    }
    // A file that a step applies comes at its step, even if it lies beside the scenario.
    for (file, (objects, groups, newest)) in found_in_directories.into_iter().rev() {
        if file.canonicalize().is_ok_and(|file| reader.applied.contains_key(&file)) {
            reader.input.objects.drain(objects);
            reader.input.node_groups.drain(groups);
            reader.hints.forget(&name_of(&file));
            let why = "a step applies it, so it is not there at time 0; name the file itself to have both";
            reader.input.assume(Topic::Input, format!("{}: {why}", file.display()));
        } else {
            reader.input.newest_time = reader.input.newest_time.max(newest);
        }
    }
    reader.finish(&some_of(paths.iter().map(|path| name_of(path))))
}

/// Reads text as if it were a file of this name in the current directory.
pub fn read_text(name: &str, text: &str) -> Result<Input, InputError> {
    let mut reader = Reader::default();
    reader.read_source(Source::of_text(name, text)?, None)?;
    reader.finish(name)
}

fn is_from_helm(object: &Object) -> bool {
    object.meta().uid.is_empty()
        && object.meta().labels.get("app.kubernetes.io/managed-by").is_some_and(|tool| tool == "Helm")
}

/// Builds an `Input` from one file after another.
#[derive(Default)]
struct Reader<'a> {
    input: Input,
    logs: Option<LogSink<'a>>,
    has_logs: bool,
    /// The time of the newest Event in the present file.
    newest_event: Option<Time>,
    hints: Hints,
    interner: Interner,
    objects_read: usize,
    names_generated: usize,
    /// Whether what is being read belongs to an `apply` step.
    is_applying: bool,
    /// Whether all of it is to be applied to a cluster that is read apart.
    is_change: bool,
    /// For objects that name none, if not `default`.
    namespace: Option<Name>,
    /// The indices of the objects of the present file that a chart made, and that name no namespace.
    unplaced_by_helm: BTreeSet<usize>,
    applied: Map<PathBuf, Batch>,
    skipped: BTreeMap<String, usize>,
    ignored: Ignored,
    /// A file comes from a tool that lists no PodDisruptionBudgets.
    lacks_budgets: bool,
    /// Each note, with the objects that it is about.
    notes: BTreeMap<String, BTreeSet<String>>,
}

impl Reader<'_> {
    /// `given` is the path that the user gave: the file, or a directory that it is in.
    fn read_file(&mut self, file: &Path, given: &Path) -> Outcome {
        match listing::open(file, self.logs.is_some(), &mut self.ignored)? {
            Opened::Log(bytes, layout) => {
                let name = name_of(file);
                let skipped = logs::read(bytes, layout, &mut |entry| self.take_log_entry(entry));
                if let Some(skipped) = skipped.map_err(|error| unreadable(&name, &error))? {
                    self.input.assume_of(Topic::Evidence, name, &skipped);
                }
                Ok(())
            }
            Opened::File(source) => self.read_source(source, (file != given).then_some(given)),
            // A chart in a repository is a dependency, and is not applied as it is.
            Opened::Archive(members)
                if file != given && members.iter().any(|member| member.name.ends_with("/Chart.yaml")) =>
            {
                self.ignored.document(&name_of(file));
                Ok(())
            }
            Opened::Archive(members) => {
                let root = PathBuf::from(name_of(file));
                members.into_iter().try_for_each(|source| self.read_source(source, Some(&root)))
            }
        }
    }

    fn take_log_entry(&mut self, entry: LogEntry) {
        match &mut self.logs {
            Some(take) => {
                take(entry);
                self.has_logs = true;
            }
            None => *self.skipped.entry("Event".to_owned()).or_default() += 1,
        }
    }

    /// `root` is the directory or archive in which it was found, unless it was named itself.
    fn read_source(&mut self, mut source: Source, root: Option<&Path>) -> Outcome {
        if kustomization::is_only_a_list(&mut source, root)? {
            self.ignored.document(&source.name);
            return Ok(());
        }
        let documents = match documents::parse(&mut source) {
            Err(_) if root.is_some() && !documents::may_hold_objects(&mut source) => {
                self.ignored.document(&source.name);
                return Ok(());
            }
            parsed => parsed?,
        };
        if documents.is_empty() {
            self.ignored.empty_file(&source.name);
        }
        let is_dumped_to_folder = source.name.ends_with("/replication-controllers.json")
            && bundle::resource_of(&source.name).is_none();
        if source.had_logs || is_dumped_to_folder {
            self.input.assume_of(Topic::Input, &source.name, PARTIAL_DUMP);
            self.lacks_budgets = true;
        }
        let (source, first) = (Arc::new(source), self.input.objects.len());
        for (place, document) in documents {
            let origin = Origin { source: source.clone(), document: place, path: Vec::new() };
            if document.holds_no_object() {
                self.ignored.document(&source.name);
                continue;
            }
            match document {
                Document::Object(Entry::Unread(head)) if snapshot::is_head(&head) => {
                    self.take_list(head, Items::default(), origin)
                }
                Document::Object(entry) => self.take(entry, origin, None),
                Document::List(head, items) => self.take_list(head, items, origin),
            }?;
        }
        // Events that were dumped with the objects show how late that was.
        let is_one_dump = root.is_some() || first < self.input.objects.len();
        self.input.newest_time = self.input.newest_time.max(self.newest_event.take().filter(|_| is_one_dump));
        self.follow_release(first, &source.name);
        Ok(())
    }

    /// `helm template -n` writes the namespace only where the chart asks for it, and an install puts the rest there too.
    fn follow_release(&mut self, first: usize, file: &str) {
        let unplaced = std::mem::take(&mut self.unplaced_by_helm);
        let objects = &mut self.input.objects;
        let named = (first..objects.len())
            .filter(|index| !unplaced.contains(index))
            .map(|index| &objects[index].value);
        let namespaces = named
            .filter(|object| is_from_helm(object) && object.kind().is_workload())
            .map(|object| object.meta().namespace().clone());
        let Ok([namespace]) = <[Name; 1]>::try_from(Vec::from_iter(namespaces.collect::<BTreeSet<_>>()))
        else {
            return;
        };
        if !unplaced.is_empty() && namespace != well_known::DEFAULT_NAMESPACE {
            unplaced
                .range(first..objects.len())
                .for_each(|index| objects[*index].value.meta_mut().set_namespace(&namespace));
            let what = format!(
                "Helm's objects without a namespace are taken to be in {namespace}, like its workloads"
            );
            self.input.assume_of(Topic::Input, file, &what);
        }
    }

    fn take_list(&mut self, head: Value, items: Items, origin: Origin) -> Outcome {
        lists::check_end(&head, &origin)?;
        let kind = head["kind"].as_str();
        let listed_as = kind.and_then(|kind| kind.strip_suffix("List"));
        if snapshot::is_head(&head) {
            let log = Log::default();
            self.input.has_snapshot = true;
            self.input.forbidden.extend(snapshot::forbidden_kinds(&head));
            self.input.assumptions.extend(snapshot::read_head(Field::root(&head, &log)));
            self.apply_log(log, "", &origin)?;
        } else if kind.is_some() && listed_as.is_none() && head["metadata"]["name"].is_string() {
            // Another project's kind, which happens to have a field of that name.
            return self.take(Entry::Unread(head), origin, None);
        } else if let Some(other) = listed_as.filter(|kind| {
            !["", "Event"].contains(kind) && Kind::named(kind).is_none() && CustomKind::named(kind).is_none()
        }) {
            if !items.entries.is_empty() {
                *self.skipped.entry(other.to_owned()).or_default() += items.entries.len();
            }
            return Ok(());
        }
        if !items.entries.iter().all(|item| matches!(item, Entry::Skipped(_) | Entry::Event(_))) {
            lists::check_last_page(&head, &origin)?;
        }
        let list = if head.is_null() { origin } else { origin.child("items") };
        let listed_as = listed_as.and_then(Kind::named);
        items.located(&list).try_for_each(|(item, origin)| self.take(item, origin, listed_as))
    }

    fn take(&mut self, entry: Entry, origin: Origin, listed_as: Option<Kind>) -> Outcome {
        let (mut object, mut log, hints) = match entry {
            Entry::Converted(object, log, hints) => (object, log, hints),
            Entry::Event(event) => {
                self.newest_event = self.newest_event.max(self.logs.is_some().then_some(event.at));
                self.take_log_entry(LogEntry::Event(*event));
                return Ok(());
            }
            Entry::Skipped(kind) => {
                *self.skipped.entry(kind).or_default() += 1;
                return Ok(());
            }
            Entry::Unread(value) => return self.take_unread(&value, origin, listed_as),
        };
        approximate(&object, &mut log);
        if log.needs_name.get() {
            self.names_generated += 1;
            let name = object.meta().name();
            let name = format!("{name}{:05}", self.names_generated);
            object.meta_mut().set_name(&name);
        }
        let namespace = origin.source.namespace.as_ref().or(self.namespace.as_ref());
        if let (Some(namespace), true) = (namespace, log.lacks_namespace.get()) {
            object.meta_mut().set_namespace(namespace);
        } else if log.lacks_namespace.get() && is_from_helm(&object) {
            self.unplaced_by_helm.insert(self.input.objects.len());
        }
        self.interner.share(&mut object);
        self.apply_log(log, &object.to_string(), &origin)?;
        if !self.is_applying {
            self.hints.add(hints, &object, &origin);
        }
        self.add(object, origin)
    }

    fn take_unread(&mut self, value: &Value, origin: Origin, mut listed_as: Option<Kind>) -> Outcome {
        if let Some(event) = Entry::of_event(value) {
            return self.take(event, origin, None);
        }
        let lacks_kind = listed_as.is_none() && value["kind"].is_null() && value["apiVersion"].is_null();
        if lacks_kind && let Some(resource) = bundle::resource_of(origin.file()) {
            listed_as = bundle::kind_of(&resource);
            if listed_as.is_none() {
                return self.take(Entry::Skipped(resource), origin, None);
            }
        }
        let log = Log::default();
        let root = Field::root(value, &log);
        let mut subject = String::new();
        match identify(root, listed_as) {
            Some(Identity::Modelled(kind)) => {
                let (object, hints) = (convert_file_object(kind, root), Hint::all_in(kind, value));
                return self.take(Entry::Converted(object, log, hints), origin, None);
            }
            Some(Identity::Custom(equivalent)) => {
                return self.take(Entry::of_custom(&equivalent), origin, None);
            }
            Some(Identity::DeschedulerPolicy) => {
                let config_map = descheduler::wrapped(root);
                self.apply_log(log, DESCHEDULER_POLICY_KIND, &origin)?;
                return self.add(config_map.into(), origin);
            }
            Some(Identity::Other(kind)) => return self.take(Entry::Skipped(kind), origin, None),
            Some(Identity::List(kind)) => {
                for (index, item) in root.get("items").items().enumerate() {
                    self.take_unread(item.value, origin.child("items").item(index), kind)?;
                }
            }
            Some(Identity::Scenario) if self.is_applying => {
                root.get("kind").reject::<()>("expected a kind that a step can apply");
            }
            Some(Identity::Scenario) if self.input.scenario.is_some() => {
                root.fail("expected one Scenario at most, found a second")
            }
            Some(Identity::Scenario) => {
                let read = scenario::scenario(root, &origin, &mut |item, at| self.read_applied(item, at))?;
                self.input.scenario = Some(Scenario { namespace: self.namespace.clone(), ..read });
            }
            Some(Identity::NodeGroup) => {
                let group = node_group::node_group(root);
                subject = format!("NodeGroup/{}", group.name);
                self.count(1 + group.starting_size(), &origin)?;
                if !self.is_applying || self.is_change {
                    self.input.group_origins.insert(group.name.clone(), origin.clone());
                }
                self.input.node_groups.push(group);
            }
            None => {}
        }
        self.apply_log(log, &subject, &origin)
    }

    fn read_applied(&mut self, item: Field<'_>, origin: Origin) -> Outcome<Batch> {
        let Some(path) = item.value.as_str() else {
            return self.applying(|reader| reader.take_unread(item.value, origin, None));
        };
        let path = origin.source.folder.join(path);

        let (mut batch, skipped_before) = (Batch::default(), self.skipped.values().sum::<usize>());
        for file in files_at(&path, false, &mut self.ignored)? {
            let unreadable = |error| origin.error(format!("cannot apply {}: {error}", file.display()));
            let identity = file.canonicalize().map_err(unreadable)?;
            if let Some(known) = self.applied.get(&identity) {
                self.count(known.len(), &origin)?;
            } else {
                let read = self.applying(|reader| reader.read_file(&file, &path))?;
                self.applied.insert(identity.clone(), read);
            }
            batch.append(self.applied[&identity].clone());
        }
        if batch.len() == 0 && self.skipped.values().sum::<usize>() == skipped_before {
            return Err(origin.error(format!("expected objects to apply, found none in {}", path.display())));
        }
        Ok(batch)
    }

    /// Collects what `read` adds, which is not part of the cluster at time 0.
    fn applying(&mut self, read: impl FnOnce(&mut Self) -> Outcome) -> Outcome<Batch> {
        let (first_object, first_group) = (self.input.objects.len(), self.input.node_groups.len());
        self.is_applying = true;
        read(self)?;
        self.is_applying = false;
        let objects = self.input.objects.drain(first_object..).map(|object| object.value).collect();
        Ok(Batch { objects, groups: self.input.node_groups.split_off(first_group) })
    }

    fn add(&mut self, value: Object, origin: Origin) -> Outcome {
        self.count(1, &origin)?;
        self.input.objects.push(Located { value, origin });
        Ok(())
    }

    fn count(&mut self, objects: usize, origin: &Origin) -> Outcome {
        self.objects_read += objects;
        if self.objects_read > MAX_OBJECTS {
            return Err(origin.error(format!("the input passes the limit of {MAX_OBJECTS} objects here")));
        }
        Ok(())
    }

    fn apply_log(&mut self, log: Log, subject: &str, origin: &Origin) -> Outcome {
        if let Some(problem) = log.problem.into_inner() {
            let (name, colon) =
                (clipped(subject, 300).trim_end_matches('/'), if subject.is_empty() { "" } else { ": " });
            return Err(origin.join(problem.path.clone()).error(format!("{name}{colon}{problem}")));
        }
        for Problem { mut path, message } in log.notes.into_inner() {
            path.retain(|segment| matches!(segment, Segment::Key(_)));
            self.notes.entry(Problem { path, message }.to_string()).or_default().insert(subject.to_owned());
        }
        if !self.is_applying {
            self.input.newest_time = self.input.newest_time.max(log.newest_time.get());
        }
        Ok(())
    }

    fn finish(mut self, names: &str) -> Outcome<Input> {
        let matters = |kind: &str| NOT_SIMULATED.split(' ').any(|name| kind.split('.').next() == Some(name));
        let listed = |wanted: bool| -> Vec<String> {
            let kinds = self.skipped.iter().filter(|(kind, _)| matters(kind) == wanted);
            kinds.map(|(kind, count)| format!("{count} {kind}")).collect()
        };
        let (missed, idle) = (listed(true), listed(false));
        if self.objects_read == 0 && !self.has_logs {
            let skipped = [missed, idle, self.ignored.counts().collect()].concat().join(", ");
            let found = if skipped.is_empty() { "none" } else { &format!("only {skipped}") };
            let logs =
                if self.logs.is_some() { ", or Events or an audit log with at least one record" } else { "" };
            let expected = format!("expected Kubernetes objects such as Nodes, Pods or Deployments{logs}");
            return Err(InputError::in_file(names, format!("{expected}, found {found}")));
        }
        limits::check_nodes(&self.input)?;
        self.input.assumptions.extend(self.ignored.assumptions());
        let notes = self.notes.iter().map(|(note, objects)| Topic::NotModelled.assume_of(objects, note));
        self.input.assumptions.extend(notes);
        let headings =
            ["Left out, though they could change the outcome", "Skipped, and taken to play no part"];
        for (heading, kinds) in headings.iter().zip([missed, idle]).filter(|(_, kinds)| !kinds.is_empty()) {
            self.input.assume(Topic::NotModelled, format!("{heading}: {}", kinds.join(", ")));
        }
        let has_budgets =
            self.input.objects.iter().any(|object| object.value.kind() == Kind::PodDisruptionBudget);
        self.input.forbidden.extend(
            self.ignored
                .unlisted()
                .chain((self.lacks_budgets && !has_budgets).then_some(Kind::PodDisruptionBudget)),
        );
        self.input.skipped_kinds = self.skipped.into_keys().collect();
        self.hints.infer(&mut self.input);
        Ok(self.input)
    }
}
