# From the top folder: docker build -f packaging/Dockerfile -t oncegate .
FROM debian:12 AS build
COPY . /src
RUN /src/dev package

FROM debian:12-slim
RUN --mount=from=build,source=/src/build/package,target=/package \
    apt-get update && \
    apt-get install -y --no-install-recommends \
        ca-certificates systemd-standalone-sysusers /package/oncegate_*.deb && \
    rm -rf /var/lib/apt/lists/* && \
    install -d -o 65532 -g 65532 -m 0700 /var/lib/oncegate
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENV XDG_STATE_HOME=/var/lib
VOLUME /var/lib/oncegate
ENTRYPOINT ["oncegate"]
CMD ["--config", "/etc/oncegate/oncegate.ini"]
