//! Runs the control loops against a real API server.
//!
//! Internal to holdfast, with no stable interface. It carries inputs in and requests out, and has no
//! policy of its own: it retries no write.

mod clock;
mod slim;
mod watch;
mod write;

use std::error::Error as StdError;
use std::path::PathBuf;

use holdfast_control::{Control, WATCHED};
use holdfast_model::text::printable;
use holdfast_model::{EventKind, Input, Kind, Loops, Name, Output, Set, Settings};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::sync::mpsc;
use tracing::{info, warn};

use crate::clock::Clock;
use crate::write::Writer;

/// When this many inputs are waiting, the watches stop reading.
const INPUT_BACKLOG: usize = 4096;

pub struct Options {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub scheduler_name: Name,
    pub settings: Settings,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the kubeconfig")]
    Kubeconfig(#[from] kube::config::KubeconfigError),
    #[error("found no kubeconfig, and not running in a cluster")]
    NoCluster(#[from] kube::config::InferConfigError),
    #[error("cannot set up a client for the API server")]
    Client(#[from] kube::Error),
    #[error("cannot start")]
    Start(#[from] std::io::Error),
}

/// Runs until the process is told to stop.
pub fn run(options: Options) -> Result<(), Error> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        let client = connect(&options).await?;
        tokio::select! {
            () = drive(client, options) => Ok(()),
            signal = stop_signal() => Ok(signal?),
        }
    });
    runtime.shutdown_background();
    result
}

async fn connect(options: &Options) -> Result<Client, Error> {
    let choice = KubeConfigOptions { context: options.context.clone(), ..KubeConfigOptions::default() };
    let mut config = match &options.kubeconfig {
        Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &choice).await?,
        None if choice.context.is_some() => Config::from_kubeconfig(&choice).await?,
        None => Config::infer().await?,
    };
    config.default_retry = false;
    config.headers.push((
        http::header::USER_AGENT,
        http::HeaderValue::from_static(concat!("holdfast/", env!("CARGO_PKG_VERSION"))),
    ));
    info!("scheduling the pods with schedulerName {} at {}", options.scheduler_name, config.cluster_url);
    Ok(Client::try_from(config)?)
}

async fn drive(client: Client, options: Options) {
    let clock = Clock::start();
    let (sender, mut inputs) = mpsc::channel(INPUT_BACKLOG);
    for &kind in WATCHED {
        tokio::spawn(watch::follow(client.clone(), kind, sender.clone()));
    }
    let writer = Writer::start(client, clock, options.scheduler_name.clone(), sender);
    let mut loops =
        Control::new(options.settings, vec![options.scheduler_name], clock.now().millis().cast_unsigned());
    let mut unlisted: Set<Kind> = WATCHED.iter().copied().collect();
    let (mut batch, mut wake_at) = (Vec::new(), None);
    loop {
        tokio::select! {
            biased;
            _ = inputs.recv_many(&mut batch, INPUT_BACKLOG) => {}
            () = clock.sleep_until(wake_at) => {}
        }
        for input in batch.drain(..) {
            if matches!(input, Input::Listed(kind, _) if unlisted.swap_remove(&kind)) && unlisted.is_empty() {
                info!("the cluster is in view");
            }
            loops.handle(clock.now(), input);
        }
        let Output { requests, events, findings, wake_at: next } = loops.poll(clock.now());
        wake_at = next;
        requests.into_iter().for_each(|request| writer.send(request));
        findings.iter().for_each(|finding| warn!("{}", printable(&finding.message)));
        for event in events {
            if event.kind == EventKind::Preempted {
                info!("{}", printable(format_args!("{}: {}", event.regarding.key, event.note)));
            }
            writer.record(event);
        }
    }
}

#[cfg(unix)]
async fn stop_signal() -> std::io::Result<()> {
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        interrupt = tokio::signal::ctrl_c() => interrupt,
    }
}

#[cfg(not(unix))]
async fn stop_signal() -> std::io::Result<()> {
    tokio::signal::ctrl_c().await
}

/// What went wrong, in one safe line: the API server's message, or else the root cause.
fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => printable(&status.message),
        _ => std::iter::successors(Some(error as &dyn StdError), |error| (*error).source())
            .last()
            .map(printable)
            .unwrap_or_default(),
    }
}
