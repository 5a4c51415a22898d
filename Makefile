VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
CACHE   := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/levee
SERVERS := $(CACHE)/servers

# PostgreSQL will not run as root, and no other user can reach root's home.
POSTGRES := $(if $(filter 0,$(shell id -u)),/var/cache/levee,$(CACHE))/postgresql

REDIS_PY_VERSION := 7.4.0
DJANGO_VERSION   := 6.0.3
PYTHON           := $(CACHE)/django-$(DJANGO_VERSION)-redis-py-$(REDIS_PY_VERSION)

LINT_VERSION := v2.15.0
LINT         := $(CACHE)/golangci-lint-$(LINT_VERSION)/golangci-lint

GORELEASER_VERSION := 2.11.2
GORELEASER         := $(CACHE)/goreleaser-$(GORELEASER_VERSION)/bin/goreleaser

# A build is over before Java's optimising compiler would pay for itself.
MAVEN := MAVEN_OPTS="-XX:TieredStopAtLevel=1 -Djansi.noreset=true $$MAVEN_OPTS" mvn --batch-mode --quiet
JARS  := test/java/target/built

# Debian keeps its servers in /usr/sbin, which only root has on PATH.
export PATH := $(PATH):/usr/sbin

.PHONY: build release test test-short test-latest test-builds test-clients lint bench bench-drivers profile soak soak-mutants converge

build:
	CGO_ENABLED=0 go build -trimpath -pgo=levee.pgo -ldflags "-X main.version=$(VERSION)" -o levee .

# Archives for Linux and macOS, and deb and rpm packages, in dist/. It publishes nothing.
# A later commit has a higher version, so that its package is an upgrade.
RELEASE ?= $(shell TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format=0.0.0+%cd.%h)
release: $(GORELEASER)
	RELEASE=$(RELEASE) $(GORELEASER) release --snapshot --clean

test:
	@scripts/install-missing redis-server mariadbd postgres pgbouncer
	go test -race -parallel 4 -timeout 20m ./...

# The tests that need no server. They take seconds.
test-short:
	go test -short ./...

# The tests that talk to servers, again on Oracle MySQL, and the newest PostgreSQL and Redis.
test-latest: $(SERVERS)/bin/mysqld $(POSTGRES)/bin/postgres
	@scripts/install-missing pgbouncer
	PATH="$(SERVERS)/bin:$(POSTGRES)/bin:$$PATH" go test -race -parallel 4 -timeout 20m -count=1 ./test/e2e/... ./test/contract/... ./backend/...

# What depends on a server's make or version: on Valkey, on the oldest MySQL that
# is tested, and on releases that Levee must refuse. The two targets above look for races.
VALKEY := $(CACHE)/valkey-server-9.1.0
MYSQL8 := $(CACHE)/mysql-server-8.0.33
BUILDS := $(VALKEY) $(MYSQL8) $(addprefix $(CACHE)/,redis-server-6.2.6 redis-server-8.8.0 mysql-server-8.0.19)
test-builds: $(addsuffix /conda-meta/history,$(BUILDS))
	@scripts/install-missing postgres
	LEVEE_SERVERS=$(CACHE) PATH="$(VALKEY)/bin:$(MYSQL8)/bin:$$PATH" go test -parallel 4 -timeout 20m -count=1 -tags builds -skip Postgres ./test/e2e/... ./test/contract/... ./backend/... ./wire/...

# The go-zero service is a module of its own. To build quickly, it is not optimised, and its
# go.mod asks for Levee's versions of go-redis and Prometheus, which are compiled already.
IN_GOZERO := cd test/e2e/clients/gozero && GOFLAGS="$$GOFLAGS '-gcflags=-N -l' '-gcflags=github.com/zeromicro/...=-N -l'"

# Real Redis clients in Go, Python and JavaScript, redis-cli, services that cache with mysql2,
# go-zero and Django, and the status page in Chromium. It lints the Python first. Needs Node 20.19 or later.
test-clients: $(PYTHON)/bin/python3 test/e2e/clients/node_modules/.package-lock.json
	@scripts/install-missing redis-server mariadbd postgres chromium
	$(PYTHON)/bin/ruff check --no-cache test/e2e/clients/*.py
	$(IN_GOZERO) go build -buildvcs=false -ldflags=-w -o "$(CURDIR)/bin/gozero" .
	PATH="$(PYTHON)/bin:$$PATH" go test -race -parallel 4 -count=1 -v -tags clients -run '^TestRealClient' ./test/e2e

# Real Lettuce, Jedis, Redisson, Jackson, Hutool and @Cacheable, and examples/spring-boot. Needs Java 17 or later, and Maven.
.PHONY: test-java example
test-java: $(JARS)
	@scripts/install-missing redis-server mariadbd postgres
	go test -race -parallel 4 -count=1 -v -tags java -run '^TestJava' ./test/e2e

# Runs Checkstyle on all the Java, and builds it.
$(JARS): $(shell find test/java examples/spring-boot -name target -prune -o -type f -print)
	$(MAVEN) --file test/java package
	@touch $@

# What the test targets download or build beforehand, so that .ci/run can get it early.
.PHONY: fetch-conda fetch-in-tree
fetch-conda: $(SERVERS)/bin/mysqld $(POSTGRES)/bin/postgres $(addsuffix /conda-meta/history,$(BUILDS)) $(PYTHON)/bin/python3
fetch-in-tree: test/e2e/clients/node_modules/.package-lock.json $(JARS)

# The Spring Boot service behind Levee, or without it: make example ARGS=-own-cache
example:
	@scripts/install-missing redis-server mariadbd
	go build -o levee .
	$(MAVEN) --file examples/spring-boot package
	@go run ./test/example $(ARGS)

lint: $(LINT) $(GORELEASER) test/e2e/clients/node_modules/.package-lock.json
	$(LINT) run $(ARGS)
	$(IN_GOZERO) $(LINT) run $(ARGS)
	test/e2e/clients/node_modules/.bin/eslint --config test/e2e/clients/eslint.config.js .
	$(GORELEASER) check

# For example: make bench ARGS="-suites relay -rounds 9"
bench:
	@scripts/install-missing redis-server mariadbd postgres redis-benchmark nutcracker haproxy
	@go run ./test/bench $(ARGS)

# The same for real Lettuce and ioredis. Needs what test-java and test-clients do.
bench-drivers: $(JARS) test/e2e/clients/node_modules/.package-lock.json
	$(MAKE) bench ARGS="-suites drivers $(ARGS)"

# Renews the profile by which make build optimises.
profile:
	$(MAKE) bench ARGS="-profile levee.pgo -rounds 1 -requests 10000 -suites mix,cached,guarded,local,hash,void,filter,cold,strong"

# make test runs one round of this. For one kind of database: make soak ARGS="-run /postgres"
SOAK ?= 30m
soak:
	@scripts/install-missing redis-server mariadbd postgres
	go test -count=1 -v -timeout 0 ./test/soak -duration $(SOAK) $(ARGS)

# make test runs three seeds of this.
CONVERGE ?= 30m
converge:
	@scripts/install-missing redis-server mariadbd postgres
	go test -count=1 -v -timeout 0 ./test/converge -duration $(CONVERGE) $(ARGS)

soak-mutants:
	@scripts/install-missing redis-server mariadbd postgres pgbouncer
	@scripts/soak-mutants

$(SERVERS)/bin/mysqld:
	micromamba create -y -p $(SERVERS) -c conda-forge 'mysql-server>=8.4' 'redis-server>=8'

$(POSTGRES)/bin/postgres:
	micromamba create -y -p $(POSTGRES) -c conda-forge 'postgresql>=18'

$(addsuffix /conda-meta/history,$(BUILDS)): $(CACHE)/%/conda-meta/history:
	micromamba create -y -p $(CACHE)/$* -c conda-forge $(subst -server-,-server=,$*)

$(PYTHON)/bin/python3:
	micromamba create -y -p $(PYTHON) -c conda-forge redis-py=$(REDIS_PY_VERSION) django=$(DJANGO_VERSION) pymysql=1.2.0 ruff=0.16.9

$(GORELEASER):
	micromamba create -y -p $(@D:/bin=) -c conda-forge goreleaser=$(GORELEASER_VERSION)

test/e2e/clients/node_modules/.package-lock.json: test/e2e/clients/package-lock.json
	cd test/e2e/clients && npm ci --ignore-scripts --no-audit --no-fund

$(LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
