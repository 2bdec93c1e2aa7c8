//! Connects to the cluster and the cloud, and starts every task that feeds the driver.

use std::time::Duration;

use holdfast_cloud::Cloud;
use holdfast_control::{DryRun, EnabledLoops, Replica};
use holdfast_kube::clock::Clock;
use holdfast_kube::events::EventRecorder;
use holdfast_kube::exporter::{self, Health};
use holdfast_kube::watch::Need;
use holdfast_kube::{Access, failed};
use holdfast_ledger::Witness;
use holdfast_model::text::printable;
use holdfast_model::{Kind, Map, Name, well_known};
use holdfast_protocol::settings::AutoscalerSettings;
use holdfast_protocol::{Loop, Loops, Settings, WebhookMode};
use tokio::sync::{mpsc, oneshot};
use tracing::info;

use super::requesters::Requesters;
use super::subscription::{Feed, subscribe};
use super::{BACKLOG, Driver, Mode, Options, Runner, VERTICAL_KINDS, Watches, Work, log};
use crate::cloud::{self, CloudCaller, SnapshotLogger};
use crate::error::Result;
use crate::message::{Mailbox, Message, TaskContext, ask};
use crate::metrics::MetricsRecorder;
use crate::prometheus::Prometheus;
use crate::recorder::{Recorder, Recording};
use crate::{audit, conflicts, webhook};

/// The driver counts as stuck if it takes longer to answer. A list of 150,000 pods occupies it for a few seconds.
const CHECK_TIMEOUT: Duration = Duration::from_secs(20);

impl Driver {
    pub(super) async fn start(options: Options) -> Result<Self> {
        let Options { access, settings, mut work, recording } = options;
        let (client, url) = access.connect().await?;
        let loops = work.as_ref().map(|work| work.enabled_loops.clone()).unwrap_or_default();
        let mode = work.as_ref().map(|work| work.mode);
        let is_dry_run = mode == Some(Mode::DryRun);
        let reads_cloud = loops.autoscaler || (recording.is_some() && names_a_cloud(&settings.autoscaler));
        let cloud = if reads_cloud { Some(Cloud::connect(&settings.autoscaler).await?) } else { None };
        let (sender, messages) = mpsc::channel(BACKLOG);
        let context = TaskContext { client, clock: Clock::start(), messages: sender.clone() };
        let kinds = kinds_to_watch(&settings, work.as_ref(), recording.is_some());

        let grace = (loops.node_lifecycle && !is_dry_run).then_some(settings.node_monitor_grace_period);
        let recorder = recording.map(|recording| start_recorder(&context, recording, grace)).transpose()?;

        let (synced, on_synced) = oneshot::channel();
        let endpoint = work.as_mut().and_then(|work| work.webhook.take());
        let is_webhook_ready: Box<dyn Fn() -> bool> = match endpoint {
            Some(endpoint) => Box::new(webhook::serve(endpoint, context.clone(), on_synced).await?),
            None => Box::new(|| true),
        };

        let lease =
            |which| (mode == Some(Mode::Elected)).then(|| loops.lease_of(which, &settings).name.clone());
        let leases = loops.loops().into_iter().map(|which| (which, lease(which))).collect();
        let metrics = MetricsRecorder::new(leases, scheduler_name(&loops), is_dry_run);
        if let Some(address) = settings.metrics_address {
            exporter::serve(address, metrics.registry(), move || check(sender.clone())).await?;
        }

        let doing = if work.is_some() { log::describe(&loops) } else { "watching the cluster".to_owned() };
        info!("{doing}{} at {url}", if is_dry_run { ", as a dry run," } else { "" });
        let mut watches = Watches::new(kinds.clone(), settings.autoscaler.namespace.clone());
        let mut runner = None;
        match work {
            Some(work) => runner = Some(start_runner(&context, &access, &cloud, &settings, work).await?),
            None => _ = watches.begin(&context),
        }

        let interval = settings.autoscaler.scan_interval;
        Ok(Self {
            messages,
            watches,
            runner,
            record_at: recorder.as_ref().map(|_| context.clock.now()),
            recorder,
            metrics,
            snapshot_requests: cloud.map(|cloud| cloud::start_polling(context.clone(), cloud, interval)),
            snapshot_logger: SnapshotLogger::default(),
            usage_interval: loops.vertical.is_some().then_some(settings.recommender_interval),
            enforces_limit: settings.eviction_webhook == WebhookMode::Enforce,
            synced: Some(synced),
            is_webhook_ready,
            unlisted: kinds.into_keys().collect(),
            reviews: Map::default(),
            requesters: Requesters::default(),
            new_pods: Map::default(),
            wake_at: None,
            context,
        })
    }
}

fn start_recorder(context: &TaskContext, options: Recording, grace: Option<Duration>) -> Result<Recorder> {
    if let Some(path) = &options.audit_log {
        audit::follow(path, context.messages.clone())?;
    }
    let queries = options.answers_queries.then_some(Feed::Queries);
    let recorder = Recorder::start(options, grace)?;
    for feed in [Feed::Events].into_iter().chain(queries) {
        tokio::spawn(subscribe(context.clone(), feed, Need::Optional));
    }
    Ok(recorder)
}

async fn start_runner(
    context: &TaskContext,
    access: &Access,
    cloud: &Option<Cloud>,
    settings: &Settings,
    Work { enabled_loops, mode, despite_stock, .. }: Work,
) -> Result<Runner> {
    let cloud = if enabled_loops.autoscaler && mode != Mode::DryRun { cloud.clone() } else { None };
    let caller = cloud.map(|cloud| CloudCaller::new(cloud, enabled_loops.watched(settings)));
    let address = enabled_loops.vertical.as_ref().and(settings.prometheus_address.as_deref());
    let scheduler = scheduler_name(&enabled_loops);

    let can_conflict = |which| which != Loop::Scheduler || scheduler == well_known::DEFAULT_SCHEDULER;
    let mut contested = enabled_loops.loops();
    contested.retain(|which| mode != Mode::DryRun && can_conflict(*which) && !despite_stock.contains(which));
    let stock_pod_filter = conflicts::start(context.clone(), contested);
    let events = EventRecorder::of_loops(context.client.clone(), scheduler);

    let (seed, settings, mut election) = (random_seed()?, settings.clone(), None);
    let loops: Box<dyn Loops> = match mode {
        Mode::DryRun => Box::new(DryRun::new(settings, enabled_loops, seed)),
        Mode::Elected if !enabled_loops.loops().is_empty() => {
            // In a pod, it is the pod's name.
            let host = std::env::var("HOSTNAME").unwrap_or("holdfast".to_owned());
            let identity = format!("{host}_{seed:016x}");
            info!("standing for election as {}", printable(&identity));
            election = Some(TaskContext { client: access.connect().await?.0, ..context.clone() });
            Box::new(Replica::new(settings, enabled_loops, Some(identity.into()), seed))
        }
        Mode::Elected | Mode::Alone => Box::new(Replica::new(settings, enabled_loops, None, seed)),
    };
    let prometheus = address.map(Prometheus::new).transpose();
    let prometheus = prometheus.map_err(|problem| failed("use --prometheus-address", problem))?;
    let (conflicts, has_stopped) = (None, false);
    Ok(Runner { loops, mode, events, election, caller, prometheus, stock_pod_filter, conflicts, has_stopped })
}

fn kinds_to_watch(settings: &Settings, work: Option<&Work>, records: bool) -> Map<Kind, Need> {
    let mut kinds = Map::default();
    if records {
        kinds.extend(Witness::OPTIONAL_KINDS.map(|kind| (kind, Need::Optional)));
        kinds.extend(Witness::REQUIRED_KINDS.map(|kind| (kind, Need::Required)));
    }
    // A cluster has these only once their definitions are installed.
    let custom = [VERTICAL_KINDS, [Kind::InstanceCatalog, Kind::NodePool, Kind::NodeClaim]].concat();
    let need = |kind| (kind, if custom.contains(&kind) { Need::Optional } else { Need::Required });
    kinds.extend(work.iter().flat_map(|work| work.enabled_loops.watched(settings)).map(need));
    kinds
}

async fn check(driver: Mailbox) -> Health {
    ask(&driver, CHECK_TIMEOUT, Message::Check).await.unwrap_or(Health::Stuck)
}

fn scheduler_name(enabled_loops: &EnabledLoops) -> Name {
    enabled_loops.scheduler_names.first().cloned().unwrap_or_default()
}

/// Also makes this process's election identity unique.
fn random_seed() -> Result<u64> {
    let mut bytes = [0; 8];
    let filled = holdfast_kube::tls::provider().secure_random.fill(&mut bytes);
    filled.map_err(|_| failed("start", "there is no source of randomness"))?;
    Ok(u64::from_le_bytes(bytes))
}

fn names_a_cloud(settings: &AutoscalerSettings) -> bool {
    settings.cloud_provider.is_some()
        || settings.cloud_config.is_some()
        || !settings.named_groups.is_empty()
        || !settings.discovered_groups.is_empty()
}
