# Any image with Go on its PATH works. deploy/build-image.sh builds one without a registry.
ARG BUILD_IMAGE=golang:1.27

# Go cross-compiles, so this stage runs on the build machine's architecture. It uses no shell.
FROM --platform=${BUILDPLATFORM:-linux} ${BUILD_IMAGE} AS build
LABEL fieldcast.stage=build
WORKDIR /empty
WORKDIR /src
COPY go.mod go.sum ./
RUN ["go", "mod", "download"]
COPY . .
ARG TARGETARCH
ARG VERSION
ENV CGO_ENABLED=0 GOARCH=${TARGETARCH} \
    GOFLAGS="'-ldflags=-s -w -X github.com/fieldcast/fieldcast/internal/base/version.release=${VERSION}'"
RUN ["go", "build", "-trimpath", "-o", "/out/", "./cmd/broker", "./cmd/client"]

FROM scratch
COPY --from=build /out/ /bin/
COPY --from=build --chown=65532:65532 /empty /data
COPY --from=build --chown=65532:65532 /empty /tmp
COPY LICENSE /
USER 65532:65532
# The broker rejects these non-loopback addresses unless it is given --certs or --insecure.
ENV PATH=/bin FIELDCAST_DATA=/data FIELDCAST_LISTEN=0.0.0.0:7420 FIELDCAST_GOSSIP=0.0.0.0:7946 FIELDCAST_HTTP=0.0.0.0:7480
EXPOSE 7420 7480 7946 7946/udp
HEALTHCHECK --interval=5s --timeout=5s --start-period=30s CMD ["broker", "health"]
CMD ["broker", "serve"]
