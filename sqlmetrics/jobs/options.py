"""The options of `run`."""

from sqlmetrics import options as opt
from sqlmetrics.errors import Error
from sqlmetrics.history_store.options import REFRESH_OPTIONS
from sqlmetrics.options import types
from sqlmetrics.templating import Names

JOB_FILE = "sqlmetrics.toml"
EVALUATIONS = opt.Option[Names]("evaluation", types.KEYWORDS, "Run only these evaluations.")
DRY_RUN = opt.Option[bool | None]("dry_run", types.FLAG, "Compute and check, but write nothing.")
RUN_OPTIONS: opt.Options = (EVALUATIONS, DRY_RUN, *REFRESH_OPTIONS, *opt.ENGINE_SETTINGS)
CHANGE_EVALUATION = opt.Option[str | None](
    "evaluation",
    types.NON_EMPTY_TEXT,
    "Read this evaluation's stored history instead of a source. `columns` then defaults to its groups.",
)


def reject_store_arguments(store: object, config: object) -> None:
    """For a query on a source, which would ignore them."""
    if store is not None or config is not None:
        raise Error(f"`store` and `config` require {CHANGE_EVALUATION}.")
