"""Sends a message through Apprise when a refresh or a check changes its state.

The log records each attempt per subject and URL, so the next run repeats only those that failed.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from string import Template
from typing import Any

from sqlmetrics import stored_format
from sqlmetrics.errors import Error, format_names, import_from_extra, shorten_text
from sqlmetrics.jobs.log import LogEntry, serialize_check
from sqlmetrics.options.base import format_flag
from sqlmetrics.redaction import redact_credentials
from sqlmetrics.stored_format import DONE, NOTIFY_STEP, PASSED

_TIMEOUT_SECONDS = 60
_MAX_SUBJECT_LENGTH = 1500


class _EnvironmentTemplate(Template):
    """Only ${NAME} is replaced, since a password may contain a dollar sign."""

    pattern = r"\$\{(?P<braced>\w+)\}|(?P<escaped>(?!))|(?P<named>(?!))|(?P<invalid>(?!))"  # type: ignore[assignment]


def _load_service(url: str, label: str) -> Any:
    """No message quotes `url`, which usually has a secret."""
    service = import_from_extra("notify", "apprise", "notify").Apprise()
    try:
        is_valid = service.add(_EnvironmentTemplate(url).substitute(os.environ))
    except KeyError as error:
        raise Error(
            f"{label} needs the environment variable {error.args[0]}, which is not set."
        ) from None
    if not is_valid:
        raise Error(f"{label} is not a valid Apprise URL, such as json://host/path or mailto://...")
    return service


@dataclass(frozen=True)
class _Subject:
    """The refresh or one check of an evaluation."""

    key: str
    state: str
    entry: LogEntry

    def describe_state(self) -> str:
        entry = self.entry
        if self.state == PASSED:
            return f"Recovered: {entry.title}"
        return shorten_text(
            entry.warning or entry.format_problem(for_log=True), _MAX_SUBJECT_LENGTH
        )


def _list_subjects(entries: Sequence[LogEntry]) -> list[_Subject]:
    subjects: dict[str, _Subject] = {}
    for entry in entries:
        is_check = entry.step == stored_format.CHECK_STEP
        key = serialize_check(entry.definition) if is_check else entry.step
        state = entry.outcome
        if state == DONE:
            state = stored_format.RetentionState.UNRESOLVED.value if entry.warning else PASSED
        if key not in subjects or state == stored_format.ERROR:
            subjects[key] = _Subject(key, state, entry)
    return list(subjects.values())


def _compose_lines(subject: _Subject, attempts: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return what the recipient of the earlier `attempts` has yet to learn about `subject`."""
    delivered_state, missed = PASSED, dict[str, object]()
    for attempt in attempts:
        if attempt["outcome"] == DONE:
            delivered_state, missed = attempt["definition"]["state"], {}
        else:
            missed.setdefault(
                attempt["definition"]["state"], attempt["as_of"] or attempt["started_at"]
            )
    lines = [
        f"An undelivered message said that its state was '{state}' on {time:%Y-%m-%d}."
        for state, time in missed.items()
        if state != subject.state
    ]
    return [subject.describe_state(), *lines] if lines or subject.state != delivered_state else []


def send_notifications(
    urls: Sequence[str],
    entries: Sequence[LogEntry],
    log: Sequence[Mapping[str, Any]],
    *,
    is_dry: bool,
) -> Iterator[LogEntry]:
    """Send one message per URL about an evaluation's `entries`, and yield the entries to log."""
    subjects, name = _list_subjects(entries), entries[0].evaluation
    attempts = [row for row in log if row["step"] == NOTIFY_STEP]
    for number, url in enumerate(urls, 1):
        label = f"URL {number} of notify"
        entry = LogEntry(name, NOTIFY_STEP, {"url": number}, as_of=entries[0].as_of)
        try:
            service = _load_service(url, label)
        except Error as error:
            yield entry.with_error(error)
            continue
        changes = {}
        for subject in subjects:
            key = number, subject.key
            own = [
                a
                for a in attempts
                if (a["definition"]["url"], a["definition"].get("subject")) == key
            ]
            if lines := _compose_lines(subject, own):
                changes[subject.key] = subject, "\n".join(lines)
        if is_dry or not changes:
            continue
        is_recovery = all(subject.state == PASSED for subject, _ in changes.values())
        body = format_names("\n\n".join(text for _, text in changes.values()), format_flag)
        is_delivered = service.notify(
            redact_credentials(body),
            f"sqlmetrics: {name} {'has recovered' if is_recovery else 'needs attention'}",
            "success" if is_recovery else "failure",
            body_format="text",
            timeout=_TIMEOUT_SECONDS,
        )
        failure = f"Could not deliver a message to {label}. The next run tries again."
        for subject, _ in changes.values():
            yield replace(
                entry,
                definition={"url": number, "subject": subject.key, "state": subject.state},
                outcome=DONE if is_delivered else stored_format.ERROR,
                message=f"{subject.entry.title}: {subject.state}, to {label}.",
                warning=None if is_delivered else failure,
            )
