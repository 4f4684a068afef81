# From the repository's root: docker build -f config/Dockerfile -t quoron:0.1.0 .
FROM rust:1.100-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p quoron

# Debian has the bash that shell steps need.
FROM debian:trixie-slim
# Debian keeps only the newest version of a package, so a pinned one would soon fail to install.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tini tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 quoron \
    && useradd --uid 10001 --gid quoron --create-home quoron \
    && install -d -o quoron -g quoron -m 0700 /var/lib/quoron
COPY --from=build /source/target/release/quoron /usr/local/bin/quoron
USER 10001:10001
WORKDIR /home/quoron
ENV QUORON_DATA_DIR=/var/lib/quoron/data
VOLUME /var/lib/quoron
EXPOSE 7480
# As process 1, tini collects orphans and passes TERM to the server alone.
ENTRYPOINT ["tini", "--", "quoron"]
CMD ["serve"]
