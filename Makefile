# The demo, tests and benchmarks make namespaces, so they run as root.
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/bastionctl
LINT_VERSION := v2.15.0
LINT := $(CACHE)/tools/golangci-lint-$(LINT_VERSION)/golangci-lint
export PATH := $(CACHE)/go/bin:$(PATH):/usr/local/go/bin:/usr/sbin:/sbin

.PHONY: build demo test quick lint unit bench go test-tools

build: go
	CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o bin/bastionctl ./cmd/bastionctl

go:
	@test/setup.sh go $(CACHE)

ifneq ($(shell id -u),0)
demo test quick lint unit bench:
	sudo env "PATH=$$PATH" $(MAKE) $@
else
demo: go
	go run ./test/lab demo

# Everything. The VMs go last and alone, since they need every core.
test: quick
	go test -count=1 -timeout 2h -v ./test/e2e/vm

# Everything but the VMs.
quick: lint unit
	go test -count=1 -timeout 20m ./test/e2e/light

lint: $(LINT)
	go vet ./...
	$(LINT) run
	shellcheck .ci/run $$(find test systemd -name '*.sh')

unit: $(LINT)
	go test -race -count=1 $$(go list ./... | grep -v /test/e2e/)

bench: test-tools
	go run ./test/bench

$(LINT): | test-tools
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

test-tools: go
	@test/setup.sh test
endif
