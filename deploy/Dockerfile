# From the top of the repository: make image IMAGE=NAME:TAG
# Both bases must be Debian 12 or built on it, since the binary is linked against its C library.
ARG BUILD_BASE=rust:1.95-slim-bookworm
ARG RUNTIME_BASE=debian:bookworm-slim

FROM ${BUILD_BASE} AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY src src
COPY benches benches
COPY deploy deploy
RUN cargo build --locked --release --bin trueup

# Debian has neither helm nor OpenTofu.
FROM ${RUNTIME_BASE} AS programs
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates python3-venv
COPY scripts scripts
RUN python3 -m venv /venv \
    && /venv/bin/pip install --constraint scripts/requirements.txt py-rattler \
    && /venv/bin/python scripts/tools.py /programs image

FROM ${RUNTIME_BASE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl git openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/cache/trueup trueup
COPY --from=programs /programs/bin/ /usr/local/bin/
COPY --from=build /source/target/release/trueup /usr/local/bin/
COPY deploy/terraform /usr/share/trueup/terraform
USER 10001
# Git's helpers can outlive git, and something has to reap them.
ENTRYPOINT ["tini", "--", "trueup"]
