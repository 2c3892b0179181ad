"""Translation of DuckDB's exceptions to sqlmetrics errors. Only this package matches their text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from sqlmetrics.errors import DataError, Error, shorten_text
from sqlmetrics.redaction import mark_row_values, redact_credentials

# Raised for a malformed file, among other inputs. Readers catch it without importing the driver.
InvalidInputError = duckdb.InvalidInputException

# These are about the query or the environment. Any other DuckDB error may quote a source row.
_ERRORS_WITHOUT_ROW_VALUES = (
    duckdb.BinderException,
    duckdb.CatalogException,
    duckdb.ConnectionException,
    duckdb.IOException,
    duckdb.ParserException,
    duckdb.ResourceInUseException,
    duckdb.TransactionException,
    OSError,
)


_MAX_CAUSE_LENGTH = 500
# What follows the cause: generated SQL, a list of overloads, a CSV reader's options or a stack trace.
_DETAILS = re.compile(
    r"\n\s*(?:LINE \d+:|Candidate functions:|Possible (?:fix|Solution)|The search space|file = "
    r"|This error signals|Stack Trace:|Traceback \(|At:\n)"
)


def extract_cause(error: BaseException) -> str:
    """Return DuckDB's message without the error class prefix and the details after the cause."""
    message = _DETAILS.split(str(error), maxsplit=1)[0]
    cause = re.sub(r"^(?:[A-Za-z/ ]+ [Ee]rror: )+", "", message).strip()
    return shorten_text(redact_credentials(cause), _MAX_CAUSE_LENGTH)


@contextmanager
def translate_errors(action: str) -> Iterator[None]:
    """Re-raise DuckDB and OS errors as `Error`, with the message "Could not {action}: {cause}"."""
    try:
        yield
    except Error:
        raise
    # An error raised while the result streams through Arrow arrives as a plain Exception.
    except Exception as error:
        cause = extract_cause(error)
        if cause.endswith("Query exceeded maximum execution time"):
            raise Error(
                f"Could not {action}: it exceeded the connection's max_execution_time. Increase "
                "that setting, or select fewer rows."
            ) from None
        # DuckDB also wraps an interrupt that arrives while it reads a Python object.
        is_wrapped_interrupt = re.search(r"Query interrupted|failed: KeyboardInterrupt", cause)
        if isinstance(error, duckdb.InterruptException) or is_wrapped_interrupt:
            raise KeyboardInterrupt from None
        if type_mismatch := re.match(r"Cannot mix values of type (.*) in CASE", cause):
            raise Error(
                f"The model columns have incompatible types: {type_mismatch[1]}. Cast them to one type."
            ) from None
        if isinstance(error, duckdb.OutOfMemoryException | MemoryError):
            raise Error(
                f"Could not {action}: out of memory or temporary disk space. Increase "
                "`memory_limit`, or reduce the number of groups. "
                f"({cause.splitlines()[0] if cause else 'no details'})"
            ) from None
        if isinstance(error, _ERRORS_WITHOUT_ROW_VALUES):
            raise Error(f"Could not {action}: {cause}") from None
        if isinstance(error, duckdb.Error | UnicodeError) or type(error) is Exception:
            raise DataError(f"Could not {action}: {mark_row_values(cause)}") from None
        raise
