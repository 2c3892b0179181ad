"""The rows of a delimited file or sheet that are not data, as SQL for Python and the macros."""

from sqlmetrics.identifiers import quote_string

BLANK, TOTALS, GRAND_TOTALS, HEADER = "blank", "totals", "grand totals", "header"
# Several rows that a pair of stray quotes makes into one.
MERGED = "merged"
INVALID_KINDS = (HEADER, MERGED)
# Each follows a row's location in an error message.
KIND_ERRORS = {
    TOTALS: "appears to hold totals, which would be counted as a prediction. Remove it.",
    HEADER: "repeats the header. Remove it, and read several files with a glob instead of joining them.",
    MERGED: "has a quoted value whose lines look like rows. Remove the stray quote, or if the "
    "value is correct, read the file with DuckDB read_csv in a query or view.",
}
_TOTAL_WORDS = ("Total", "TOTAL", "total", "Totals", "Grand Total", "Sum")
TOTAL_LABELS = ", ".join(map(quote_string, _TOTAL_WORDS))
TOTAL_PATTERN = "|".join(_TOTAL_WORDS)


def normalize_field(field: str) -> str:
    return f"lower(trim(translate(concat({field}), chr(65279) || chr(34), '')))"


def starts_with_ascii(field: str) -> str:
    """Return a test for a visible first character, which rules out a blank field and a BOM."""
    return f"({field} >= '!' AND {field} < '~')"


def has_line_break(text: str) -> str:
    return f"(contains({text}, chr(10)) OR contains({text}, chr(13)))"


def _has_merged_rows(fields: str, delimiters: str) -> str:
    """Return a test for a field that has a row's delimiters for each line break, as rows would.

    A row may end in a delimiter. In prose, unlike in most files, a space follows each comma.
    """

    def count_matches(text: str, part: str = "delimiter") -> str:
        return f"(len(string_split({text}, {part})) - 1)"

    line_break_count = r"len(regexp_extract_all(field, '[\r\n][ \r\n]*'))"
    last_line = r"regexp_extract(field, '[^\r\n]*$')"
    is_padded = f"len(list_filter({fields}, lambda other: prefix(other, ' '))) > 0"
    return f"""len({fields}) > 1 AND len(list_filter({fields}, lambda field, position:
        {has_line_break("field")} AND len(list_filter({delimiters}, lambda delimiter:
        {count_matches(last_line)} = position - 1
        AND {count_matches("field")} / {line_break_count} BETWEEN len({fields}) - 1.1 AND len({fields})
        AND (2 * {count_matches("field", "delimiter || ' '")} < {count_matches("field")} OR {is_padded})
        )) > 0)) > 0"""


def build_row_kind(first_field: str, fields: str, required_names: str, delimiters: str) -> str:
    """Return the kind of the row with the list `fields`, or NULL for data. Names are normalized.

    `delimiters` has each character that may separate the fields. It is empty if no value is quoted.
    """
    delimiter_list = f"[{', '.join(map(quote_string, delimiters))}]"
    merged_case = f"WHEN {_has_merged_rows(fields, delimiter_list)} THEN '{MERGED}'"
    names = f"list_transform({fields}, lambda field: {normalize_field('field')})"
    # Columns that are named 0 and 1 cannot be told from labels.
    # A sheet's table may start in its second column.
    label = f"""trim(CASE WHEN trim(concat({first_field})) = ''
        THEN list_filter({fields}, lambda field: trim(field) <> '')[1] ELSE {first_field} END)"""
    return f"""CASE WHEN trim(concat(list_aggr({fields}, 'string_agg', ''))) = '' THEN '{BLANK}'
        WHEN {label} IN ({TOTAL_LABELS}) THEN if({label} = 'Grand Total', '{GRAND_TOTALS}', '{TOTALS}')
        WHEN regexp_matches(list_aggr({required_names}, 'string_agg', ''), '\\D')
        AND list_has_all({names}, {required_names}) THEN '{HEADER}'
        {merged_case if delimiters else ""} END"""


def count_totals(kind: str) -> str:
    """Return an aggregate that exceeds the number of files only if such labels are ordinary values."""
    return f"coalesce(nullif(count_if({kind} = '{GRAND_TOTALS}'), 0), count_if({kind} = '{TOTALS}'), 0)"


def may_have_kind(first_field: str, used_field: str, header: str) -> str:
    """Return a faster test that holds for every row that has a kind, and reads only two fields."""
    starts_with_digit = "({0} >= '0' AND {0} < ':')".format
    has_numeric_name = f"len(list_filter({header}, lambda name: {starts_with_digit('name')})) > 0"
    return f"""CASE WHEN {starts_with_digit(first_field)} AND NOT {has_numeric_name} THEN FALSE
        WHEN {starts_with_ascii(first_field)} AND NOT suffix({first_field}, ' ')
        THEN list_contains(list_concat({header}, [{TOTAL_LABELS.lower()}]), lower({first_field}))
        WHEN trim(concat({first_field})) = ''
        THEN list_contains(list_append({header}, ''), {normalize_field(used_field)})
        ELSE list_contains(list_concat({header}, [{TOTAL_LABELS.lower()}]), {normalize_field(first_field)}) END"""
