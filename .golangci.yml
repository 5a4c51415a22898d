version: "2"

run:
  tests: true
  timeout: 10m
  build-tags:
    - builds
    - clients
    - java

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - unparam
  settings:
    # Top-level folders import only downwards: test, internal, resp, guard, backend,
    # bloomidx, and then the leaves wire and config. In lax mode the longest prefix
    # decides, so each rule denies levee/ and lists what is below.
    depguard:
      rules:
        internal:
          files: ["${base-path}/internal/**"]
          list-mode: lax
          allow: [levee/internal, levee/resp, levee/guard, levee/backend, levee/bloomidx, levee/wire, levee/config, levee/test/]
          deny: [{pkg: levee/, desc: folders import only downwards}]
        resp:
          files: ["${base-path}/resp/**"]
          list-mode: lax
          allow: [levee/resp, levee/guard, levee/backend, levee/bloomidx, levee/wire, levee/config, levee/test/]
          deny: [{pkg: levee/, desc: folders import only downwards}]
        guard:
          files: ["${base-path}/guard/**"]
          list-mode: lax
          allow: [levee/guard, levee/backend, levee/bloomidx, levee/wire, levee/config, levee/test/]
          deny: [{pkg: levee/, desc: folders import only downwards}]
        backend:
          files: ["${base-path}/backend/**"]
          list-mode: lax
          allow: [levee/backend, levee/bloomidx, levee/wire, levee/config, levee/test/]
          deny: [{pkg: levee/, desc: folders import only downwards}]
        bloomidx:
          files: ["${base-path}/bloomidx/**"]
          list-mode: lax
          allow: [levee/bloomidx, levee/wire, levee/config, levee/test/]
          deny: [{pkg: levee/, desc: folders import only downwards}]
        wire:
          files: ["${base-path}/wire/**"]
          list-mode: lax
          allow: [levee/wire, levee/test/]
          deny: [{pkg: levee/, desc: folders import only downwards}]
        config:
          files: ["${base-path}/config/**"]
          list-mode: lax
          allow: [levee/config, levee/test/]
          deny: [{pkg: levee/, desc: folders import only downwards}]
        test-helpers:
          files: ["$all", "!$test", "!${base-path}/test/**"]
          deny: [{pkg: levee/test/, desc: only tests may import this}]
        guard-contracts:
          files: ["${base-path}/guard/**"]
          deny:
            - {pkg: levee/wire, desc: guard knows no RESP}
            - {pkg: levee/backend/redis, desc: guard declares what it needs of Redis}
            - {pkg: levee/backend/mysql, desc: guard knows no SQL}
            - {pkg: levee/backend/sql, desc: guard knows no SQL}
        one-wiring-file:
          files: ["$all", "!$test", "!${base-path}/test/**", "!${base-path}/backend/mysql/**", "!${base-path}/internal/databases/databases.go"]
          deny: [{pkg: levee/backend/mysql, desc: only internal/databases opens a kind of database}]
        any-sql-database:
          files: ["${base-path}/backend/sqlsource/**", "${base-path}/backend/sqlwrite/**"]
          deny:
            - {pkg: levee/backend/mysql, desc: a dialect has what is one database's own}
            - {pkg: github.com/go-sql-driver/mysql, desc: a dialect has what is one database's own}
        no-sockets:
          files: ["${base-path}/resp/session/**", "${base-path}/resp/handler/**"]
          deny: [{pkg: levee/resp$, desc: sessions and handlers know no sockets}]
    forbidigo:
      forbid:
        - {pattern: ^synctest\.Test$, msg: "use bubble.Test, under which the race detector does not crash"}
    misspell:
      locale: UK
      mode: restricted # comments only: strings quote Redis, MySQL and HTTP
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,*testing.B,testing.TB"
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unexported-return
        - name: var-declaration
        - name: var-naming
        - name: waitgroup-by-value
  exclusions:
    presets:
      - std-error-handling

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable:
    - gofmt
