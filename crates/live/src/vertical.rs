//! What the vertical autoscaler needs beside the watches: metrics, and answers from Prometheus.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{HistoryQuery, Input, Settings};
use kube::Client;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::Sender;

use crate::driver::Message;
use crate::prometheus::Prometheus;
use crate::{Error, now, usage};

/// A query spans days, and a first start asks for every workload.
const QUERIES_IN_FLIGHT: usize = 2;

pub(crate) struct Measurements {
    client: Client,
    interval: Duration,
    prometheus: Option<Arc<Prometheus>>,
    turns: Arc<Semaphore>,
    messages: Sender<Message>,
}

impl Measurements {
    pub(crate) fn new(client: Client, settings: &Settings, messages: Sender<Message>) -> Result<Self, Error> {
        let prometheus = settings.prometheus_address.as_deref().map(Prometheus::new).transpose()?.map(Arc::new);
        let turns = Arc::new(Semaphore::new(QUERIES_IN_FLIGHT));
        Ok(Self { client, interval: settings.recommender_interval, prometheus, turns, messages })
    }

    pub(crate) fn start_polling(&self) {
        let messages = self.messages.clone();
        tokio::spawn(usage::poll(self.client.clone(), self.interval, async move |input| {
            messages.send(Message::Input(input)).await.ok();
        }));
    }

    pub(crate) fn ask(&self, query: HistoryQuery) {
        let Some(prometheus) = self.prometheus.clone() else { return };
        let (turns, messages) = (self.turns.clone(), self.messages.clone());
        tokio::spawn(async move {
            let _turn = turns.acquire().await;
            messages.send(Message::Input(prometheus.answer(query, now()).await)).await.ok();
        });
    }
}
