FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM debian:trixie-slim
# tzdata is for the time zone of --window.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 /var/lib/rowproof
COPY --from=build /src/target/release/rowproof /usr/local/bin/
USER 65532:65532
ENV ROWPROOF_STATE_DIR=/var/lib/rowproof
EXPOSE 9723
ENTRYPOINT ["rowproof"]
CMD ["--help"]
