//! The node agent on a real node: hands it pods and replies, and carries out its calls side by side.

mod api;
mod events;
mod lease;
mod port;
mod probes;
mod sources;
mod watches;

use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::sync::Arc;

use holdfast_kube::Access;
use holdfast_kube::clock::Clock;
use holdfast_kube::signals::stop_signal;
use holdfast_model::Map;
use holdfast_model::text::printable;
use holdfast_node::agent::{Agent, Call, CallId, Driver, Input, Options, Outcome, Output};
use kube::Client;
use tokio::runtime::Builder;
use tokio::sync::{Mutex, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use tracing::info;

use self::events::EventLog;
pub use self::port::Port;
use self::port::Server;
use crate::error::Error;
use crate::host::{Host, Machine};

/// What the agent is started with.
pub struct Setup {
    pub machine: Machine,
    /// Without addresses, the node has the one from which it reaches the API server.
    pub options: Options,
    pub driver: Option<Driver>,
    pub resolver: PathBuf,
    pub access: Access,
    pub port: Port,
}

/// Runs until the process is told to stop. The pods then go on, for the next agent to adopt.
pub fn run(setup: Setup) -> Result<(), Error> {
    crate::block_on(&mut Builder::new_current_thread(), async {
        let stop = stop_signal()?;
        tokio::select! {
            failure = drive(setup) => failure,
            () = stop => Ok(()),
        }
    })
}

async fn drive(Setup { machine, mut options, driver, resolver, access, port }: Setup) -> Result<(), Error> {
    let ((client, url), clock) = (access.connect().await?, Clock::start());
    if options.addresses.is_empty() {
        options.addresses.push(address_towards(&url).await?);
    }
    // First, so that a kubelet or a second agent on this node stops us before we touch anything.
    let listener = holdfast_kube::server::listen(SocketAddr::new(port.address, options.port)).await?;
    let host = Host::open(machine, options, driver, resolver).await?;
    let name = &host.node.options.node_name;
    let agent = Arc::new(Mutex::new(Agent::new(clock.now(), host.node.clone())));
    let server = Server::new(client.clone(), host.clone(), agent.clone());
    server.serve(listener, port, &access).await?;
    let lease = lease::start(access, name.clone())?;
    let recorder = EventLog::start(client.clone(), name.clone());
    let (sender, mut inputs) = mpsc::channel(16);
    watches::start(&client, name, &sender);
    info!("running node {}, with the {} cgroup driver", printable(name), host.node.driver.name());

    let (mut tasks, mut open) = (JoinSet::new(), Map::<CallId, AbortHandle>::default());
    loop {
        let Output { calls, abandoned, events, wake_at } = agent.lock().await.poll(clock.now());
        for (id, call) in calls {
            let outcome = perform(call, client.clone(), host.clone());
            open.insert(id, tasks.spawn(async move { (id, outcome.await) }));
        }
        abandoned.iter().filter_map(|id| open.swap_remove(id)).for_each(|task| task.abort());
        events.into_iter().for_each(|event| recorder.record(event, clock.now()));
        let input = tokio::select! {
            Some(input) = inputs.recv() => input,
            Some(ended) = tasks.join_next() => {
                let Ok((id, outcome)) = ended else { continue };
                open.swap_remove(&id);
                Input::Reply(id, outcome)
            }
            () = clock.sleep_until(wake_at) => continue,
        };
        if let Input::Node(observed_node) = &input {
            lease.send_replace(observed_node.as_ref().map(|seen| seen.node.meta.uid.clone()));
        }
        agent.lock().await.handle(clock.now(), input);
    }
}

/// Boxed, so that a small call does not take the memory of the largest.
fn perform(call: Call, client: Client, host: Arc<Host>) -> futures::future::BoxFuture<'static, Outcome> {
    match call {
        Call::Api(call) => Box::pin(async move { api::perform(&client, &host.node, call).await }),
        Call::Runtime(call) => Box::pin(async move { host.run(call).await }),
        Call::Host(call) => Box::pin(host.perform(call)),
        Call::Network(check) => Box::pin(probes::check(*check)),
    }
}

/// The local address from which a server is reached. It asks the routing table, and sends nothing.
async fn address_towards(server: &http::Uri) -> Result<IpAddr, Error> {
    let failed =
        |why: &str| Error::Failed("tell this node's address".into(), format!("{why}; give --node-ip"));
    let name = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let found = tokio::net::lookup_host((name, server.port_u16().unwrap_or(443))).await;
    let source = |target: SocketAddr| {
        let any = if target.is_ipv4() { IpAddr::from([0; 4]) } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).ok()?;
        socket.connect(target).and_then(|()| socket.local_addr()).ok().map(|local| local.ip())
    };
    let targets = found.map_err(|error| failed(&format!("{name}: {error}")))?;
    let address = targets.filter_map(source).find(|address| !address.is_loopback());
    address.ok_or_else(|| failed("no route leads from this machine to the API server"))
}
