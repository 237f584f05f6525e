# Any image with cargo, a C compiler, glibc 2.34 or later, and Debian's bundle of trust roots.
ARG BUILDER=docker.io/library/rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /build
COPY Cargo.toml Cargo.lock ./
COPY benches benches
COPY blocklists blocklists
COPY config config
COPY src src
# Static glibc rather than musl, whose allocator is slower. On x86, Rust's linker can also fold identical functions.
RUN cargo rustc --release --locked --bin bloomgate -- -C target-feature=+crt-static -C relocation-model=static \
        $([ "$(uname -m)" != x86_64 ] || echo -C link-arg=-Wl,--icf=all) \
    && install -D target/release/bloomgate /image/usr/bin/bloomgate \
    && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
    && echo 'hosts: files dns' > /image/etc/nsswitch.conf \
    && mkdir -p /state/bloomgate && chmod 775 /state/bloomgate

FROM scratch
COPY --from=build /image/ /
# Group 0 can write too, for platforms that pick the user themselves.
COPY --from=build --chown=65532:0 /state/ /var/lib/
USER 65532:65532
ENV PATH=/usr/bin \
    BLOOMGATE_STATE_DIR=/var/lib/bloomgate \
    BLOOMGATE_LISTEN=[::]:3128 \
    BLOOMGATE_ADMIN_LISTEN=[::]:3129
VOLUME /var/lib/bloomgate
EXPOSE 3128 3129
HEALTHCHECK --interval=10s --start-period=2m CMD ["/usr/bin/bloomgate", "health"]
ENTRYPOINT ["/usr/bin/bloomgate"]
CMD ["run"]
