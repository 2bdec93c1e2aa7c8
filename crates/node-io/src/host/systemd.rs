//! systemd's manager, over D-Bus. See org.freedesktop.systemd1(5).
//!
//! Nothing here lists units or calls `Subscribe`, since both make work for PID 1. Whoever has asked for a job is told
//! of its end anyway.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use futures::{Stream, StreamExt};
use holdfast_node::SystemdLoad;
use tokio::net::UnixStream;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, timeout};
use tracing::info;
use zbus::connection::Builder;
use zbus::export::serde::Serialize;
use zbus::wire::{DynamicType, OwnedObjectPath};
use zbus::{Connection, MatchRule, Message, MessageStream, Variant};

use crate::host::Machine;

const SERVICE: &str = "org.freedesktop.systemd1";
const OBJECT: &str = "/org/freedesktop/systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const UNIT: &str = "org.freedesktop.systemd1.Unit";
const PROPERTIES: &str = "org.freedesktop.DBus.Properties";
const NO_SUCH_UNIT: &str = "org.freedesktop.systemd1.NoSuchUnit";
const UNIT_EXISTS: &str = "org.freedesktop.systemd1.UnitExists";
/// The bus has itself given up on systemd.
const BUS_TIMEOUTS: [&str; 2] = ["org.freedesktop.DBus.Error.NoReply", "org.freedesktop.DBus.Error.TimedOut"];
/// As long as the kubelet waits for a slice.
const DEADLINE: Duration = Duration::from_secs(30);
/// systemd does one thing at a time, and the bus allows a connection 128 calls.
const MAX_IN_FLIGHT: usize = 8;
/// How many of those may be stops, so that a start never waits behind many of them.
const MAX_STOPS: usize = 2;
/// After this long without a job's signal, its unit is asked.
const SIGNAL_WAIT: Duration = Duration::from_secs(2);

type Result<T, E = SystemdError> = std::result::Result<T, E>;
/// The signal's arguments: the job's id and path, its unit, and its result.
type JobRemoved = (u32, OwnedObjectPath, String, String);
pub(crate) type Properties<'a> = [(&'a str, Variant<'a>)];

/// Why a call on systemd failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SystemdError {
    #[error("systemd did not answer in time")]
    Silence,
    #[error("no system bus at {}: {}", .0.display(), .1)]
    NoBus(PathBuf, io::Error),
    #[error("systemd's job for {0} ended as {1}")]
    Job(String, String),
    #[error("{0}")]
    Bus(#[from] zbus::Error),
}

impl SystemdError {
    fn is(&self, error: &str) -> bool {
        matches!(self, Self::Bus(zbus::Error::MethodError(name, ..)) if *name == error)
    }
}

/// A client for systemd's manager.
pub(crate) struct Manager {
    system_bus: PathBuf,
    connection: Mutex<Option<Connection>>,
    in_flight: Semaphore,
    stops: Semaphore,
}

impl Manager {
    pub(crate) fn new(machine: &Machine) -> Self {
        Self {
            system_bus: machine.path("/run/dbus/system_bus_socket"),
            connection: Mutex::default(),
            in_flight: Semaphore::new(MAX_IN_FLIGHT),
            stops: Semaphore::new(MAX_STOPS),
        }
    }

    /// With the longest that one answer took.
    pub(crate) async fn load(&self) -> Result<(SystemdLoad, Duration)> {
        let (mut load, mut longest) = (SystemdLoad::default(), Duration::ZERO);
        let SystemdLoad { units, failed_units, jobs } = &mut load;
        for (property, count) in [("NNames", units), ("NFailedUnits", failed_units), ("NJobs", jobs)] {
            let asked = Instant::now();
            let reply = self.call(OBJECT, PROPERTIES, "Get", &(MANAGER, property)).await?;
            *count = u32::try_from(reply.body().deserialize::<Variant<'_>>()?)? as usize;
            longest = longest.max(asked.elapsed());
        }
        Ok((load, longest))
    }

    /// Returns once the job is queued.
    pub(crate) async fn queue_stop(&self, unit: &str) -> Result<()> {
        let queued = self.call(OBJECT, MANAGER, "StopUnit", &(unit, "replace")).await;
        queued.map(drop).or_else(|failure| if failure.is(NO_SUCH_UNIT) { Ok(()) } else { Err(failure) })
    }

    /// Returns once it has stopped.
    pub(crate) async fn stop(&self, unit: &str) -> Result<()> {
        let _turn = timeout(DEADLINE, self.stops.acquire()).await.map_err(|_| SystemdError::Silence)?;
        let stopped =
            self.job(unit, "inactive", self.call(OBJECT, MANAGER, "StopUnit", &(unit, "replace"))).await;
        stopped.or_else(|failure| if failure.is(NO_SUCH_UNIT) { Ok(()) } else { Err(failure) })
    }

    /// Returns once a transient unit is active. One that is there already gets only the `changeable` properties.
    pub(crate) async fn start(
        &self,
        unit: &str,
        fixed: &Properties<'_>,
        changeable: &Properties<'_>,
    ) -> Result<()> {
        let queue = async {
            let (all, auxiliary): (Vec<_>, &[(&str, &Properties<'_>)]) =
                (fixed.iter().chain(changeable).collect(), &[]);
            match self.call(OBJECT, MANAGER, "StartTransientUnit", &(unit, "replace", all, auxiliary)).await {
                Err(failure) if failure.is(UNIT_EXISTS) => {
                    self.call(OBJECT, MANAGER, "SetUnitProperties", &(unit, true, changeable)).await?;
                    self.call(OBJECT, MANAGER, "StartUnit", &(unit, "replace")).await
                }
                queued => queued,
            }
        };
        self.job(unit, "active", queue).await
    }

    /// The wait for a turn, the calls and the job share one deadline.
    async fn job(&self, unit: &str, goal: &str, queue: impl Future<Output = Result<Message>>) -> Result<()> {
        let work = async {
            let _turn = self.in_flight.acquire().await;
            // The job may end before its call returns.
            let from_manager = MatchRule::builder().sender(SERVICE).interface(MANAGER);
            let rule = from_manager.member("JobRemoved").arg(2, unit).build()?;
            let signals = MessageStream::for_match_rule(rule, &self.connection().await?, None).await?;
            let job: OwnedObjectPath = queue.await?.body().deserialize()?;
            let result = |signal: zbus::Result<Message>| {
                let (_, path, _, result): JobRemoved = signal.ok()?.body().deserialize().ok()?;
                (path == job).then_some(result)
            };
            let results = signals.filter_map(|signal| std::future::ready(result(signal)));
            await_job(unit, results, || async { Ok(self.state(unit).await? == goal) }).await
        };
        timeout(DEADLINE, Box::pin(work)).await.unwrap_or(Err(SystemdError::Silence))
    }

    async fn state(&self, unit: &str) -> Result<String> {
        let path: OwnedObjectPath = match self.call(OBJECT, MANAGER, "GetUnit", &unit).await {
            Err(failure) if failure.is(NO_SUCH_UNIT) => return Ok("inactive".to_owned()),
            reply => reply?.body().deserialize()?,
        };
        let reply = self.call(path.as_str(), PROPERTIES, "Get", &(UNIT, "ActiveState")).await?;
        Ok(String::try_from(reply.body().deserialize::<Variant<'_>>()?)?)
    }

    /// A connection that fails is dropped, and the next call makes another.
    async fn call(
        &self,
        object: &str,
        interface: &str,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<Message> {
        let exchange = async {
            let connection = self.connection().await?;
            match connection.call_method(Some(SERVICE), object, Some(interface), method, body).await {
                Err(zbus::Error::MethodError(name, ..)) if BUS_TIMEOUTS.contains(&name.as_str()) => {
                    Err(SystemdError::Silence)
                }
                reply => Ok(reply?),
            }
        };
        let reply = timeout(DEADLINE, exchange).await.unwrap_or(Err(SystemdError::Silence));
        if !matches!(reply, Ok(_) | Err(SystemdError::Bus(zbus::Error::MethodError(..))))
            && let Ok(mut connection) = self.connection.try_lock()
        {
            *connection = None;
        }
        reply
    }

    /// By the system bus, so that we wait where the kubelet waits. systemd's private socket is no substitute: its
    /// replies name a sender that zbus refuses.
    async fn connection(&self) -> Result<Connection> {
        let mut known = self.connection.lock().await;
        if let Some(connection) = known.as_ref().filter(|connection| !connection.is_closed()) {
            return Ok(connection.clone());
        }
        let stream = UnixStream::connect(&self.system_bus).await.and_then(UnixStream::into_std);
        let stream = stream.map_err(|error| SystemdError::NoBus(self.system_bus.clone(), error))?;
        Ok(known.insert(Builder::unix_stream(stream).build().await?).clone())
    }
}

/// The signal can be lost, as in a reload of systemd or a restart of the bus, so the unit is asked too.
async fn await_job<F: Future<Output = Result<bool>>>(
    unit: &str,
    results: impl Stream<Item = String>,
    has_arrived: impl Fn() -> F,
) -> Result<()> {
    let ask = async {
        tokio::time::sleep(SIGNAL_WAIT).await;
        while !has_arrived().await? {
            tokio::time::sleep(SIGNAL_WAIT).await;
        }
        info!("no JobRemoved has come for {unit}, but its state shows that the job is done");
        Ok(())
    };
    let mut results = std::pin::pin!(results);
    tokio::select! {
        Some(result) = results.next() => if result == "done" { Ok(()) } else { Err(SystemdError::Job(unit.to_owned(), result)) },
        outcome = ask => outcome,
    }
}

#[cfg(test)]
mod tests {
    use futures::stream;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_job_ends_with_its_signal_or_else_with_its_units_state() {
        let signal = |result: &str| stream::iter([result.to_owned()]);
        assert!(await_job("a", signal("done"), async || Ok(false)).await.is_ok());
        let failed = await_job("a", signal("failed"), async || Ok(false)).await;
        assert_eq!(failed.unwrap_err().to_string(), "systemd's job for a ended as failed");

        let began = Instant::now();
        let is_done = || std::future::ready(Ok(began.elapsed() > 2 * SIGNAL_WAIT));
        assert!(await_job("a", stream::pending(), is_done).await.is_ok());
        assert_eq!(began.elapsed(), 3 * SIGNAL_WAIT);
        assert!(await_job("a", stream::empty(), is_done).await.is_ok());
    }
}
