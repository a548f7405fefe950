# docs/contributing.md describes these targets and their variables.

CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
# Extra arguments for `make test`, `make test-browser`, `make test-e2e`, `make soak`, `make differential` and `make bench`.
ARGS ?=
# Most tests wait on servers, so more of them can run than there are cores.
export RUST_TEST_THREADS ?= 8
# With the examples, cargo turns on the features of dev-dependencies, and so shares the tests' build.
BUILD := $(CARGO) build --locked --workspace --bins --examples

.PHONY: help tools demo test test-oldest test-browser test-e2e soak differential bench lint generate dist test-dist test-release

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "%-12s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

tools: ## Fetch etcd, Kubernetes, Helm, Prometheus and Alertmanager into the user's cache folder
	@scripts/fetch-tools.sh >/dev/null

demo: ## Run a host, three members and the operator on this machine
	@scripts/fetch-tools.sh kubernetes >/dev/null
	$(BUILD)
	@$(TARGET)/debug/testbed demo --confed $(TARGET)/debug/confed

test: tools ## Run the tests, on real API servers
	$(CARGO) test --locked --workspace --no-fail-fast $(ARGS)

test-oldest: ## Run the tests on the oldest supported Kubernetes
	CONFED_KUBERNETES=1.30 KUBEBUILDER_ASSETS= $(MAKE) test

test-browser: tools ## Test the dashboard in a headless Chromium, which you install
	$(CARGO) test --locked --workspace --test browser $(ARGS)

test-e2e: tools ## Install the image and chart on clusters that run real pods (Linux, as root)
	@scripts/fetch-tools.sh nginx >/dev/null
	$(CARGO) test --locked --workspace --test e2e $(ARGS)

soak: tools ## Run the chaos test for SOAK_SECONDS (default 1800)
	CONFED_CHAOS_SECONDS=$(or $(SOAK_SECONDS),1800) \
		$(CARGO) test --locked --workspace --test integration federation::chaos -- --nocapture $(ARGS)

differential: tools ## Run the differential test for DIFFERENTIAL_SECONDS (default 1200)
	CONFED_DIFFERENTIAL_SECONDS=$(or $(DIFFERENTIAL_SECONDS),1200) \
		$(CARGO) test --locked --workspace --test integration federation::differential -- --nocapture $(ARGS)

bench: ## Run the benchmark, with release builds
	@scripts/fetch-tools.sh kubernetes >/dev/null
	$(CARGO) build --locked --release --workspace --bins
	$(TARGET)/release/testbed bench --confed $(TARGET)/release/confed --output $(TARGET)/bench $(ARGS)

lint: ## Check formatting, clippy, shell scripts, JavaScript, CSS, workflows, licences, sources and bans
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets --all-features -- -D warnings
	$(CARGO) clippy --locked --workspace --test browser --test e2e --all-features -- -D warnings
	git grep --untracked -lE '^#!.*[/ ](ba)?sh$$' -- ':!*.rs' ':!*.md' | xargs shellcheck
	bin=$$(scripts/fetch-tools.sh biome) && "$$bin/biome" lint --error-on-warnings
	bin=$$(scripts/fetch-tools.sh actionlint) && "$$bin/actionlint"
	bin=$$(scripts/fetch-tools.sh cargo-deny) && "$$bin/cargo-deny" --locked check licenses sources bans

generate: tools ## Write config/crd, the manifests that derive from the chart, and docs/commands.md
	$(CARGO) run --locked --package confed-api --example generate-crds
	bin=$$(scripts/fetch-tools.sh helm3) && PATH="$$bin:$$PATH" scripts/generate-manifests.sh
	CONFED_WRITE_REFERENCE=1 $(CARGO) test --locked --package confed --bin confed reference

dist: ## Build the release archive and its checksum in dist/
	scripts/dist.sh

test-dist: dist ## Run the demo with the archive's binary, and with one from cargo install
	scripts/test-dist.sh

test-release: ## Rehearse a release against a registry on loopback (Linux, as root)
	$(BUILD)
	scripts/test-release.sh $(TARGET)/debug/confed
