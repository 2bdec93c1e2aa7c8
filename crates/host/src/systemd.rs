//! systemd's manager, over D-Bus. See org.freedesktop.systemd1(5).
//!
//! Nothing here lists units or subscribes to signals, since both make work for PID 1.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use holdfast_node::SystemdLoad;
use tokio::net::UnixStream;
use tokio::time::{Instant, timeout};
use zbus::connection::Builder;
use zbus::export::serde::Serialize;
use zbus::wire::DynamicType;
use zbus::{Connection, Message, Variant};

use crate::Machine;

const SERVICE: &str = "org.freedesktop.systemd1";
const OBJECT: &str = "/org/freedesktop/systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const PROPERTIES: &str = "org.freedesktop.DBus.Properties";
const NO_SUCH_UNIT: &str = "org.freedesktop.systemd1.NoSuchUnit";
/// The bus has itself given up on systemd.
const BUS_TIMEOUTS: [&str; 2] = ["org.freedesktop.DBus.Error.NoReply", "org.freedesktop.DBus.Error.TimedOut"];
/// As long as the kubelet waits for a slice.
const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("systemd did not answer in time")]
    Silence,
    #[error("no system bus at {}: {}", .0.display(), .1)]
    NoBus(PathBuf, io::Error),
    #[error("{0}")]
    Bus(#[from] zbus::Error),
}

pub(crate) struct Manager {
    system_bus: PathBuf,
    connection: Option<Connection>,
}

impl Manager {
    pub(crate) fn new(machine: &Machine) -> Self {
        Self { system_bus: machine.path("/run/dbus/system_bus_socket"), connection: None }
    }

    /// With the longest that one answer took.
    pub(crate) async fn load(&mut self) -> Result<(SystemdLoad, Duration), Failure> {
        let (mut load, mut longest) = (SystemdLoad::default(), Duration::ZERO);
        let SystemdLoad { units, failed_units, jobs } = &mut load;
        for (property, count) in [("NNames", units), ("NFailedUnits", failed_units), ("NJobs", jobs)] {
            let asked = Instant::now();
            let reply = self.call(PROPERTIES, "Get", &(MANAGER, property)).await?;
            *count = u32::try_from(reply.body().deserialize::<Variant<'_>>()?)? as usize;
            longest = longest.max(asked.elapsed());
        }
        Ok((load, longest))
    }

    /// Returns once the job is queued.
    pub(crate) async fn stop(&mut self, unit: &str) -> Result<(), Failure> {
        match self.call(MANAGER, "StopUnit", &(unit, "replace")).await {
            Err(Failure::Bus(zbus::Error::MethodError(name, ..))) if name == NO_SUCH_UNIT => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// A connection that fails is dropped, and the next call makes another.
    async fn call(
        &mut self,
        interface: &str,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<Message, Failure> {
        let exchange = async {
            let connection = match self.connection.take() {
                Some(connection) if !connection.is_closed() => connection,
                _ => self.connect().await?,
            };
            match connection.call_method(Some(SERVICE), OBJECT, Some(interface), method, body).await {
                Err(zbus::Error::MethodError(name, ..)) if BUS_TIMEOUTS.contains(&name.as_str()) => {
                    Err(Failure::Silence)
                }
                reply @ (Ok(_) | Err(zbus::Error::MethodError(..))) => {
                    self.connection = Some(connection);
                    Ok(reply?)
                }
                Err(broken) => Err(broken.into()),
            }
        };
        timeout(DEADLINE, exchange).await.unwrap_or(Err(Failure::Silence))
    }

    /// By the system bus, so that we wait where the kubelet waits. systemd's private socket is no substitute: its
    /// replies name a sender that zbus refuses.
    async fn connect(&self) -> Result<Connection, Failure> {
        let stream = UnixStream::connect(&self.system_bus).await.and_then(UnixStream::into_std);
        let stream = stream.map_err(|error| Failure::NoBus(self.system_bus.clone(), error))?;
        Ok(Builder::unix_stream(stream).build().await?)
    }
}
