import gc
from functools import partial

import duckdb
import pytest
from hypothesis import HealthCheck, Phase, settings

import sqlmetrics as sm
from sqlmetrics.demo import build_warehouse
from tests.support import tables
from tests.support.interfaces import COMPATIBLE_WITH_1_5, INTERFACES, Warehouse
from tests.support.jobs import MONTH_SCRIPT, Job
from tests.support.shell_1_5 import run_macro_on_1_5
lazy import tests.support.spark as spark

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=10,
    # Each example runs a query, so shrinking a failure would take minutes.
    phases=[Phase.explicit, Phase.generate],
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("extended", settings.get_profile("seeded"), max_examples=40)
settings.register_profile("spark", settings.get_profile("seeded"), max_examples=4)


def pytest_configure(config):
    settings.load_profile(config.option.hypothesis_profile or "seeded")
    # Collect garbage rarely: scikit-learn, pandas and the macros leave millions of objects to scan.
    gc.set_threshold(100_000)


def pytest_generate_tests(metafunc):
    runs_on_spark = metafunc.definition.get_closest_marker("also_on_spark")
    spark_params = [pytest.param("spark", marks=pytest.mark.spark)] if runs_on_spark else []
    if "run_query" in metafunc.fixturenames:
        shell_param = pytest.param("1.5 shell", marks=pytest.mark.duckdb_1_5)
        metafunc.parametrize("run_query", [*INTERFACES, shell_param, *spark_params], indirect=True)
    if "fetch_rows" in metafunc.fixturenames:
        metafunc.parametrize("fetch_rows", ["duckdb", *spark_params], indirect=True)


@pytest.fixture(autouse=True)
def _unset_default_database(monkeypatch):
    monkeypatch.delenv("SQLMETRICS_DB", raising=False)


@pytest.fixture(scope="session")
def macro_database_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("macros") / "macros.duckdb"
    duckdb.connect(path, config=COMPATIBLE_WITH_1_5).close()
    sm.install(path)
    return path


@pytest.fixture(scope="session")
def demo_database_path(tmp_path_factory):
    """The demo database with the macros installed. It is shared, so copy it before writing."""
    path = tmp_path_factory.mktemp("demo") / "shop.duckdb"
    build_warehouse(path)
    sm.install(path)
    return path


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def warehouse(tmp_path):
    """A temporary database whose file does not exist until the first table is created."""
    return Warehouse(tmp_path / "warehouse.duckdb")


@pytest.fixture
def run_query(request, warehouse):
    """A function that runs a query on the table `predictions`, parametrized by interface.

    It replaces the table unless `columns` is None, and returns the result rows as dicts.
    """

    def run_via_interface(query_name, columns=None, /, **arguments):
        if columns is not None:
            warehouse.create_table("predictions", columns)
        if request.param == "spark":
            run_interface = spark.run_via_spark
        elif request.param == "1.5 shell":
            macro_path = request.getfixturevalue("macro_database_path")
            run_interface = partial(run_macro_on_1_5, macro_path)
        else:
            run_interface = INTERFACES[request.param]
        return run_interface(warehouse, query_name, "predictions", arguments).to_pylist()

    return run_via_interface


@pytest.fixture
def fetch_rows(request, connection):
    """A function that runs a query on the table `t` of `connection`, parametrized by engine."""
    return partial((spark if request.param == "spark" else tables).fetch_rows, connection)


@pytest.fixture(scope="session")
def connection():
    """A shared in-memory database with the macros. Each test replaces the tables that it reads."""
    with duckdb.connect() as memory_connection:
        sm.install(memory_connection)
        yield memory_connection


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.fixture
def month_job(job):
    job.execute_sql(MONTH_SCRIPT)
    return job
