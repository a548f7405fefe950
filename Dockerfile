# The builder needs Rust, a C compiler, glibc and CA certificates, as Debian lays them out.
ARG BUILDER_IMAGE=docker.io/library/rust:1.95-bookworm
# The program brings its C library along, so the runtime base needs none and should have none.
ARG RUNTIME_IMAGE=scratch

FROM ${BUILDER_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package confed

# All that the image holds: the program, the libraries that it links, the public CAs (for members
# whose kubeconfig names no CA) and the order of name lookups (so that hostAliases beat DNS).
RUN set -eu; \
    ldd target/release/confed >/tmp/libraries; \
    for file in $(grep -o '/[^ ]*' /tmp/libraries) /etc/ssl/certs/ca-certificates.crt; do \
      mkdir -p "/out$(dirname "$file")"; \
      cp -L "$file" "/out$file"; \
    done; \
    mkdir -p /out/usr/local/bin /out/usr/share/doc/confed; \
    cp target/release/confed /out/usr/local/bin/; \
    cp LICENSE /out/usr/share/doc/confed/; \
    echo 'hosts: files dns' >/out/etc/nsswitch.conf; \
    chmod -R a+rX /out

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="confed" \
      org.opencontainers.image.description="Keeps configuration right across a fleet of Kubernetes clusters" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /out/ /
ENV PATH=/usr/local/bin
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/confed"]
CMD ["operator"]
