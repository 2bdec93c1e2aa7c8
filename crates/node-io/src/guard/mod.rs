//! The node guard on a real node: hands it readings and answers, and carries out what it asks for.

mod api;
mod metrics;

use std::net::SocketAddr;
use std::time::Duration;

use futures::future::OptionFuture;
use holdfast_kube::clock::Clock;
use holdfast_kube::exporter::Health;
use holdfast_kube::signals::stop_signal;
use holdfast_kube::{Access, exporter};
use holdfast_model::text::printable;
use holdfast_model::{Name, Set, Uid};
use holdfast_node::Reading;
use holdfast_node::guard::{Diagnosis, Guard, Input, Leftovers, Level, Options, Output, Repair, Repaired};
use prometheus_client::registry::Registry;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::time::sleep;
use tracing::{info, warn};

use self::api::Api;
use self::metrics::Metrics;
use crate::error::Error;
use crate::host::{Machine, Observer, Repairer};

/// New leftovers may keep coming, and a single repair must end.
const LONGEST_SINGLE_REPAIR: Duration = Duration::from_secs(10 * 60);

pub struct Setup {
    pub machine: Machine,
    pub node: Name,
    pub options: Options,
    pub access: Access,
    /// Where the Leases of all guards are.
    pub namespace: Name,
}

pub struct Examination {
    pub reading: Reading,
    pub diagnosis: Diagnosis,
    /// `None` if no repair was asked for.
    pub repaired: Option<Vec<Repaired>>,
}

/// One look, without the API.
pub fn examine(Setup { machine, options, .. }: &Setup) -> Result<Examination, Error> {
    block_on(async {
        let reading = Observer::new(machine, &options.limits)?.look().await?;
        let diagnosis = Diagnosis::at_a_glance(&reading, &options.limits);
        Ok(Examination { reading, diagnosis, repaired: None })
    })
}

/// Looks until each orphan is proved and has been tried, and then once more. It writes nothing to the API.
pub fn repair_once(setup: &Setup) -> Result<Examination, Error> {
    let Setup { machine, options, .. } = setup;
    let failed = |why: Name| Error::Failed("repair".to_owned(), why.into());
    block_on(async {
        let (api, clock) = (Api::connect(setup).await?, Clock::start());
        api.node().await.map_err(failed)?;
        let (mut observer, mut repairer) = (Observer::new(machine, &options.limits)?, Repairer::new(machine));
        let (mut leftovers, mut repaired) = (Leftovers::default(), Vec::new());
        let deadline = clock.now() + LONGEST_SINGLE_REPAIR;
        loop {
            let reading = observer.look().await?;
            let runtime =
                reading.runtime.as_ref().map_err(|why| failed(format!("no runtime at {why}").into()))?;
            leftovers.on_look(&reading);
            if leftovers.are_dealt_with() || clock.now() >= deadline {
                let is_gone = |pod: &Uid| !runtime.contains_key(pod) && !leftovers.is_in_api(pod);
                let diagnosis = Diagnosis::of(&reading, Some(runtime), &options.limits, is_gone);
                return Ok(Examination { reading, diagnosis, repaired: Some(repaired) });
            }
            if leftovers.wants_pods(clock.now(), true) {
                info!("asking the API about pods that the runtime does not know");
                leftovers.on_asked(clock.now());
                leftovers.on_pods(Some(&api.pods().await.map_err(failed)?));
                repaired.extend(repairer.repair(&leftovers.take_repairs(clock.now())).await?);
            }
            sleep(options.interval).await;
        }
    })
}

/// Runs until the process is told to stop. The condition and the taint then stay, for the next guard.
pub fn run(setup: &Setup, metrics_address: SocketAddr) -> Result<(), Error> {
    block_on(async {
        let stop = stop_signal()?;
        tokio::select! {
            failure = drive(setup, metrics_address) => failure,
            () = stop => Ok(()),
        }
    })
}

async fn drive(setup: &Setup, metrics_address: SocketAddr) -> Result<(), Error> {
    let (api, clock) = (Api::connect(setup).await?, Clock::start());
    let metrics = Metrics::default();
    let registry = metrics.register(Registry::with_prefix("holdfast_guard"));
    exporter::serve(metrics_address, registry, || std::future::ready(Health::Ready)).await?;
    let (sender, mut inputs) = mpsc::unbounded_channel();
    let looks = start_observer(Observer::new(&setup.machine, &setup.options.limits)?, sender.clone());
    let repairs = start_repairer(Repairer::new(&setup.machine), sender.clone());
    let doing = if setup.options.repairs { "guarding and repairing" } else { "guarding" };
    info!("{doing} node {}", printable(&setup.node));

    let (mut guard, mut told, mut call) = (Guard::new(setup.options.clone()), Set::default(), None);
    let mut looks_taken = 0;
    loop {
        let Output { wants_look, ask, repairs: batch, events, wake_at } = guard.poll(clock.now());
        if wants_look {
            looks.send(()).ok();
        }
        if !batch.is_empty() {
            repairs.send(batch).ok();
        }
        if let Some(ask) = ask {
            call = Some(Box::pin(api.ask(ask, clock.now())));
        }
        for event in events {
            info!("{}", printable(&event.note));
            api.record(&event, clock.now());
        }
        let input = tokio::select! {
            Some(input) = inputs.recv() => input,
            Some(answer) = OptionFuture::from(call.as_mut()) => {
                call = None;
                Input::Answered(answer.inspect_err(|why| warn!("{why}")))
            }
            () = clock.sleep_until(wake_at) => continue,
        };
        looks_taken += u64::from(matches!(input, Input::Looked(Some(_))));
        metrics.on_input(&input);
        guard.handle(clock.now(), input);
        metrics.on_judgement(&guard);
        // It takes two looks to tell what has leaked.
        if looks_taken >= 2 {
            told = tell_news(guard.diagnosis(), &told);
        }
    }
}

/// Logs each symptom when it appears or its level changes.
fn tell_news(diagnosis: &Diagnosis, told: &Set<(&'static str, Level)>) -> Set<(&'static str, Level)> {
    let symptoms = diagnosis.symptoms.iter();
    for symptom in symptoms.clone().filter(|own| !told.contains(&(own.reason, own.level))) {
        warn!("{}", printable(&symptom.message));
    }
    symptoms.map(|own| (own.reason, own.level)).collect()
}

fn start_observer(mut observer: Observer, inputs: UnboundedSender<Input>) -> UnboundedSender<()> {
    let (sender, mut wishes) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while wishes.recv().await.is_some() {
            let reading = observer.look().await.inspect_err(|error| warn!("{}", printable(error)));
            inputs.send(Input::Looked(reading.ok().map(Box::new))).ok();
        }
    });
    sender
}

fn start_repairer(mut repairer: Repairer, inputs: UnboundedSender<Input>) -> UnboundedSender<Vec<Repair>> {
    const TROUBLES_TO_LOG: usize = 10;
    let (sender, mut batches) = mpsc::unbounded_channel::<Vec<Repair>>();
    tokio::spawn(async move {
        while let Some(batch) = batches.recv().await {
            let repaired = repairer.repair(&batch).await.inspect_err(|error| warn!("{}", printable(error)));
            let repaired = repaired.unwrap_or_default();
            repaired
                .iter()
                .filter_map(Repaired::complaint)
                .take(TROUBLES_TO_LOG)
                .for_each(|own| warn!("{own}"));
            inputs.send(Input::Repaired(repaired)).ok();
        }
    });
    sender
}

/// One worker, however many cores the node has.
fn block_on<T>(job: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    crate::block_on(tokio::runtime::Builder::new_multi_thread().worker_threads(1), job)
}
