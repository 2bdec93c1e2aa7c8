//! Hazards in a cluster at rest, each with its object, its place in the input and a remedy.

mod capacity;
mod cluster;
mod domains;
mod hazard;
mod rules;
mod timers;

use holdfast_input::{Input, InputError, Origin};
use holdfast_model::text::suggestion;
use holdfast_model::{Name, Set};
use holdfast_protocol::{Assumption, Severity};

use crate::check::cluster::Cluster;
use crate::check::hazard::{Hazard, ObjectRef};
pub use crate::check::rules::{RULES, Rule};

/// What to check, beside the input.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Names and values that override the input's.
    pub settings: Vec<(Name, Name)>,
    /// Leave out the findings about other namespaces.
    pub namespace: Option<Name>,
}

/// The result of all rules on one input.
#[derive(Debug)]
pub struct Verdict {
    /// The gravest first, then in the order of the rules.
    pub findings: Vec<Finding>,
    pub assumptions: Vec<Assumption>,
    /// How many workloads were checked.
    pub workloads: usize,
}

/// One hazard, with its object and its remedy.
#[derive(Debug)]
pub struct Finding {
    pub rule: &'static Rule,
    pub severity: Severity,
    /// `Kind/name`, or `Cluster`.
    pub object: String,
    pub namespace: Option<Name>,
    /// `None` if the object is in no file.
    pub place: Option<Place>,
    /// It leaves out the object's name, so that those with the same trouble can be listed together.
    pub message: String,
    pub remedy: String,
}

/// A line in an input file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub file: String,
    pub line: usize,
}

/// Why the input could not be checked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("nothing to judge: the input has no workloads or pods")]
    NothingToJudge,
    #[error("nothing to judge: namespace {namespace} has no workloads or pods{suggestion}")]
    EmptyNamespace { namespace: Name, suggestion: String },
}

impl Verdict {
    /// Adds what is new in the verdict on another version of the same input.
    fn joined(mut self, mut other: Self) -> Self {
        let identity = |own: &Finding| {
            let place = own.place.clone().map(|place| (place.file, place.line));
            (own.rule.id, own.object.clone(), own.namespace.clone(), place, own.message.clone())
        };
        let known: Set<_> = self.findings.iter().map(identity).collect();
        self.findings.extend(other.findings.into_iter().filter(|own| !known.contains(&identity(own))));
        self.findings.sort_by_key(|own| (own.severity, RULES.iter().position(|rule| rule.id == own.rule.id)));
        other.assumptions.retain(|own| !self.assumptions.contains(own));
        self.assumptions.extend(other.assumptions);
        self.workloads = self.workloads.max(other.workloads);
        self
    }
    pub fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.severity == severity).count()
    }
}

/// Where the input has different manifests of one object, each is judged.
pub fn check(input: Input, options: &Options) -> Result<Verdict, Error> {
    let verdicts = input.alternatives()?.into_iter().map(|input| check_one(input, options));
    verdicts.reduce(|all, next| Ok(all?.joined(next?))).unwrap_or(Err(Error::NothingToJudge))
}

fn check_one(input: Input, options: &Options) -> Result<Verdict, Error> {
    let cluster = Cluster::new(input, &options.settings)?;
    let is_wanted = |namespace: &Name| options.namespace.as_ref().is_none_or(|only| only == namespace);
    let mut hazards: Vec<(&Rule, Hazard)> = (RULES.iter())
        .flat_map(|rule| (rule.judge)(&cluster).into_iter().map(move |hazard| (rule, hazard)))
        .filter(|(_, hazard)| hazard.is_cluster_wide || hazard.about.namespace.as_ref().is_none_or(is_wanted))
        .collect();
    hazards.sort_by_key(|(_, hazard)| hazard.severity);

    let workloads = cluster.apps.iter().filter(|app| is_wanted(&app.key.namespace)).count();
    match &options.namespace {
        _ if workloads > 0 => {}
        None if hazards.is_empty() => return Err(Error::NothingToJudge),
        Some(only) if !hazards.iter().any(|(_, hazard)| hazard.about.namespace.as_ref() == Some(only)) => {
            let suggestion = suggestion(only, cluster.apps.iter().map(|app| app.key.namespace.as_str()));
            return Err(Error::EmptyNamespace { namespace: only.clone(), suggestion });
        }
        _ => {}
    }
    Ok(Verdict { findings: located(hazards), assumptions: cluster.assumptions, workloads })
}

fn located(hazards: Vec<(&'static Rule, Hazard)>) -> Vec<Finding> {
    let origins: Vec<&Origin> =
        hazards.iter().filter_map(|(_, hazard)| hazard.about.origin.as_ref()).collect();
    let mut lines = Origin::lines(&origins).into_iter();
    let finding = |(rule, Hazard { severity, about, message, remedy, .. })| {
        let ObjectRef { object, namespace, origin } = about;
        let place =
            origin.and_then(|origin| Some(Place { file: origin.file().to_owned(), line: lines.next()? }));
        Finding { rule, severity, object, namespace, place, message, remedy }
    };
    hazards.into_iter().map(finding).collect()
}
