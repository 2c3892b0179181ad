"""The public functions as a type checker and an editor see them."""

import ast
import inspect
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import sqlmetrics as sm

VALID_CALLS = [
    'sm.classification("t", average="macro", by=["model"], metrics="f1").df()',
    'sm.compare("t", predicted=["old", "new"], metrics=["f1"]).check("verdict = \'better\'")',
    'sm.thresholds("t", score="s", at=[0.2, 0.5], fp_cost=2, fn_cost="value")',
    'sm.report("t", task="regression", title="Spend").name',
    'sm.history("churn", grain="month", from_source=True).rows()',
    "sm.run(dry_run=True, check=False).exit_code",
]
# With mypy's code for each error.
INVALID_CALLS = {
    'sm.classification("t", average="marco")': "arg-type",
    'sm.compare("t", predicted=["old", "new"])': "call-arg",
    'sm.report("t", task="regression", titel="Spend")': "call-arg",
    'sm.clasification("t")': "attr-defined",
}


@pytest.mark.slow
def test_mypy_rejects_invalid_calls_only(tmp_path):
    lines = ["import sqlmetrics as sm", *VALID_CALLS, *INVALID_CALLS]
    (tmp_path / "job.py").write_text("\n".join(lines))
    process = subprocess.run(
        [sys.executable, "-m", "mypy", "--follow-imports=silent", "job.py"],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(Path(sm.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    errors = re.findall(r"(?m)^job.py:(\d+): error: .*\[([\w-]+)\]$", process.stdout)
    assert {lines[int(number) - 1]: code for number, code in errors} == INVALID_CALLS


def test_the_package_declares_its_types():
    assert Path(sm.__file__).with_name("py.typed").exists()


@pytest.mark.parametrize("name", [name for name in sm.__all__ if name.islower()])
def test_each_function_documents_its_parameters_in_the_source(name):
    function = getattr(sm, name)
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    docstring = ast.get_docstring(definition)
    parameters = [
        parameter.arg for parameter in (*definition.args.args, *definition.args.kwonlyargs)
    ]
    assert [
        word for word in (*parameters, "Returns", "Example") if f"{word}:" not in docstring
    ] == []
