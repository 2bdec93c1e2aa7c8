//! `holdfast run`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use clap::{ArgAction, ValueEnum};
use holdfast_control::Duties;
use holdfast_live::{Access, Endpoint, Options, Route, Tls, TlsFiles};
use holdfast_model::settings::boolean;
use holdfast_model::{Name, Webhook, well_known};
use tracing::warn;

use crate::flags::{Cluster, Records, parse_namespace};
use crate::setting_flags::{All, SettingFlags};

const DEFAULT_SERVICE: &str = "holdfast";

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub(crate) struct Arguments {
    /// The loops to run, separated by commas
    #[arg(long, required_unless_present = "eviction-webhook", value_delimiter = ',', value_name = "LOOPS")]
    controllers: Vec<Controller>,

    /// Schedule the pods that have this schedulerName
    #[arg(long, value_name = "NAME", default_value = well_known::HOLDFAST_SCHEDULER, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    scheduler_name: String,

    /// holdfast's own namespace, where vpa probes its webhook and finds its Service [default: the
    /// context's, or the pod's], and where autoscaler has its ConfigMaps [default: kube-system]
    #[arg(short, long, value_name = "NAME", value_parser = parse_namespace)]
    namespace: Option<Name>,

    #[command(flatten)]
    cluster: Cluster,

    /// Also record who ends each pod and node in this file, as `watch` does
    #[arg(long, value_name = "FILE")]
    ledger: Option<PathBuf>,

    /// Accepted, but this version elects no leader: run one replica
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_value = "true", default_missing_value = "true", value_parser = boolean)]
    leader_elect: bool,

    #[command(flatten)]
    records: Records,

    #[command(flatten)]
    webhook: WebhookFlags,

    #[command(flatten)]
    settings: SettingFlags<All>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Webhook")]
struct WebhookFlags {
    /// Where the webhook listens, if vpa or --eviction-webhook turns it on
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:9443")]
    webhook_address: SocketAddr,

    /// Its certificate chain, in PEM; read again when it changes. Without it, vpa makes its own and registers its webhook
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,

    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,

    /// Serve only callers with a client certificate from this authority
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    client_ca_file: Option<PathBuf>,

    /// The Service that vpa registers, on the port of --webhook-address [default: holdfast]
    #[arg(long, value_name = "NAME", conflicts_with = "tls_cert_file", value_parser = parse_service)]
    webhook_service: Option<Name>,

    /// Register this https URL instead of a Service
    #[arg(long, value_name = "URL", conflicts_with_all = ["tls_cert_file", "webhook_service"], value_parser = Route::parse_url)]
    webhook_url: Option<Route>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Controller {
    Scheduler,
    NodeLifecycle,
    Vpa,
    Autoscaler,
}

fn parse_service(text: &str) -> Result<Name, &'static str> {
    parse_namespace(text).or(Err("expected the name of a Service: letters, digits and '-'"))
}

impl WebhookFlags {
    /// `vertical` is our namespace, if the vpa loop runs.
    fn into_endpoint(self, mode: Webhook, vertical: Option<&Name>) -> anyhow::Result<Option<Endpoint>> {
        let Self { webhook_address: address, client_ca_file: client_authority, .. } = self;
        let (reviews_evictions, sizes_pods) = (mode != Webhook::Off, vertical.is_some());
        if !sizes_pods && (self.webhook_service.is_some() || self.webhook_url.is_some()) {
            bail!("--webhook-service and --webhook-url are for the vpa loop; add it to --controllers");
        }
        let tls = match (self.tls_cert_file.zip(self.tls_private_key_file), vertical) {
            (Some(_), None) if !reviews_evictions => bail!(
                "--tls-cert-file is for the webhook; add --eviction-webhook=record or enforce, or the vpa loop"
            ),
            (Some((certificate, key)), _) => Tls::Files(TlsFiles { certificate, key, client_authority }),
            (None, _) if reviews_evictions => {
                bail!("the eviction webhook needs --tls-cert-file and --tls-private-key-file")
            }
            (None, Some(namespace)) => Tls::SelfMade(self.webhook_url.unwrap_or_else(|| Route::Service {
                namespace: namespace.clone(),
                name: self.webhook_service.unwrap_or(Name::new_static(DEFAULT_SERVICE)),
            })),
            (None, None) => return Ok(None),
        };
        Ok(Some(Endpoint { address, tls, reviews_evictions, sizes_pods }))
    }
}

pub(crate) fn execute(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments {
        controllers,
        scheduler_name,
        namespace,
        cluster,
        ledger,
        leader_elect,
        records,
        webhook,
        settings,
    } = arguments;
    let (mut settings, access) = (settings.into_settings()?, Access::from(cluster));
    if let Some(namespace) = &namespace {
        settings.autoscaler.namespace = namespace.clone();
    }
    let own_namespace = || namespace.map_or_else(|| access.default_namespace(), Ok);
    let vertical = controllers.contains(&Controller::Vpa).then(own_namespace).transpose()?;
    let webhook = webhook.into_endpoint(settings.eviction_webhook, vertical.as_ref())?;
    if controllers.is_empty() && webhook.is_none() {
        bail!("there is nothing to run; give --controllers, or turn --eviction-webhook on");
    }
    if ledger.is_none() && records.audit_log.is_some() {
        bail!("--audit-log adds to a ledger; give --ledger too");
    }
    if leader_elect && !controllers.is_empty() {
        warn!(
            "this version elects no leader, so run one replica only; --leader-elect=false says that you do"
        );
    }
    let duties = Duties {
        scheduler_names: controllers
            .contains(&Controller::Scheduler)
            .then(|| scheduler_name.into())
            .into_iter()
            .collect(),
        node_lifecycle: controllers.contains(&Controller::NodeLifecycle),
        vertical,
        autoscaler: controllers.contains(&Controller::Autoscaler),
    };
    let recording = ledger.map(|ledger| records.kept_in(ledger));
    holdfast_live::run(Options { access, settings, duties: Some(duties), webhook, recording })?;
    Ok(ExitCode::SUCCESS)
}
