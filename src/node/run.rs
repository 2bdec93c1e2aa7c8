//! `holdfast node run`. Where the kubelet has a flag for the same thing, the name is the kubelet's.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use holdfast_model::{Amount, Effect, Name, Quantity, Resource, Taint};
use holdfast_node::agent::{Driver, Layout, Options};
use holdfast_node_io::agent::{self, Port, Setup};
use holdfast_node_io::host::Machine;

use super::NodeFlags;
use crate::flags::Cluster;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    cluster: Cluster,

    #[command(flatten)]
    node: NodeFlags,

    /// One, or one of each family [default: the address from which the API server is reached]
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    node_ip: Vec<IpAddr>,

    /// The node's ExternalIP, for an API server that reaches it through NAT
    #[arg(long, value_name = "ADDRESS")]
    node_external_ip: Option<IpAddr>,

    /// Who makes the pods' cgroups [default: delegated, unless the runtime is set to use systemd]
    #[arg(long, value_name = "DRIVER", value_parser = driver_parser())]
    cgroup_driver: Option<Driver>,

    /// For the pods' volumes
    #[arg(long, value_name = "DIR", default_value = "/var/lib/holdfast")]
    root_dir: PathBuf,

    /// The name servers of pods
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    cluster_dns: Vec<IpAddr>,

    #[arg(long, value_name = "DOMAIN", default_value = "cluster.local")]
    cluster_domain: Name,

    /// What the pods' resolv.conf starts from [default: /etc/resolv.conf, if there is one]
    #[arg(long, value_name = "FILE")]
    resolv_conf: Option<PathBuf>,

    #[arg(long, value_name = "N", default_value_t = 110)]
    max_pods: u32,

    /// What pods may not have, such as cpu=200m,memory=512Mi
    #[arg(long, value_name = "RESOURCE=AMOUNT", value_delimiter = ',', value_parser = parse_reserve)]
    system_reserved: Vec<(Resource, Amount)>,

    /// Evict pods while less memory than this is available
    #[arg(long, value_name = "SIZE", default_value = "100Mi")]
    eviction_memory: Quantity,

    #[command(flatten)]
    registration: Registration,

    #[command(flatten)]
    port: PortFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Only when the Node is created")]
struct Registration {
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = parse_label)]
    node_labels: Vec<(Name, Name)>,

    #[arg(long, value_name = "KEY=VALUE:EFFECT", value_delimiter = ',', value_parser = parse_taint)]
    register_with_taints: Vec<Taint>,

    #[arg(long, value_name = "ID")]
    provider_id: Option<Name>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Logs, exec and metrics")]
struct PortFlags {
    /// Where to listen
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0")]
    address: IpAddr,

    #[arg(long, default_value_t = 10250, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,

    /// Callers need a certificate from this authority [default: the kubeconfig's]
    #[arg(long, value_name = "FILE")]
    client_ca_file: Option<PathBuf>,

    /// [default: a self-signed one]
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,

    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,
}

pub(crate) fn execute(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { node, node_ip: addresses, root_dir: root, registration, port, .. } = arguments;
    let has_one_of_each = matches!(addresses[..], [first, second] if first.is_ipv4() != second.is_ipv4());
    ensure!(addresses.len() < 2 || has_one_of_each, "--node-ip takes one address, or one of each family");
    ensure!(!addresses.iter().any(IpAddr::is_unspecified), "--node-ip takes an address that this node has");
    if let Some(file) = &arguments.resolv_conf {
        std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    }
    let machine = Machine::find(Path::new("/"), &root, &node.container_runtime_endpoint)?;
    let options = Options {
        node_name: node.name(&machine)?,
        addresses,
        external_address: arguments.node_external_ip,
        port: port.port,
        labels: registration.node_labels.into_iter().collect(),
        taints: registration.register_with_taints,
        provider_id: registration.provider_id,
        max_pods: arguments.max_pods,
        reserved: arguments.system_reserved.into_iter().collect(),
        memory_threshold: arguments.eviction_memory.units(),
        cluster_dns: arguments.cluster_dns,
        cluster_domain: arguments.cluster_domain.trim_end_matches('.').into(),
        layout: Layout { root, logs: "/var/log".into() },
    };
    let identity = port.tls_cert_file.zip(port.tls_private_key_file);
    agent::run(Setup {
        machine,
        options,
        driver: arguments.cgroup_driver,
        resolver: arguments.resolv_conf.unwrap_or("/etc/resolv.conf".into()),
        access: arguments.cluster.into(),
        port: Port { address: port.address, identity, client_authority: port.client_ca_file },
    })?;
    Ok(ExitCode::SUCCESS)
}

fn driver_parser() -> impl TypedValueParser<Value = Driver> {
    let names = PossibleValuesParser::new(Driver::ALL.map(Driver::name));
    names.map(|name| if name == Driver::Systemd.name() { Driver::Systemd } else { Driver::Delegated })
}

fn parse_reserve(text: &str) -> Result<(Resource, Amount), String> {
    let (name, quantity) = text.split_once('=').ok_or("expected RESOURCE=AMOUNT, such as memory=512Mi")?;
    let resource = Resource::named(name.trim());
    if matches!(resource, Resource::Pods | Resource::Other(_)) {
        return Err("expected cpu, memory or ephemeral-storage".to_owned());
    }
    let amount = resource.amount_of(quantity.parse::<Quantity>().map_err(|error| error.to_string())?);
    Ok((resource, amount))
}

fn parse_label(text: &str) -> Result<(Name, Name), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.trim().is_empty());
    let (key, value) = pair.ok_or("expected KEY=VALUE")?;
    Ok((key.trim().into(), value.trim().into()))
}

fn parse_taint(text: &str) -> Result<Taint, &'static str> {
    let usage = "expected KEY[=VALUE]:EFFECT, with NoSchedule, PreferNoSchedule or NoExecute";
    let (label, effect) = text.rsplit_once(':').ok_or(usage)?;
    let effect = Effect::named(effect.trim()).ok_or(usage)?;
    let (key, value) = parse_label(label).or_else(|_| parse_label(&format!("{label}=")))?;
    Ok(Taint { key, value, effect, added: None })
}
