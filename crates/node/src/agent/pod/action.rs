//! The actions of probes and lifecycle hooks.

use std::time::Duration;

use holdfast_model::{Name, Time};

use super::run::Run;
use crate::agent::config::PodConfig;
use crate::agent::context::{CallSlot, Context};
use crate::agent::protocol::{Call, NetworkCheck, Protocol, Reply, RuntimeCall};
use crate::agent::spec::{Action, ContainerSpec, Port, Setting};
use crate::cri;

/// The container that a probe or a hook is for.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub(super) config: PodConfig<'a>,
    pub(super) container: &'a ContainerSpec,
    pub(super) run: &'a Run,
}

impl Subject<'_> {
    pub(super) fn call(self, action: &Action, timeout: Duration, is_hook: bool) -> Result<Call, Name> {
        if let Some(exec) = &action.exec {
            let words = &exec.command;
            let command = if is_hook { words.clone() } else { self.container.expanded(words)? };
            let (id, seconds) = (self.run.id.clone(), timeout.as_millis().div_ceil(1000));
            let seconds = seconds.try_into().unwrap_or(i64::MAX);
            return Ok(RuntimeCall::Exec(cri::ExecSync { id, command, seconds }).into());
        }
        let (address, protocol) = match (&action.http_get, &action.tcp_socket, &action.grpc) {
            (Some(http), ..) => {
                let headers = http.http_headers.iter().map(Setting::pair).collect();
                let (is_secure, path) = (http.scheme == "HTTPS", http.path.clone());
                (http, Protocol::Http { is_secure, path, headers, is_hook })
            }
            (_, Some(tcp), _) if !is_hook => (tcp, Protocol::Tcp),
            (.., Some(grpc)) => (grpc, Protocol::Grpc { service: grpc.service.clone().unwrap_or_default() }),
            _ => return Err("it has no action that can be run".into()),
        };
        let port = match &address.port {
            Port::Number(number) => *number,
            Port::Name(name) => (self.container.ports.iter().find(|port| port.name == *name))
                .map(|port| port.container_port)
                .ok_or_else(|| format!("port {name} not found"))?,
        };
        let host = Some(&address.host).filter(|host| !host.is_empty()).or(self.config.addresses.first());
        let host = host.ok_or("the pod has no IP")?.clone();
        Ok(Call::Network(NetworkCheck { host, port, timeout, protocol }.into()))
    }
}

/// One execution of a lifecycle hook.
#[derive(Default)]
pub(super) struct Hook {
    slot: CallSlot,
    began: Option<Time>,
}

impl Hook {
    /// Returns the outcome once the hook has ended, or `by` has passed.
    pub(super) fn step(
        &mut self,
        context: &mut Context<'_>,
        subject: Subject<'_>,
        action: &Action,
        by: Time,
    ) -> Option<Result<(), Name>> {
        let is_new = self.began.is_none();
        let began = *self.began.get_or_insert(context.now);
        if let Some(sleep) = &action.sleep {
            return context.is_due(by.min(began + Duration::from_secs(sleep.seconds))).then_some(Ok(()));
        }
        if let Some(((), outcome)) = self.slot.receive(context) {
            return Some(if let Ok(Reply::Checked(result)) = outcome { result } else { outcome.map(drop) });
        }
        if context.is_due(by) {
            self.abandon(context);
            return Some(Err("it did not end in time".into()));
        }
        if is_new {
            match subject.call(action, by.since(context.now), true) {
                Ok(call) => self.slot.send(context, (), call),
                Err(why) => return Some(Err(why)),
            }
        }
        None
    }

    pub(super) fn abandon(&mut self, context: &mut Context<'_>) {
        self.slot.abandon(context);
    }
}
