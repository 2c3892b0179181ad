PYTHON ?= python3
INSTALL = -m pip install --quiet --disable-pip-version-check

.PHONY: demo test test-slow test-duckdb-1.5 test-spark test-install lint bench generate clean

demo: .venv/product
	@.venv/bin/sqlmetrics demo

# Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile the package again.
test: .venv/test
	@.venv/bin/python -m compileall -q sqlmetrics
	.venv/bin/python -m pytest -q -n auto

test-slow: .venv/test
	.venv/bin/python -m pytest -q -n auto -m "(slow or hypothesis) and not (spark or duckdb_1_5)" --hypothesis-profile extended

test-duckdb-1.5: .venv/test .venv/duckdb-1.5
	.venv/bin/python -m pytest -q -n auto -m duckdb_1_5

test-spark: .venv/test .venv/spark
	.venv/bin/python -m pytest -q -m spark --hypothesis-profile spark

test-install:
	PYTHON=$(PYTHON) bash tests/support/install.sh

lint: .venv/test .venv/lint
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv/test .venv/bench .venv/spark
	.venv/bin/python -m benchmarks $(ARGS)

generate: .venv/test
	.venv/bin/python -m scripts.generate

clean:
	rm -rf .venv

.venv/product: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python $(INSTALL) --editable .
	@touch $@

.venv/test .venv/lint .venv/bench .venv/spark: .venv/product
	.venv/bin/python $(INSTALL) --editable ".[report,$(@F)]"
	@touch $@

.venv/duckdb-1.5: .venv/product
	$(PYTHON) -m venv $@
	$@/bin/python $(INSTALL) "duckdb-cli==1.5.*"
	@touch $@
