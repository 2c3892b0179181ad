"""The directory to which DuckDB spills rows."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path


@cache
def _create_process_directory(process_id: int) -> Path:
    directory = Path(tempfile.mkdtemp(prefix="sqlmetrics-"))

    @atexit.register
    def remove_directory() -> None:
        if os.getpid() == process_id:  # A forked child inherits this handler.
            shutil.rmtree(directory, ignore_errors=True)

    return directory


def get_spill_directory(instance_name: str) -> str:
    """Return a `temp_directory` for one DuckDB instance.

    DuckDB creates spill files that every user can read, so their parent directory has mode 0700.
    """
    parent = _create_process_directory(os.getpid())
    # Recreate it if the system has deleted it as an idle temporary directory.
    parent.mkdir(mode=0o700, exist_ok=True)
    return str(parent / instance_name)
