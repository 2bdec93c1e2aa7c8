//! The actions of probes and lifecycle hooks.

use std::time::Duration;

use holdfast_model::{Name, Time};

use crate::agent::calls::{Context, Lane};
use crate::agent::protocol::{Call, NetworkCheck, Protocol, Reply, RuntimeCall};
use crate::agent::recipe::Recipe;
use crate::agent::spec::{Action, ContainerSpec, Port};
use crate::cri;

/// The container that an action is for.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub(super) recipe: Recipe<'a>,
    pub(super) container: &'a ContainerSpec,
    pub(super) id: &'a str,
}

impl Subject<'_> {
    pub(super) fn call(self, action: &Action, timeout: Duration, is_hook: bool) -> Result<Call, Name> {
        if let Some(exec) = &action.exec {
            let command =
                if is_hook { exec.command.clone() } else { self.container.expanded(&exec.command)? };
            let seconds = timeout.as_millis().div_ceil(1000).try_into().unwrap_or(i64::MAX);
            return Ok(RuntimeCall::Exec(cri::ExecSync { id: self.id.to_owned(), command, seconds }).into());
        }
        let (address, protocol) = match (&action.http_get, &action.tcp_socket, &action.grpc) {
            (Some(http), ..) => {
                let headers = http
                    .http_headers
                    .iter()
                    .map(|own| (own.name.clone(), own.value.clone().unwrap_or_default()));
                let (is_secure, path) = (http.scheme == "HTTPS", http.path.clone());
                (http, Protocol::Http { is_secure, path, headers: headers.collect(), is_hook })
            }
            (_, Some(tcp), _) if !is_hook => (tcp, Protocol::Tcp),
            (.., Some(grpc)) => (grpc, Protocol::Grpc(grpc.service.clone().unwrap_or_default())),
            _ => return Err("it has no action that can be run".into()),
        };
        let port = match &address.port {
            Port::Number(number) => *number,
            Port::Name(name) => (self.container.ports.iter().find(|own| own.name == *name))
                .map(|own| own.container_port)
                .ok_or_else(|| format!("port {name} not found"))?,
        };
        let host = Some(&address.host).filter(|own| !own.is_empty()).or(self.recipe.addresses.first());
        let host = host.ok_or("the pod has no IP")?.clone();
        Ok(Call::Network(NetworkCheck { host, port, timeout, protocol }.into()))
    }
}

/// Runs once.
#[derive(Default)]
pub(super) struct Hook {
    lane: Lane,
    began: Option<Time>,
}

impl Hook {
    /// Returns its outcome when it has ended, or has had until `by`.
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
        match self.lane.receive(context) {
            Some(((), Ok(Reply::Checked(Err(why))) | Err(why))) => return Some(Err(why)),
            Some(_) => return Some(Ok(())),
            None => {}
        }
        if context.is_due(by) {
            self.abandon(context);
            return Some(Err("it did not end in time".into()));
        }
        if is_new {
            match subject.call(action, by.since(context.now), true) {
                Ok(call) => self.lane.send(context, (), call),
                Err(why) => return Some(Err(why)),
            }
        }
        None
    }

    pub(super) fn abandon(&mut self, context: &mut Context<'_>) {
        self.lane.abandon(context);
    }
}
