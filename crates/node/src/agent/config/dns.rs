//! A pod's host name, its `resolv.conf` and its `hosts`.

use holdfast_model::Set;
use holdfast_model::text::clipped;

use super::PodConfig;
use crate::agent::spec::Setting;
use crate::cri::Dns;

const MAX_LABEL: usize = 63;
/// The C library reads no more.
const MAX_SERVERS: usize = 3;
const MAX_SEARCHES: usize = 32;
const LOOPBACK: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\nfe00::0\tip6-localnet\n\
    fe00::0\tip6-mcastprefix\nfe00::1\tip6-allnodes\nfe00::2\tip6-allrouters\n";

fn read_resolver(text: &str) -> Dns {
    let mut dns = Dns::default();
    for line in text.lines() {
        let mut words = line.split_whitespace().take_while(|word| !word.starts_with(['#', ';']));
        match words.next() {
            Some("nameserver") => dns.servers.extend(words.next().map(str::to_owned)),
            Some("search") => {
                let domains =
                    words.map(|word| word.trim_end_matches('.')).filter(|domain| !domain.is_empty());
                dns.searches = domains.map(str::to_owned).collect();
            }
            Some("options") => words.for_each(|option| set_option(&mut dns, option.to_owned())),
            _ => {}
        }
    }
    dns
}

fn set_option(dns: &mut Dns, option: String) {
    dns.options.retain(|old| old.split(':').next() != option.split(':').next());
    dns.options.push(option);
}

fn distinct(all: impl Iterator<Item = String>, most: usize) -> Vec<String> {
    all.collect::<Set<_>>().into_iter().take(most).collect()
}

impl<'a> PodConfig<'a> {
    fn host_name(self) -> &'a str {
        let given = &self.pod.spec.hostname;
        let name: &str = if given.is_empty() { &self.key().name } else { given };
        clipped(name, MAX_LABEL).trim_end_matches(['-', '.'])
    }

    fn full_host_name(self) -> Option<String> {
        let (subdomain, cluster) = (&self.pod.spec.subdomain, &self.node.options.cluster_domain);
        let namespace = &self.key().namespace;
        (!subdomain.is_empty()).then(|| format!("{}.{subdomain}.{namespace}.svc.{cluster}", self.host_name()))
    }

    pub(super) fn kernel_host_name(self) -> String {
        let full = if self.pod.spec.set_hostname_as_fqdn { self.full_host_name() } else { None };
        full.unwrap_or_else(|| self.host_name().to_owned())
    }

    pub(in crate::agent) fn wants_cluster_dns(self) -> bool {
        let policy = &self.pod.spec.dns_policy;
        policy == "ClusterFirstWithHostNet" || (policy == "ClusterFirst" && !self.pod.spec.host_network)
    }

    pub(super) fn dns(self) -> Dns {
        let (spec, options) = (&self.pod.spec, &self.node.options);
        let mut dns = read_resolver(if spec.dns_policy == "None" { "" } else { &self.inventory.resolver });
        if self.wants_cluster_dns() && !options.cluster_dns.is_empty() {
            let (namespace, domain) = (&self.key().namespace, &options.cluster_domain);
            let searches = [format!("{namespace}.svc.{domain}"), format!("svc.{domain}"), domain.to_string()];
            dns.servers = options.cluster_dns.iter().map(ToString::to_string).collect();
            dns.searches.splice(..0, searches);
            dns.options = vec!["ndots:5".to_owned()];
        }
        let extra = &spec.dns_config;
        for (name, value) in extra.options.iter().map(Setting::pair) {
            set_option(&mut dns, if value.is_empty() { name } else { format!("{name}:{value}") });
        }
        Dns {
            servers: distinct(dns.servers.into_iter().chain(extra.nameservers.clone()), MAX_SERVERS),
            searches: distinct(dns.searches.into_iter().chain(extra.searches.clone()), MAX_SEARCHES),
            options: dns.options,
        }
    }

    pub(super) fn hosts(self) -> String {
        let names = self.full_host_name().map(|full| full + "\t").unwrap_or_default() + self.host_name();
        let base = if self.pod.spec.host_network {
            format!("{}\n", self.inventory.hosts.trim_end())
        } else {
            self.addresses.iter().fold(LOOPBACK.to_owned(), |all, ip| format!("{all}{ip}\t{names}\n"))
        };
        let aliases = self.pod.spec.host_aliases.iter();
        aliases.fold(base, |all, alias| format!("{all}{}\t{}\n", alias.ip, alias.hostnames.join("\t")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resolver_file_is_read_as_the_c_library_reads_it() {
        let text = "# nameserver 9.9.9.9\r\nnameserver\t10.0.0.2 # ours\r\nnameserver\r\nsearch old\r\n\
                    search a. . b ; c\r\noptions ndots:1 edns0\r\noptions ndots:2";
        let Dns { servers, searches, options } = read_resolver(text);
        assert_eq!(
            [servers, searches, options].map(|words| words.join(" ")),
            ["10.0.0.2", "a b", "edns0 ndots:2"]
        );
    }
}
