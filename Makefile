PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
IMAGE ?= moorage:dev
# A docker client may have no engine behind it.
BUILDER ?= $(shell for each in docker podman buildah; do $$each info >/dev/null 2>&1 && echo $$each && break; done)
SELDOM_IMPORTED := site-packages/(mypyc?|pip|setuptools|pygments/lexers)/

# Many images set it, and each interpreter that a test starts would compile the project anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-oldest soak e2e image bench check format manifests picture lock

demo: $(READY) ## Run the samples to their end on a local control plane
	$(BIN)/moorage demo

test: $(READY) ## All but the slow tests
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder --ignore tests/e2e -m "not slow" $(ARGS)

test-oldest: ## The same, on the oldest Kubernetes that we support
	SANDBOX_KUBERNETES=1.30 $(MAKE) test

e2e: $(READY) ## The slow tests. As root, also those on a real node
ifdef TESTS
	$(BIN)/pytest $(TESTS) $(ARGS)
else # The node runs alone, because Ray fails its own probes on a busy machine.
	$(BIN)/pytest -n 3 --dist loadgroup -m slow --ignore tests/e2e/node $(ARGS)
	$(BIN)/pytest tests/e2e/node $(ARGS)
endif

image: ## Build IMAGE, on BASE if that is given
	$(or $(BUILDER),$(error Building the image needs docker, podman or buildah)) build \
		--tag $(IMAGE) $(if $(BASE),--build-arg BASE=$(BASE)) $(BUILD_ARGS) .

soak: $(READY) ## The two soaks, for 15 minutes
	SOAK_MINUTES=15 $(BIN)/pytest -n 2 -rP --show-capture=stdout tests/e2e/test_soak.py

bench: $(READY) ## The benchmarks. ARGS=--help lists the suites and options
	$(BIN)/python -m benchmarks $(ARGS)

check: $(READY) ## Linter, formatter, types and import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(READY) ## Fix what the linter and the formatter can
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

manifests: $(READY) ## Regenerate the built-in models, config/ and the API reference
	$(BIN)/python -m controller._codegen
	$(BIN)/python -m moorage.manifests config
	$(BIN)/python tools/write_reference.py

picture: $(READY) ## Record the pictures of the demo and the dashboard
	$(BIN)/python tools/record_demo.py
	$(BIN)/python tools/record_dashboard.py

lock: $(READY) ## Pin the dependencies of pyproject.toml
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml --output-file requirements.lock

$(READY): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Moorage needs Python 3.11 or later: try make PYTHON=python3.11")'
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --python $(BIN)/python --requirement requirements.lock --editable .
	-@$(BIN)/python -m compileall -qq -j 0 -x '$(SELDOM_IMPORTED)' .venv/lib
	@touch $@
