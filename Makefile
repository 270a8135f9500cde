TOOLS := $(CURDIR)/.tools
PYTHON := $(TOOLS)/venv/bin/python
SEEDS ?= 1-20
RELEASED ?= 1c4a0cc
IMAGE ?= trueup
BUILDER ?= docker build
RUNNER ?= docker run --rm --network=host

# Programs that are already on PATH come first.
export PATH := $(PATH):$(TOOLS)/bin
export AWS_EC2_METADATA_DISABLED := true
export CHECKPOINT_DISABLE := 1

.PHONY: help demo tutorial one test test-aws bench chaos upgrade image test-image lint schemas tools clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-10s %s\n", $$1, $$2 }' Makefile

demo: tools ## Show trueup at work, with real servers on loopback
	cargo build --locked --bin trueup --example demo
	@cargo run --locked --quiet --example demo

tutorial: tools ## Start the demo's servers, and a shell in which to follow docs/tutorial.md
	cargo build --locked --bin trueup --example demo
	@cargo run --locked --quiet --example demo -- tutorial

one: tools ## Run the tests whose name holds NAME, such as NAME=pushes::
	cargo test --locked --bin trueup --test integration -- $(NAME)

# Most tests wait on servers and timers, so more of them run at once than there are cores.
test: tools ## Run every test
	cargo test --locked -- --test-threads 4

test-aws: tools ## Prove deploy/terraform/ with the real AWS provider against moto; takes minutes
	$(PYTHON) scripts/tools.py $(TOOLS) aws
	$(PYTHON) -m pip install --quiet 'moto[server]==5.2.7'
	cargo test --locked --test integration terraform::aws -- --ignored

bench: tools ## Measure the figures of docs/figures.md; ONLY=pushes, check, tasks, workers, guard, drift, rotation, deploy, waves, cost, fleet, wide or page runs one part
	@cargo bench --locked --quiet --bench figures -- $(ONLY)

# Nine workers of a debug build starve two cores, and the time of a recovery would then say nothing.
chaos: tools ## Run pushes and drift under faults, once for each of SEEDS
	SEEDS=$(SEEDS) cargo test --locked --release --test integration chaos::many -- --ignored --nocapture

# e2f9f67 did not deploy.
upgrade: tools ## Build the commit RELEASED, and roll its workers over to this build while pushes go on
	rm -rf target/released && mkdir -p target/released
	git archive $(RELEASED) | tar -x -C target/released
	cargo build --locked --manifest-path target/released/Cargo.toml --target-dir target
	cp target/debug/trueup target/released/trueup
	RELEASED=$(CURDIR)/target/released/trueup cargo test --locked --test integration upgrade:: -- --ignored \
		$(if $(filter e2f9f67,$(RELEASED)),--skip a_deploy)

image: ## Build the container image as IMAGE; BUILDER may be podman build or buildah bud, with any --build-arg
	$(BUILDER) --file deploy/Dockerfile --tag $(IMAGE) .

test-image: tools ## Serve a push from IMAGE, which RUNNER starts on the host's network
	RUNNER="$(RUNNER)" IMAGE="$(IMAGE)" cargo test --locked --test integration image:: -- --ignored

lint: tools ## Check formatting, and run the linters
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo deny --locked check --hide-inclusion-graph licenses bans sources
	$(PYTHON) -m ruff check --quiet .
	$(PYTHON) -m ruff format --quiet --check scripts examples
	TF_CLI_CONFIG_FILE=/dev/null tofu fmt -check -recursive deploy/terraform
	$(TOOLS)/venv/bin/shellcheck .ci/run

schemas: ## Write schemas/ and docs/findings.md anew from the code
	cargo run --locked --quiet -- findings > docs/findings.new && mv docs/findings.new docs/findings.md
	for file in schemas/*.json; do cargo run --locked --quiet -- schema "$$(basename $$file .json)" > $$file || exit; done

tools: $(TOOLS)/venv/ready ## Fetch the servers that are not on PATH into .tools/
	@$(PYTHON) scripts/tools.py $(TOOLS)

$(TOOLS)/venv/ready: scripts/requirements.txt
	python3 -m venv $(TOOLS)/venv
	$(PYTHON) -m pip install --quiet --requirement $<
	@touch $@

clean: ## Remove the build and the tools
	rm -rf target $(TOOLS)
