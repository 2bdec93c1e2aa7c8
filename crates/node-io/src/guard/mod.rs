//! The node guard on a real node: hands it readings and answers, and carries out what it asks for.

mod api;
mod metrics;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use holdfast_kube::clock::Clock;
use holdfast_kube::events::EventRecorder;
use holdfast_kube::exporter::Health;
use holdfast_kube::signals::stop_signal;
use holdfast_kube::{Access, exporter};
use holdfast_model::text::printable;
use holdfast_model::{Name, Set};
use holdfast_node::PodUid;
use holdfast_node::Reading;
use holdfast_node::guard::{Diagnosis, Guard, Input, Leftovers, Level, Options, Output, Repair, Repaired};
use prometheus_client::registry::Registry;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{info, warn};

use self::api::Api;
use self::metrics::Metrics;
use crate::error::Error;
use crate::host::{Machine, Observer, Repairer};

/// New leftovers may keep coming, and a single repair must end.
const MAX_SINGLE_REPAIR: Duration = Duration::from_secs(10 * 60);

/// What a guard is started with.
pub struct Setup {
    pub machine: Machine,
    pub node: Name,
    pub options: Options,
    pub access: Access,
    /// Where the Leases of all guards are.
    pub namespace: Name,
}

/// The result of `holdfast node guard --once`.
pub struct Examination {
    pub node: Name,
    pub reading: Reading,
    pub diagnosis: Diagnosis,
    /// `None` if no repair was asked for.
    pub repaired: Option<Vec<Repaired>>,
}

impl Examination {
    /// `None` if nothing that was measured is past its limit, but something could not be measured.
    pub fn is_sick(&self) -> Option<bool> {
        let is_sick = self.diagnosis.level() == Some(Level::Over);
        let is_complete = self.reading.runtime.is_ok() && self.reading.systemd.load().is_some();
        (is_sick || is_complete).then_some(is_sick)
    }
}

/// One look, without the API.
pub fn examine(Setup { machine, node, options, .. }: &Setup) -> Result<Examination, Error> {
    block_on(async {
        let reading = Observer::new(machine, &options.limits)?.look().await?;
        let diagnosis = Diagnosis::at_a_glance(&reading, &options.limits);
        Ok(Examination { node: node.clone(), reading, diagnosis, repaired: None })
    })
}

/// Looks until each orphan is proved and has been tried, and then once more. It writes nothing to the API.
pub fn repair_once(setup: &Setup) -> Result<Examination, Error> {
    let Setup { machine, node, options, .. } = setup;
    let failed = |why: Name| Error::Failed("repair".to_owned(), why.into());
    block_on(async {
        let (api, clock) = (Api::connect(setup).await?, Clock::start());
        api.node().await.map_err(failed)?;
        let (mut observer, mut repairer) = (Observer::new(machine, &options.limits)?, Repairer::new(machine));
        let (mut leftovers, mut repaired) = (Leftovers::default(), Vec::new());
        let deadline = clock.now() + MAX_SINGLE_REPAIR;
        loop {
            let reading = observer.look().await?;
            let runtime =
                reading.runtime.as_ref().map_err(|why| failed(format!("no runtime at {why}").into()))?;
            leftovers.on_look(&reading);
            if leftovers.are_dealt_with() || clock.now() >= deadline {
                let is_gone = |pod: &PodUid| !runtime.contains_key(pod) && !leftovers.is_in_api(pod);
                let diagnosis = Diagnosis::of(&reading, Some(runtime), &options.limits, is_gone);
                return Ok(Examination { node: node.clone(), reading, diagnosis, repaired: Some(repaired) });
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
    let observer = Arc::new(Mutex::new(Observer::new(&setup.machine, &setup.options.limits)?));
    let repairer = Arc::new(Mutex::new(Repairer::new(&setup.machine)));
    let recorder = EventRecorder::of_loops(api.client.clone(), Name::default());
    let doing = if setup.options.repairs { "guarding and repairing" } else { "guarding" };
    info!("{doing} node {}", printable(&setup.node));

    let (mut guard, mut tasks) = (Guard::new(setup.options.clone()), JoinSet::new());
    let (mut looks_taken, mut logged) = (0, Set::default());
    loop {
        let Output { wants_look, ask, repairs, events, wake_at } = guard.poll(clock.now());
        if wants_look {
            tasks.spawn(look(observer.clone()));
        }
        if !repairs.is_empty() {
            tasks.spawn(repair(repairer.clone(), repairs));
        }
        if let Some(ask) = ask {
            let (api, now) = (api.clone(), clock.now());
            let answer = async move { api.ask(ask, now).await.inspect_err(|why| warn!("{why}")) };
            tasks.spawn(async move { Input::Answered(answer.await) });
        }
        for event in events {
            info!("{}", printable(&event.note));
            recorder.record((event, clock.now()));
        }
        let input = tokio::select! {
            Some(ended) = tasks.join_next() => {
                ended.map_err(|error| Error::Failed("go on guarding".into(), error.to_string()))?
            }
            () = clock.sleep_until(wake_at) => continue,
        };
        looks_taken += u64::from(matches!(input, Input::Looked(Some(_))));
        metrics.on_input(&input);
        guard.handle(clock.now(), input);
        metrics.on_judgement(&guard);
        // It takes two looks to tell what has leaked.
        if looks_taken >= 2 {
            logged = log_changes(guard.diagnosis(), &logged);
        }
    }
}

/// Logs each symptom when it appears or its level changes.
fn log_changes(diagnosis: &Diagnosis, logged: &Set<(&'static str, Level)>) -> Set<(&'static str, Level)> {
    let symptoms = diagnosis.symptoms.iter();
    for symptom in symptoms.clone().filter(|symptom| !logged.contains(&(symptom.reason, symptom.level))) {
        warn!("{}", printable(&symptom.message));
    }
    symptoms.map(|symptom| (symptom.reason, symptom.level)).collect()
}

async fn look(observer: Arc<Mutex<Observer>>) -> Input {
    let reading = observer.lock().await.look().await;
    Input::Looked(reading.inspect_err(|error| warn!("{}", printable(error))).ok().map(Box::new))
}

async fn repair(repairer: Arc<Mutex<Repairer>>, batch: Vec<Repair>) -> Input {
    const MAX_WARNINGS: usize = 10;
    let repaired = repairer.lock().await.repair(&batch).await;
    let repaired = repaired.inspect_err(|error| warn!("{}", printable(error))).unwrap_or_default();
    repaired.iter().filter_map(Repaired::warning).take(MAX_WARNINGS).for_each(|text| warn!("{text}"));
    Input::Repaired(repaired)
}

/// One worker, however many cores the node has.
fn block_on<T>(job: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    crate::block_on(tokio::runtime::Builder::new_multi_thread().worker_threads(1), job)
}
