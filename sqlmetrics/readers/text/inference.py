"""The choice of each column's value format, from the results of parsing it in every candidate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.errors import Error
from sqlmetrics.identifiers import quote_string
from sqlmetrics.readers.text import row_kinds
from sqlmetrics.readers.text.scanner import Scanner
from sqlmetrics.readers.text.value_formats import (
    DECIMAL_COMMA,
    DECIMAL_POINT,
    FieldRole,
    ValueFormat,
    list_candidate_formats,
    parse_missing_tokens,
)
from sqlmetrics.redaction import mark_row_values

_DECIMAL_HINTS = (DECIMAL_POINT.option_hint, DECIMAL_COMMA.option_hint)


@dataclass(frozen=True)
class _ParseResult:
    format: ValueFormat
    parsed_count: int
    # A value that is not missing and does not match the format.
    invalid_value: str | None
    # A value that the format's rival parses differently.
    ambiguous_value: str | None


@dataclass(frozen=True)
class Profile:
    """Statistics of some rows. `results` has each column's, in the candidates' order of preference."""

    file: str | None
    row_count: int
    totals_count: int
    # The kinds of rows that are always an error.
    invalid_kinds: Sequence[str]
    may_have_kinds: bool
    results: Mapping[str, Sequence[_ParseResult]]


def profile_columns(scanner: Scanner, rows: str, *, by_file: bool) -> list[Profile]:
    """Return the profile of all `rows`, and with `by_file` then that of each file."""
    candidates, values, aggregates = {}, dict[str, str](), []
    for index, (column, (_, role)) in enumerate(scanner.columns.items()):
        if column in scanner.nested_columns:
            continue
        formats = candidates[column] = list_candidate_formats(role, scanner.settings)
        text, is_typed = f"c{index}", f"typed{index}" if scanner.has_typed_values else None
        for number, candidate in enumerate(formats):
            value, rival_value = f"value{index}_{number}", f"value{index}_{number + 1}"
            # Each regular expression takes long to compile, so equal ones share an alias.
            is_missing = f"missing{index}_{candidate.allows_na}"
            values[is_missing] = candidate.build_missing_condition(text)
            values[value] = candidate.parse_text(text, is_typed)
            aggregates += [
                f"count({value})",
                f"min(CASE WHEN {value} IS NULL AND NOT {is_missing} THEN {text} END)",
                f"min(CASE WHEN {value} <> {rival_value} THEN {text} END)"
                if candidate.rival
                else "NULL",
            ]
    query = f"""SELECT {"file" if by_file else "NULL"}, count(*), {row_kinds.count_totals("row_kind")},
        list(DISTINCT row_kind) FILTER (row_kind IN {row_kinds.INVALID_KINDS}),
        bool_or({scanner.build_kind_test()}), {", ".join(aggregates)}
        FROM (SELECT *, {", ".join(f"{sql} AS {alias}" for alias, sql in values.items())} FROM ({rows}))
        {"GROUP BY ROLLUP (file) ORDER BY file NULLS FIRST" if by_file else ""}"""

    def build_profile(row: Sequence[Any]) -> Profile:
        statistics = batched(row[5:], 3, strict=True)
        results = {
            column: [_ParseResult(candidate, *next(statistics)) for candidate in formats]
            for column, formats in candidates.items()
        }
        return Profile(row[0], row[1], row[2], sorted(row[3] or []), bool(row[4]), results)

    return list(map(build_profile, scanner.fetch_rows(query, scanner.parameters)))


class FormatSelector:
    def __init__(self, scanner: Scanner, profile: Profile) -> None:
        self._scanner, self._profile = scanner, profile
        self._roles = {column: scanner.columns[column][1] for column in profile.results}
        self._matches = {
            column: [result for result in results if result.invalid_value is None]
            for column, results in profile.results.items()
        }

    @property
    def needs_full_scan(self) -> bool:
        """Whether later rows could change the selection without failing to parse."""
        return any(
            self._has_only_na_tokens(column)
            or (self._has_matching_rival(column) and self._infer_decimal_hint(column) is None)
            for column, matches in self._matches.items()
            if matches
        )

    def _has_only_na_tokens(self, column: str) -> bool:
        """Return whether a group or filter column has only tokens such as NA, which may be a region."""
        matches = self._matches[column]
        is_group_or_filter = self._roles[column] in (FieldRole.GROUP, FieldRole.FILTER)
        return is_group_or_filter and not matches[0].parsed_count and bool(matches[-1].parsed_count)

    def _has_matching_rival(self, column: str) -> bool:
        best, *others = self._matches[column]
        return any(other.format is best.format.rival for other in others)

    def _infer_decimal_hint(self, column: str) -> str | None:
        """Return the `option_hint` implied by the other numeric columns, or else by the delimiter."""
        best = self._matches[column][0]
        if best.format.option_hint not in _DECIMAL_HINTS:
            return None
        hints = {
            matches[0].format.option_hint
            for other, matches in self._matches.items()
            if matches
            and self._roles[other] is FieldRole.NUMBER
            and not self._has_matching_rival(other)
        } - {""}
        if len(hints) == 1:
            return hints.pop()
        may_be_comma = self._scanner.has_semicolons or "," in (best.ambiguous_value or "")
        return None if may_be_comma else DECIMAL_POINT.option_hint

    def build_doubt(self, column: str, text: str) -> str | None:
        """Return a test for a number whose decimal separator the sample does not determine."""
        scanner, best = self._scanner, self._matches[column][0].format
        if best.option_hint not in _DECIMAL_HINTS or opt.DECIMAL in scanner.settings:
            return None
        # The sample says nothing about another file.
        if len(scanner.files) == 1 and not self._has_matching_rival(column):
            return None
        has_comma = scanner.has_semicolons or best.option_hint == DECIMAL_COMMA.option_hint
        return (
            f"regexp_matches({text}, '[.,][0-9]{{3}}[^0-9]*$')"
            if has_comma
            else f"contains({text}, ',')"
        )

    def _describe_value(self, column: str, value: str) -> str:
        index = list(self._scanner.columns).index(column)
        location = self._scanner.locate_row(f"c{index} = {quote_string(value)}")
        return f"Column '{column}' has '{mark_row_values(value[:100])}' {location}"

    def _select_label_format(self) -> ValueFormat:
        """Return one format for all label columns, so that their values are comparable."""
        columns = [column for column, role in self._roles.items() if role is FieldRole.LABEL]
        for results in zip(*(self._profile.results[column] for column in columns), strict=True):
            if all(result.invalid_value is None for result in results):
                value_format: ValueFormat = results[0].format
                return value_format
        # The last candidate accepts any text but an ambiguous token such as NA.
        column, token = next(
            (c, r.invalid_value) for c, r in zip(columns, results, strict=True) if r.invalid_value
        )
        prefix = "".join(f"{other}," for other in parse_missing_tokens(self._scanner.settings))
        raise Error(
            f"{self._describe_value(column, token)}, which could be a class or a missing label. Set "
            f"{opt.MISSING} to '{prefix}{token.strip()}' to skip such rows, or to '{prefix}' to count it as a class."
        )

    def _resolve_rivals(self, column: str) -> ValueFormat:
        best = self._matches[column][0]
        rival = best.format.rival
        if not (rival and self._has_matching_rival(column)):
            return best.format
        formats = {candidate.option_hint: candidate for candidate in (best.format, rival)}
        if (hint := self._infer_decimal_hint(column)) or best.ambiguous_value is None:
            return formats.get(hint or "", best.format)
        raise Error(
            f"{self._describe_value(column, best.ambiguous_value)}, whose format is ambiguous. "
            f"Set {' or '.join(formats)}"
        )

    def select_format(self, column: str, file_profiles: Sequence[Profile]) -> ValueFormat:
        """Return the preferred matching format. Raise if there is none, or if it is ambiguous."""
        role, matches = self._roles[column], self._matches[column]
        if role is FieldRole.LABEL:
            return self._select_label_format()
        if not matches:
            best = max(self._profile.results[column], key=lambda result: result.parsed_count)
            option = (
                f"{opt.DATE_FORMAT}, such as %d/%m/%y" if role is FieldRole.DATE else opt.DECIMAL
            )
            raise Error(
                f"{self._describe_value(column, best.invalid_value or '')}, which cannot be parsed as "
                f"{role.value} like the others. Correct the value, add it to {opt.MISSING}, or set {option}."
            )
        if self._has_only_na_tokens(column):
            return matches[-1].format
        selected = self._resolve_rivals(column)
        for profile in file_profiles if selected.option_hint in _DECIMAL_HINTS else ():
            selector = FormatSelector(self._scanner, profile)
            if (
                selector._matches[column][0].ambiguous_value
                and selector._resolve_rivals(column).option_hint != selected.option_hint
            ):
                raise Error(
                    f"The files differ in the decimal separator of '{column}', as '{profile.file}' shows. "
                    f"Read them separately, or set {opt.DECIMAL} if they do not."
                )
        return selected
