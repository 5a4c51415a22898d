# What "make release" builds into dist/.
version: 2
project_name: levee

builds:
  - env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath, -pgo=levee.pgo]
    ldflags: ["-s -w -X main.version={{ .Version }}"]

snapshot:
  version_template: "{{ .Env.RELEASE }}"

archives:
  - wrap_in_directory: true
    files:
      - LICENSE
      - {src: internal/admin/page/uplot/LICENSE, dst: LICENSE.uPlot}
      - README*.md
      - CHANGELOG.md
      - docs
      - deploy/alerts.yaml
      - deploy/grafana-dashboard.json
      - deploy/kubernetes
      - levee.example.yaml
      - levee.schema.json

nfpms:
  - formats: [deb, rpm]
    description: A Redis-compatible front server that reads through to MySQL
    maintainer: The Levee project
    license: MIT
    section: database
    dependencies: [ca-certificates]
    overrides:
      deb: {dependencies: [ca-certificates, passwd]}
      rpm: {dependencies: [ca-certificates, shadow-utils]}
    scripts:
      preinstall: deploy/package/preinstall.sh
      postinstall: deploy/package/reload-units.sh
      preremove: deploy/package/preremove.sh
      postremove: deploy/package/reload-units.sh
    contents:
      - {src: deploy/package/levee.service, dst: /usr/lib/systemd/system/levee.service, file_info: {mode: 0644}}
      - {dst: /etc/levee, type: dir, file_info: {mode: 0750, group: levee}}
      - {src: deploy/package/levee.yaml, dst: /etc/levee/levee.yaml, type: config|noreplace, file_info: {mode: 0640, group: levee}}
      - {src: levee.schema.json, dst: /usr/share/doc/levee/levee.schema.json}
      - {src: levee.example.yaml, dst: /usr/share/doc/levee/levee.example.yaml}
      - {src: LICENSE, dst: /usr/share/doc/levee/LICENSE}
      - {src: internal/admin/page/uplot/LICENSE, dst: /usr/share/doc/levee/LICENSE.uPlot}
      - {src: ./*.md, dst: /usr/share/doc/levee/}
      - {src: docs, dst: /usr/share/doc/levee/docs, type: tree}

release:
  disable: true
