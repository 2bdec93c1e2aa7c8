//! `holdfast run`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::ensure;
use clap::ArgAction;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use holdfast_control::EnabledLoops;
use holdfast_kube::Access;
use holdfast_kube::tls::TlsFiles;
use holdfast_live::{Endpoint, Mode, Options, Route, Tls, Work};
use holdfast_model::{Name, well_known};
use holdfast_protocol::settings::{boolean, object_name};
use holdfast_protocol::{Loop, WebhookMode};
use tracing::warn;

use crate::flags::{Cluster, LedgerFlags, parse_namespace};
use crate::setting_flags::AllSettings;

const DEFAULT_SERVICE: &str = "holdfast";

/// The arguments of `run`.
#[derive(clap::Args)]
#[command(args_override_self = true)]
pub(crate) struct Arguments {
    /// The loops to run, separated by commas
    #[arg(long, required_unless_present = "eviction-webhook", value_delimiter = ',', value_name = "LOOPS", value_parser = loop_parser())]
    controllers: Vec<Loop>,

    /// Decide but write nothing, and log each decision and how stock's compares
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = boolean)]
    dry_run: bool,

    /// Run these loops even where stock seems to be doing their work
    #[arg(long, value_delimiter = ',', value_name = "LOOPS", value_parser = loop_parser())]
    despite_stock: Vec<Loop>,

    /// Schedule the pods that have this schedulerName
    #[arg(long, value_name = "NAME", default_value = well_known::HOLDFAST_SCHEDULER, value_parser = object_name)]
    scheduler_name: Name,

    /// holdfast's own namespace, where its Service is and vpa probes its webhook [default: the
    /// context's, or the pod's], and where autoscaler has its ConfigMaps [default: kube-system]
    #[arg(short, long, value_name = "NAME", value_parser = parse_namespace)]
    namespace: Option<Name>,

    #[command(flatten)]
    cluster: Cluster,

    /// Also record who ends each pod and node in this file, as `watch` does
    #[arg(long, value_name = "FILE")]
    ledger: Option<PathBuf>,

    /// Run each loop only while holding its Lease; without that, run one replica
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_value = "true", default_missing_value = "true", value_parser = boolean)]
    leader_elect: bool,

    #[command(flatten)]
    records: LedgerFlags,

    #[command(flatten)]
    webhook: WebhookFlags,

    #[command(flatten)]
    settings: AllSettings,
}

/// The flags for the webhook's address and certificate.
#[derive(clap::Args)]
#[command(next_help_heading = "Webhook")]
struct WebhookFlags {
    /// Where the webhook listens, if vpa or --eviction-webhook turns it on
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:9443")]
    webhook_address: SocketAddr,

    /// Its certificate chain, in PEM; read again when it changes. Without it, holdfast makes its own and registers its webhooks
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,

    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,

    /// Serve only callers with a client certificate from this authority
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    client_ca_file: Option<PathBuf>,

    /// The Service to register, on the port of --webhook-address [default: holdfast]
    #[arg(long, value_name = "NAME", conflicts_with = "tls_cert_file", value_parser = parse_service)]
    webhook_service: Option<Name>,

    /// Register this https URL instead of a Service
    #[arg(long, value_name = "URL", conflicts_with_all = ["tls_cert_file", "webhook_service"], value_parser = Route::parse_url)]
    webhook_url: Option<Route>,
}

fn loop_parser() -> impl TypedValueParser<Value = Loop> {
    let named = |name: String| Loop::ALL.into_iter().find(|known| known.name() == name).ok_or("no such loop");
    PossibleValuesParser::new(Loop::ALL.map(Loop::name)).try_map(named)
}

fn parse_service(text: &str) -> Result<Name, &'static str> {
    parse_namespace(text).or(Err("expected the name of a Service: letters, digits and '-'"))
}

impl WebhookFlags {
    /// `namespace` is asked only if a Service is to be registered.
    fn into_endpoint(
        self,
        mode: WebhookMode,
        sizes_pods: bool,
        namespace: impl FnOnce() -> Result<Name, holdfast_kube::Error>,
    ) -> anyhow::Result<Option<Endpoint>> {
        let Self { webhook_address: address, client_ca_file: client_authority, .. } = self;
        let reviews_evictions = mode != WebhookMode::Off;
        let files = self.tls_cert_file.zip(self.tls_private_key_file);
        if !sizes_pods && !reviews_evictions {
            ensure!(
                files.is_none() && self.webhook_service.is_none() && self.webhook_url.is_none(),
                "--tls-cert-file, --webhook-service and --webhook-url are for the vpa loop, or for \
                 --eviction-webhook=record or enforce"
            );
            return Ok(None);
        }
        let tls = match (files, self.webhook_url) {
            (Some((certificate, key)), _) => Tls::Files(TlsFiles { certificate, key, client_authority }),
            (None, Some(url)) => Tls::SelfMade(url),
            (None, None) => Tls::SelfMade(Route::Service {
                namespace: namespace()?,
                name: self.webhook_service.unwrap_or(Name::new_static(DEFAULT_SERVICE)),
            }),
        };
        Ok(Some(Endpoint { address, tls, reviews_evictions, sizes_pods }))
    }
}

pub(crate) fn execute(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { controllers, scheduler_name, namespace, cluster, ledger, records, .. } = arguments;
    let (mut settings, access) = (arguments.settings.into_settings()?, Access::from(cluster));
    settings.election.check().map_err(anyhow::Error::msg)?;
    if let Some(namespace) = &namespace {
        settings.autoscaler.namespace = namespace.clone();
    }
    let our_namespace = || namespace.clone().map_or_else(|| access.default_namespace(), Ok);
    let runs = |which| controllers.contains(&which);
    let mode = match (arguments.dry_run, arguments.leader_elect) {
        (true, _) => Mode::DryRun,
        (false, true) => Mode::Elected,
        (false, false) => Mode::Alone,
    };
    let endpoint =
        || arguments.webhook.into_endpoint(settings.eviction_webhook, runs(Loop::Vertical), our_namespace);
    let webhook = if mode == Mode::DryRun { None } else { endpoint()? };
    ensure!(
        mode != Mode::DryRun || settings.eviction_webhook == WebhookMode::Off,
        "a dry run serves no webhook; leave --eviction-webhook out, or run it with `record` in a process of its own"
    );
    ensure!(
        !controllers.is_empty() || webhook.is_some(),
        "there is nothing to run; give --controllers, or turn --eviction-webhook on"
    );
    ensure!(
        ledger.is_some() || (records.audit_log.is_none() && !records.answer_queries),
        "--audit-log and --answer-queries are for a ledger; give --ledger too"
    );
    if runs(Loop::NodeLifecycle) && mode != Mode::DryRun && !settings.namespaces.0.is_empty() {
        warn!(
            "node-lifecycle taints every node, but evicts no pod outside --namespaces, not even from a dead node"
        );
    }
    let enabled_loops = EnabledLoops {
        scheduler_names: runs(Loop::Scheduler).then_some(scheduler_name).into_iter().collect(),
        node_lifecycle: runs(Loop::NodeLifecycle),
        vertical: runs(Loop::Vertical).then(our_namespace).transpose()?,
        autoscaler: runs(Loop::Autoscaler),
        consolidation: runs(Loop::Consolidation),
        ..EnabledLoops::default()
    };
    let work = Some(Work { enabled_loops, mode, webhook, despite_stock: arguments.despite_stock });
    let recording = ledger.map(|ledger| records.kept_in(ledger));
    Ok(holdfast_live::run(Options { access, settings, work, recording })?)
}
