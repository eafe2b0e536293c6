# Every target sets up what it needs, inside this folder. Python 3.11 or newer and make are enough.

PYTHON ?= python3
FIRST_RELEASE := 8e92e2c
UV := .tools/bin/uv
export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/node_modules/.bin:$(PATH)
export CDK_DISABLE_CLI_TELEMETRY := true
# With this set, every child process of the tests would compile boto3 anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install test test-quick lint deploy destroy bench faults check-install check-upgrade lock

demo: .tools/demo.done  ## Watch the real handlers at work in a simulated account
	@.venv/bin/gpu-warden demo

install: .tools/all.done  ## Put the command in .venv/bin

test: export CALLS_MADE := $(CURDIR)/.tools/calls
test: lint .tools/emulator.done .tools/old-python.done .tools/minio.done .tools/kubernetes.done node_modules/.done tests/infra/iam/node_modules/.done  ## Linters, then every test
	@rm -rf .tools/calls && mkdir .tools/calls
	.venv/bin/pytest -q -n 3 --dist worksteal -m "not after_the_rest and not upgrade"
	.venv/bin/pytest -q -m after_the_rest tests/infra/test_permissions.py

# Reading the CDK's types takes mypy over a minute, so infra/ is left to `make lint` and `make test`.
test-quick: TYPED := functions
test-quick: lint  ## Linters, and the rules without the simulator
	.venv/bin/pytest -q tests/core tests/kinds/*/rules

lint: .tools/all.done
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy $(TYPED)
	.venv/bin/lint-imports

check-install: $(UV)  ## Install from a wheel and from git, outside this folder
	.ci/check-install

check-upgrade: .tools/emulator.done node_modules/.done  ## Deploy over the first release, on the emulator
	rm -rf .tools/first-release && mkdir .tools/first-release
	git archive $(FIRST_RELEASE) cdk.json functions infra | tar -x -C .tools/first-release
	PYTHONPATH=.tools/first-release/functions:.tools/first-release/infra .venv/bin/python -m tests.infra.local_bundle
	.venv/bin/pytest -q -m upgrade tests/infra/test_deploy_over_release.py

bench: .tools/old-python.done .tools/minio.done .tools/kubernetes.done  ## The figures in docs/performance.md
	.venv/bin/python -m bench $(ARGS)

faults: .tools/all.done  ## 100,000 random steps; about an hour
	.venv/bin/python -m tests.faults.long_run 100000 $(ARGS)

deploy: node_modules/.done  ## To the targets in gpu-warden.toml, or the current account and region
	-@$(UV) python find --no-project 3.13 >/dev/null 2>&1 || $(UV) python install --no-bin 3.13
	.venv/bin/python infra/deploy.py deploy --target "$(TARGET)" $(ARGS)

destroy: node_modules/.done
	.venv/bin/python infra/deploy.py destroy --target "$(TARGET)" $(ARGS)

lock: $(UV)  ## After changing dependencies in pyproject.toml
	$(UV) lock
	$(UV) export --quiet --frozen --only-group lambda --no-header --no-annotate -o infra/gpu_warden_cdk/requirements.txt

$(UV):
	@echo "Setting up in this folder. That is needed only once." >&2
	@$(PYTHON) -m venv .tools
	@.tools/bin/pip install --quiet --disable-pip-version-check uv==0.13.15

.tools/demo.done: $(UV) uv.lock
	@$(UV) sync --quiet --frozen --inexact --no-dev --extra demo --python .tools/bin/python
	@touch $@

.tools/all.done: $(UV) uv.lock
	$(UV) sync --quiet --frozen --all-extras --python .tools/bin/python
	@touch $@ .tools/demo.done

node_modules/.done: .tools/all.done package-lock.json
	.venv/bin/npm ci --silent --no-audit --no-fund
	@touch $@

tests/infra/iam/node_modules/.done: .tools/all.done tests/infra/iam/package-lock.json
	.venv/bin/npm ci --silent --no-audit --no-fund --prefix tests/infra/iam
	@touch $@

# The emulator gets an environment of its own, without the docker package, and uv's cache is filled so that
# the tests can build the bundle offline.
.tools/emulator.done: .tools/all.done infra/gpu_warden_cdk/requirements.txt
	$(UV) venv --quiet --clear --python .tools/bin/python .tools/emulator
	$(UV) pip install --quiet --python .tools/emulator ministack==1.5.33
	.venv/bin/python -m tests.infra.local_bundle
	@touch $@

# The tests that need these three run on Linux only. The first is the oldest Python that scripts on hosts must run on.
.tools/old-python.done: | .tools/all.done
	[ "$$(uname)" != Linux ] || .venv/bin/python -m tests.conda .tools/old-python "python 3.7.*"
	@touch $@

.tools/minio.done: | .tools/all.done
	[ "$$(uname)" != Linux ] || .venv/bin/python -m tests.conda .tools/minio minio-server=2025.01.20.14.49.07
	@touch $@

.tools/kubernetes.done: Makefile | .tools/all.done
	[ "$$(uname)" != Linux ] || .venv/bin/python -m tests.conda .tools/kubernetes kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 prometheus=2.34.0
	@touch $@
