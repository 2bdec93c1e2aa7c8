//! The container runtime, over CRI.

mod pod_lister;

use std::path::{Path, PathBuf};
use std::time::Duration;

use holdfast_model::format_duration;
use holdfast_model::text::root_cause;
use prost::Message;
use prost::bytes::{Buf, BufMut};
use tokio::time::timeout;
use tonic::client::Grpc;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};

pub(crate) use self::pod_lister::PodLister;
use crate::error::Error;

/// As the kubelet's.
const MAX_ANSWER: usize = 16 << 20;

/// A client for the container runtime.
#[derive(Clone)]
pub(crate) struct Cri {
    socket: PathBuf,
    channel: Channel,
    deadline: Duration,
}

/// The runtime's own words, or else why it could not be asked.
pub(crate) fn cause(status: &Status) -> String {
    std::error::Error::source(status).map_or(status.message().to_owned(), root_cause)
}

impl Cri {
    /// Its calls last until they are dropped.
    pub(crate) fn new(socket: &Path) -> Result<Self, Error> {
        let url = format!("unix://{}", socket.display());
        let endpoint = Endpoint::from_shared(url.clone()).map_err(|_| Error::Endpoint(url))?;
        Ok(Self { socket: socket.to_owned(), channel: endpoint.connect_lazy(), deadline: Duration::MAX })
    }

    pub(crate) fn within(&self, deadline: Duration) -> Self {
        Self { deadline, ..self.clone() }
    }

    /// Names the socket and the cause.
    pub(crate) fn explain(&self, status: &Status) -> String {
        let hint = if status.code() == Code::Unimplemented { "; is its CRI plugin turned off?" } else { "" };
        format!("{}: {}{hint}", self.socket.display(), cause(status))
    }

    pub(crate) async fn call<A: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<A, Status> {
        let service = if method.contains("Image") { "ImageService" } else { "RuntimeService" };
        let path = format!("/runtime.v1.{service}/{method}");
        let answer = timeout(self.deadline, Box::pin(self.exchange(path, request.encode_to_vec()))).await;
        let late =
            |_| Status::deadline_exceeded(format!("no answer within {}", format_duration(self.deadline)));
        A::decode(&*answer.map_err(late)??).map_err(|error| Status::from_error(error.into()))
    }

    /// On bytes, so that the binary has one copy of the gRPC machinery and not one for each method.
    async fn exchange(&self, path: String, request: Vec<u8>) -> Result<Vec<u8>, Status> {
        let path = path.try_into().map_err(|error| Status::from_error(Box::new(error)))?;
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(MAX_ANSWER);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        Ok(grpc.unary(Request::new(request), path, Verbatim).await?.into_inner())
    }
}

/// A gRPC codec that passes bytes through unchanged.
struct Verbatim;

impl Codec for Verbatim {
    type Encode = Vec<u8>;
    type Decode = Vec<u8>;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Verbatim {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Verbatim {
    type Item = Vec<u8>;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Vec<u8>>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining()).into()))
    }
}
