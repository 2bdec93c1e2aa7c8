//! The flags that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use holdfast_input::Input;
use holdfast_kube::Access;
use holdfast_ledger::Retention;
use holdfast_live::Recording;
use holdfast_model::{Name, Quantity, Resource, parse_duration};
use holdfast_protocol::{Policy, Settings};

/// Where `watch` records, and `why` looks, unless they are told otherwise.
pub(crate) const DEFAULT_LEDGER: &str = "holdfast.db";
const MIN_LEDGER_SIZE: u64 = 128 << 10;

/// The flags that choose a cluster.
#[derive(Clone, clap::Args)]
pub(crate) struct Cluster {
    /// [default: $KUBECONFIG, then ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl From<Cluster> for Access {
    fn from(Cluster { kubeconfig, context }: Cluster) -> Self {
        Self { kubeconfig, context }
    }
}

/// The cluster that a question is about: files or, without any, the current context.
#[derive(clap::Args)]
pub(crate) struct Source {
    /// Read these manifests, dumps or snapshots, and not the cluster; a directory, an archive, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    cluster: Cluster,
}

impl Source {
    pub(crate) fn is_live(&self) -> bool {
        self.files.is_empty()
    }

    /// With files, it opens no kubeconfig and no socket. `namespace` is for their objects that name none.
    pub(crate) fn read(&self, namespace: Option<Name>) -> anyhow::Result<Input> {
        if !self.is_live() {
            return Ok(holdfast_input::read_in(&self.files, namespace)?);
        }
        let snapshot = holdfast_live::snapshot(&self.cluster.clone().into())?;
        Ok(holdfast_input::read_text("the cluster", &snapshot.to_string())?)
    }

    /// The namespace of the context. Files have none.
    pub(crate) fn namespace(&self) -> anyhow::Result<Option<Name>> {
        let access = Access::from(self.cluster.clone());
        Ok(self.is_live().then(|| access.default_namespace()).transpose()?)
    }
}

/// The flags for what the ledger records and keeps.
#[derive(clap::Args)]
#[command(next_help_heading = "Ledger")]
pub(crate) struct LedgerFlags {
    /// Follow this Kubernetes audit log, to name who deleted or evicted
    #[arg(long, value_name = "FILE")]
    pub(crate) audit_log: Option<PathBuf>,

    /// Forget deaths that are older than this
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = parse_duration)]
    ledger_max_age: Duration,

    /// Forget the oldest deaths when the ledger is larger than this
    #[arg(long, value_name = "SIZE", default_value = "1Gi", value_parser = parse_size)]
    ledger_max_size: u64,

    /// Let `why` ask this ledger through the API server, by a LedgerQuery
    #[arg(long)]
    pub(crate) answer_queries: bool,
}

impl LedgerFlags {
    pub(crate) fn kept_in(self, ledger: PathBuf) -> Recording {
        let retention = Retention { age: self.ledger_max_age, bytes: self.ledger_max_size };
        Recording { ledger, retention, audit_log: self.audit_log, answers_queries: self.answer_queries }
    }
}

fn parse_size(text: &str) -> Result<u64, String> {
    let bytes = text.parse::<Quantity>().ok().map(|size| Resource::Memory.amount_of(size));
    let bytes = bytes.and_then(|bytes| u64::try_from(bytes).ok()).filter(|bytes| *bytes >= MIN_LEDGER_SIZE);
    bytes.ok_or("expected a size of at least 128Ki, such as 256Mi or 1G".to_owned())
}

pub(crate) fn policy_parser() -> impl TypedValueParser<Value = Policy> {
    let names = PossibleValuesParser::new([Policy::Holdfast.name(), Policy::Stock.name()]);
    names.map(|name| if name == Policy::Stock.name() { Policy::Stock } else { Policy::Holdfast })
}

pub(crate) fn parse_namespace(text: &str) -> Result<Name, &'static str> {
    let is_valid = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    is_valid.then(|| text.into()).ok_or("expected the name of a namespace: letters, digits and '-'")
}

pub(crate) fn parse_setting(text: &str) -> Result<(Name, Name), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Settings::default().set(name, value)?;
    Ok((name.into(), value.into()))
}
