FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN CGO_ENABLED=0 go build -trimpath -pgo=levee.pgo -ldflags "-s -w -X main.version=${VERSION}" -o /levee .

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /levee /levee
USER 65532:65532
EXPOSE 6380 9380
ENTRYPOINT ["/levee"]
CMD ["serve", "--config", "/etc/levee/levee.yaml"]
