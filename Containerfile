# No container engine runs where holdfast is tested, so this file has never been built.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
# For AWS and Prometheus. The API server's authority comes with the service account.
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists
COPY --from=build /src/target/release/holdfast /usr/local/bin/holdfast
# The allocator would otherwise take two huge pages before holdfast can turn them off.
ENV MIMALLOC_ALLOW_THP=0
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/holdfast"]
