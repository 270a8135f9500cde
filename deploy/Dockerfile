# From the top of the repository: docker build --file deploy/Dockerfile --tag trueup .
FROM rust:1.95-alpine AS build
RUN apk add --no-cache build-base
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY src src
COPY benches benches
RUN cargo build --locked --release --bin trueup

FROM alpine:3.22
RUN apk add --no-cache alertmanager ca-certificates curl git helm nats-server openssh-client opentofu tini \
    && adduser -D -u 10001 -h /var/cache/trueup trueup
COPY --from=build /source/target/release/trueup /usr/local/bin/
COPY deploy/terraform /usr/share/trueup/terraform
USER 10001
# Git's helpers can outlive git, and something has to reap them.
ENTRYPOINT ["tini", "--", "trueup"]
