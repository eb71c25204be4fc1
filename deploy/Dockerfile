# From the repository's root: make image

ARG GO_IMAGE=golang:1.26
FROM --platform=$BUILDPLATFORM $GO_IMAGE AS build
ARG TARGETOS TARGETARCH
ARG VERSION=unknown
ENV CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    go build -trimpath -ldflags "-s -w -X main.release=$VERSION" -o /out/streamd ./cmd/streamd && \
    sh deploy/notices.sh >/out/NOTICES && \
    mkdir /out/data

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /out/NOTICES /usr/share/doc/streamd/
COPY --from=build /out/streamd /usr/local/bin/
COPY --from=build --chown=65532:65532 /out/data /data
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
WORKDIR /data
VOLUME /data
EXPOSE 7420 7421
ENTRYPOINT ["/usr/local/bin/streamd"]
CMD ["serve", "--listen", ":7420"]
