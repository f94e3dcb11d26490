# Build from the root of the repository:
#
#   docker build --file docker/Dockerfile --tag inferometer:0.1.0 .
#   docker build --file docker/Dockerfile --tag inferometer-demo --target demo .

# The runtime needs glibc, because NVIDIA's libraries are loaded into the process, and one that is
# no older than the builder's.
ARG RUST_IMAGE=docker.io/library/rust:1.95-slim-bookworm
ARG RUNTIME_IMAGE=docker.io/library/debian:bookworm-slim

FROM ${RUST_IMAGE} AS source
ENV CARGO_PROFILE_RELEASE_STRIP=symbols
WORKDIR /src
COPY . .

# Cargo goes by modification times, and the cache may hold another checkout's newer build: hence touch.
FROM source AS build-exporter
RUN --mount=type=cache,id=inferometer-registry,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=inferometer-target,target=/src/target,sharing=locked \
    find build.rs crates docs src -type f -exec touch {} + \
    && cargo build --locked --release --package inferometer --package inferometer-capture \
    && install -D --target-directory=/out/bin \
        target/release/inferometer target/release/libinferometer_capture.so \
    && scripts/notices inferometer inferometer-capture >/out/THIRD-PARTY-NOTICES \
    && mkdir /out/state

FROM source AS build-demo
RUN --mount=type=cache,id=inferometer-registry,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=inferometer-target,target=/src/target,sharing=locked \
    find build.rs crates docs src -type f -exec touch {} + \
    && cargo build --locked --release --package inferometer-demo \
    && install -D --target-directory=/out/bin target/release/inferometer-demo \
    && scripts/notices inferometer-demo >/out/THIRD-PARTY-NOTICES \
    && mkdir /out/cache

FROM ${RUNTIME_IMAGE} AS runtime
LABEL org.opencontainers.image.licenses="MIT OR Apache-2.0"
COPY --from=source /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY LICENSE-APACHE LICENSE-MIT /usr/local/share/doc/inferometer/
# A number, since Kubernetes cannot tell from a name that the user is not root.
USER 65532:65532

FROM runtime AS demo
LABEL org.opencontainers.image.title="inferometer-demo"
COPY --from=build-demo /out/bin/ /usr/local/bin/
COPY --from=build-demo /out/THIRD-PARTY-NOTICES /usr/local/share/doc/inferometer/
# A new volume takes its owner from this folder.
COPY --from=build-demo --chown=65532:65532 /out/cache /cache
ENV XDG_CACHE_HOME=/cache
EXPOSE 9464
ENTRYPOINT ["inferometer-demo"]
CMD ["--listen=0.0.0.0:9464"]

# The last stage is the default target.
FROM runtime AS exporter
LABEL org.opencontainers.image.title="inferometer"
COPY --from=build-exporter /out/bin/ /usr/local/bin/
COPY --from=build-exporter /out/THIRD-PARTY-NOTICES /usr/local/share/doc/inferometer/
# A variable, so that it holds when arguments replace the command. A new volume takes its owner from the folder.
COPY --from=build-exporter --chown=65532:65532 /out/state /var/lib/inferometer
ENV STATE_DIRECTORY=/var/lib/inferometer
VOLUME /var/lib/inferometer
EXPOSE 4317 4318 9464
ENTRYPOINT ["inferometer"]
CMD ["serve", "--listen=0.0.0.0:9464", "--otlp-grpc=0.0.0.0:4317", "--otlp-http=0.0.0.0:4318"]
