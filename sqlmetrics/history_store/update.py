"""An evaluation's history as it is stored, and the change that a refresh makes to it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from arro3.core import Table

from sqlmetrics.backends.duckdb.lineage import Inputs
from sqlmetrics.errors import Error, suggest_name
from sqlmetrics.history_store.days import format_day_count, format_days
from sqlmetrics.history_store.definitions import list_changed_keys
from sqlmetrics.history_store.evaluation import Evaluation
from sqlmetrics.history_store.options import CARRY_OVER, RESTORE, VERSION
from sqlmetrics.history_store.reconcile import Reconciliation
from sqlmetrics.history_store.store import EvaluationVersion, Store
from sqlmetrics.history_store.transfer import check_carry_over
from sqlmetrics.options.base import OptionValues


@dataclass(frozen=True)
class StoredHistory:
    versions: Sequence[EvaluationVersion] = ()
    # The version that has the meaning of the configured definition, and its summaries.
    matching_version: EvaluationVersion | None = None
    summaries: Table | None = None
    # For the options `restore` and `carry_over`.
    archived_summaries: Table | None = None
    earlier_summaries: Table | None = None

    @classmethod
    def from_store(
        cls,
        store: Store,
        evaluation: Evaluation,
        run_options: OptionValues,
        search_path: Sequence[str],
    ) -> StoredHistory:
        versions = store.list_versions(evaluation.name)
        candidates = sorted(versions, key=lambda version: (not version.is_current, version.number))
        matching = next(
            (v for v in candidates if evaluation.has_definition(v.definition, search_path)), None
        )
        archived = earlier = None
        if matching and (run_id := run_options[RESTORE]):
            archived = store.fetch_archive(matching, run_id)
        if (number := run_options[CARRY_OVER]) is not None:
            others = {f"{v.number}": v for v in versions if v is not matching}
            if not (source := others.get(f"{number:g}")):
                advice = suggest_name("", others)
                raise Error(
                    f"{CARRY_OVER} must be the number of another version, got {number:g}. {advice}"
                )
            check_carry_over(source.definition, evaluation.definition)
            earlier = store.fetch_summaries(source)
        summaries = store.fetch_summaries(matching) if matching else None
        return cls(versions, matching, summaries, archived, earlier)


@dataclass(frozen=True)
class HistoryUpdate:
    version: EvaluationVersion
    existing_versions: Sequence[EvaluationVersion]
    reconciliation: Reconciliation
    view_query: str
    # What a migration, `restore` or `carry_over` has done.
    transfer_message: str = ""

    def write_to_store(self, store: Store, inputs: Inputs) -> None:
        for table in (self.version.summary_table, self.version.archive_table):
            if inputs.contains_table(store.identify_table(table)):
                raise Error(
                    f"The source reads the table {table}, which this run would replace. "
                    "Rename the evaluation."
                )
        changes = self.reconciliation
        if changes.archived_summaries.num_rows:
            store.append_archive(self.version, changes.archived_summaries)
        summaries = changes.summaries if changes.has_changes else None
        store.save_version(self.version, self.existing_versions, summaries, self.view_query)

    def _format_command(self, options: str) -> str:
        return f"'sqlmetrics run --evaluation {self.version.name} {options}'"

    def describe_changes(self, *, is_dry: bool) -> str:
        changes = self.reconciliation
        sentences = [
            f"{format_day_count(len(changes.changed_days))} changed.",
            self.transfer_message,
        ]
        if days := changes.reduced_days:
            sentences.append(
                f"{format_days(days)} {'would lose' if is_dry else 'lost'} rows or labels."
            )
        if changes.archived_summaries.num_rows and not is_dry:
            command = self._format_command(f"--restore {self.version.last_run_id}")
            sentences.append(f"The previous summaries are archived. To undo, run {command}.")
        if days := changes.retained_days:
            sentences.append(
                f"Kept the history of {format_days(days)} that were purged, settled or restored."
            )
        for previous in self.existing_versions:
            if previous.is_current and previous.number != self.version.number:
                keys = list_changed_keys(
                    *(json.loads(v.definition) for v in (previous, self.version))
                )
                sentences.append(
                    f"The definition changed ({', '.join(keys)}), so this is version {self.version.number}. "
                    f"Read the previous history with {VERSION} {previous.number}, or copy its purged "
                    f"days with {self._format_command(f'--carry-over {previous.number}')}."
                )
        return " ".join(filter(None, sentences))

    def describe_unresolved_days(self) -> str | None:
        if not (days := self.reconciliation.unresolved_days):
            return None
        return (
            f"The source has lost many rows or labels of {format_days(days)}, which may be a purge, a "
            "correction or a failed load. Their history is kept, and no check on them passes. If the "
            f"source is right, run {self._format_command('--settle source')}. To keep the history, run "
            f"{self._format_command('--settle stored')}."
        )
