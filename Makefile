PYTHON ?= python3
VENV ?= .venv
OPENMPI_VENV ?= .venv-openmpi
LOWEST_VENV ?= .venv-lowest
DEMO := build/demo
# Processes started here live and die in namespaces of their own, with no route to any network.
PRIVATE := unshare --net --pid --fork --kill-child --mount-proc
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: demo test test-slow sweep lint bench test-openmpi test-lowest test-slurm test-hosts test-install bench-hosts host-tools

demo: $(VENV)/.installed
	$(VENV)/bin/distreg simulate --sites 4 --columns 12 --out $(DEMO) --overwrite
	$(VENV)/bin/mpiexec -n 4 $(VENV)/bin/distreg fit $(DEMO)/site-*.csv --response y \
		--truth $(DEMO)/truth.csv --out $(DEMO)/results --overwrite
	$(VENV)/bin/distreg report $(DEMO)/results --overwrite

test: $(VENV)/.installed
	$(VENV)/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile

test-slow: $(VENV)/.installed
	$(VENV)/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile -m slow

sweep: export DISTREG_SWEEP_CASES ?= 5000
sweep: $(VENV)/.installed
	$(VENV)/bin/pytest -q -n auto --maxprocesses 3 --hypothesis-show-statistics tests/sweep
	$(VENV)/bin/mpiexec -n 2 $(VENV)/bin/python -m mpi4py -m pytest -q -x --with-mpi \
		--hypothesis-show-statistics -p no:cacheprovider tests/mpi/test_sweep.py

lint: $(VENV)/.installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

bench: $(VENV)/.bench .venv-adelie/.installed
	$(VENV)/bin/python -m benchmarks.speed $(BENCH_ARGS)

# Every test file that starts ranks.
test-openmpi: $(OPENMPI_VENV)/.installed
	$(OPENMPI_VENV)/bin/mpiexec --version | grep 'Open MPI'
	$(OPENMPI_VENV)/bin/pytest -q -m 'not slurm and not install' $$(grep -rlw mpiexec tests --include='test_*.py' --exclude-dir=hosts)

# With each dependency at the lower bound that pyproject.toml declares. TESTS selects directories.
test-lowest: $(LOWEST_VENV)/.installed
	$(LOWEST_VENV)/bin/pytest -q -m "not slurm and not install" $(TESTS)

# The next three need root.
test-slurm: $(VENV)/.installed
	(command -v slurmd && command -v munged && command -v ip) >/dev/null || \
		(apt-get update && apt-get install -y --no-install-recommends slurm-wlm munge iproute2)
	$(PRIVATE) $(VENV)/bin/pytest -v -m slurm tests/launch

test-hosts: $(VENV)/.installed host-tools
	$(PRIVATE) $(VENV)/bin/pytest -v tests/hosts

bench-hosts: $(VENV)/.installed host-tools
	$(PRIVATE) $(VENV)/bin/python -m benchmarks.hosts

host-tools:
	(command -v ip && command -v sysctl && command -v vde_switch && command -v wirefilter) >/dev/null || \
		(apt-get update && apt-get install -y --no-install-recommends \
			iproute2 procps vde-switch vde-wirefilter)

test-install: $(VENV)/.installed
	$(VENV)/bin/pytest -v -m install tests/install

$(VENV)/.installed: pyproject.toml
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --no-compile --editable '.[mpich,test]'
	touch $@

$(VENV)/.bench: $(VENV)/.installed
	$(VENV)/bin/pip install --quiet --editable '.[bench]'
	touch $@

# adelie needs NumPy 1.
.venv-adelie/.installed:
	$(PYTHON) -m venv .venv-adelie
	.venv-adelie/bin/pip install --quiet adelie
	touch $@

$(OPENMPI_VENV)/.installed: pyproject.toml
	test -x $(OPENMPI_VENV)/bin/pip || $(PYTHON) -m venv $(OPENMPI_VENV)
	$(OPENMPI_VENV)/bin/pip install --quiet --editable '.[openmpi,test]'
	touch $@

$(LOWEST_VENV)/.installed: pyproject.toml
	test -x $(LOWEST_VENV)/bin/pip || $(PYTHON) -m venv $(LOWEST_VENV)
	grep -oE '[a-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > $(LOWEST_VENV)/constraints.txt
	$(LOWEST_VENV)/bin/pip install --quiet --constraint $(LOWEST_VENV)/constraints.txt \
		--editable '.[mpich,test]'
	touch $@
