//! Finds the cluster as kubectl does.

use std::path::PathBuf;

use holdfast_model::Name;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use crate::error::Error;
use crate::runtime::run_to_end;
use crate::transport;

/// Which kubeconfig and context to use. What is not given is inferred.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

impl Access {
    /// The namespace of the kubeconfig's context, or of the pod that we run in.
    pub fn default_namespace(&self) -> Result<Name, Error> {
        run_to_end(async { Ok(self.config().await?.default_namespace.into()) })
    }

    pub async fn config(&self) -> Result<Config, Error> {
        let choice = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Ok(match &self.kubeconfig {
            Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &choice).await?,
            None if choice.context.is_some() => Config::from_kubeconfig(&choice).await?,
            None => Config::infer().await?,
        })
    }

    pub async fn connect(&self) -> Result<(Client, http::Uri), Error> {
        let mut config = self.config().await?;
        let user_agent = http::HeaderValue::from_static(concat!("holdfast/", env!("CARGO_PKG_VERSION")));
        config.headers.push((http::header::USER_AGENT, user_agent));
        let url = config.cluster_url.clone();
        Ok((transport::client(config)?, url))
    }
}
