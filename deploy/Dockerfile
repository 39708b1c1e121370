# From the repository's root: docker build -f deploy/Dockerfile -t nodeloss:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo build --profile dist --locked --package nodeloss

FROM debian:bookworm-slim
COPY --from=build /source/target/dist/nodeloss /usr/local/bin/nodeloss
USER 65532:65532
ENTRYPOINT ["nodeloss"]
