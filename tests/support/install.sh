#!/usr/bin/env bash
# Each installation method gives a working package in another directory, with no extras.
set -euo pipefail
project=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

run_pip() {
    venv/bin/python -m pip --quiet --disable-pip-version-check "$@"
}

"${PYTHON:-python3}" -m venv venv
run_pip wheel --no-deps --wheel-dir dist "$project"

for package in "git+file://$project" "$project" dist/*.whl; do
    echo "Installing $package"
    run_pip uninstall --yes --quiet sqlmetrics
    run_pip install "$package"
    rm -f shop.duckdb
    venv/bin/sqlmetrics demo shop.duckdb > demo.txt
    grep -q "does not beat" demo.txt
done

venv/bin/python "$project/tests/support/check_install.py" csv parquet connection pandas
# Polars alone, as its users have it: without PyArrow.
run_pip install polars
venv/bin/python "$project/tests/support/check_install.py" polars polars-lazy
