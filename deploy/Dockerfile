# From the repository's root: docker build -f deploy/Dockerfile -t keylane .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package keylane-cli

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/keylane /usr/local/bin/keylane
# The exec form starts no shell, so SIGTERM reaches keylane.
ENTRYPOINT ["/usr/local/bin/keylane"]
