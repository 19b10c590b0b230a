FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin channels \
 && deploy/image-root.sh target/release/channels /image

FROM scratch
COPY --from=build /image /
# The uid that owns the kubeconfig on a kOps control-plane node.
USER 10013
ENTRYPOINT ["/channels"]
