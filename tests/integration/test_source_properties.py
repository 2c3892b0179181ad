"""One table gives one result in every form, and damage to a file never loses a row in silence."""

import csv
import datetime
import io
import json
from contextlib import chdir, suppress

import duckdb
import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import sqlmetrics as sm
from tests.support.files import FILE_INTERFACES, query_via_macro, query_via_python, write_file
from tests.support.tables import allow_nulls

GROUPS = [
    ["north", "NA", "Málaga", 'say "a, b"', "x;y|z", "two\nlines"],
    ["007", "1.10", "1.1"],
    [1, 20, -3],
    [True, False],
]
LABELS = [
    [0, 1, 10],
    [True, False],
    ["yes", "no"],
    ["cat", "None", "é"],
    ["1.1", "1.10", "007"],
    [0.5, 1.5],
]
NUMBERS = st.integers(-9, 9) | st.sampled_from([0.6, -0.25, 1234.5, 1e-5])


@st.composite
def draw_case(draw):
    """Draw a query and its table. The first rows have every group and label, which fixes their types."""
    query_name = draw(st.sampled_from(["regression", "confusion"]))
    groups, labels = draw(st.sampled_from(GROUPS)), draw(st.sampled_from(LABELS))
    values = NUMBERS if query_name == "regression" else st.sampled_from(labels)
    # An empty row is no row in a text file, so the date is never missing.
    days = st.dates(datetime.date(2024, 1, 13), datetime.date(2024, 1, 15))
    row = st.tuples(
        allow_nulls(st.sampled_from(groups)), days, allow_nulls(values), allow_nulls(values)
    )
    firsts = labels if query_name == "confusion" else [1, 2]
    rows = [
        (g, draw(days), firsts[i % len(firsts)], firsts[i % len(firsts)])
        for i, g in enumerate(groups * 2)
    ]
    rows += draw(st.lists(row, min_size=1, max_size=10))
    return query_name, [
        dict(zip(("g", "day", "actual", "predicted"), row, strict=True)) for row in rows
    ]


DIALECTS = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t|"),
        "lineterminator": st.sampled_from(["\n", "\r\n"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "title": st.sampled_from(["", "", "Export\n\n"]),
        "decimal": st.sampled_from("..,"),
        "date_format": st.sampled_from(["%Y-%m-%d", "%Y-%m-%d", "%d/%m/%Y", "%b %d, %Y"]),
    }
)


def format_csv(records, title="", decimal=".", date_format="%Y-%m-%d", **dialect):
    def format_field(value):
        if isinstance(value, datetime.date):
            return value.strftime(date_format)
        return str(value).replace(".", decimal) if isinstance(value, float) else value

    writer = csv.writer(file := io.StringIO(), **{"lineterminator": "\n", **dialect})
    writer.writerows([records[0], *(map(format_field, record.values()) for record in records)])
    return title + file.getvalue()


def write_sources(records, dialect):
    """Return the names of the files that a macro must read, and of those that it may reject."""
    write_file(format_csv(records), "plain.csv")
    write_file(format_csv(records, **dialect), "dialect.csv")
    write_file("\n".join(json.dumps(record, default=str) for record in records), "rows.jsonl")
    workbook = openpyxl.Workbook()
    for row in [records[0], *(record.values() for record in records)]:
        workbook.active.append(list(row))
    workbook.save("book.xlsx")
    # Each part has its own types and column order.
    pyarrow.parquet.write_table(pa.Table.from_pylist(records[:2]), "part0.parquet")
    later_rows = pa.Table.from_pylist(records[2:])
    pyarrow.parquet.write_table(later_rows.select(later_rows.column_names[::-1]), "part1.parquet")
    return ["plain.csv", "rows.jsonl", "part*.parquet"], ["dialect.csv", "book.xlsx"]


def list_frames(table):
    return [
        table,
        table.to_reader(),
        table.to_pandas(integer_object_nulls=True),
        table.to_pydict(),
        pl.from_arrow(table),
        pl.from_arrow(table).lazy(),
    ]


@pytest.mark.slow
@given(case=draw_case(), dialect=DIALECTS)
def test_every_form_of_a_table_gives_the_same_result(tmp_path_factory, case, dialect):
    (query_name, records), arguments = case, {"by": "g", "date": "day"}
    if query_name == "confusion":  # 0,5 is a label of its own, and not a number.
        dialect = dialect | {"decimal": "."}
    table, connection = pa.Table.from_pylist(records), duckdb.connect()
    connection.from_arrow(table).create("t")
    expected = [
        pytest.approx(row) for row in query_via_python(query_name, "t", db=connection, **arguments)
    ]
    for frame in list_frames(table):
        assert query_via_python(query_name, frame, **arguments) == expected, type(frame)
    with chdir(tmp_path_factory.mktemp("forms")):
        standard_names, other_names = write_sources(records, dialect)
        has_decimal_codes = any("1.10" in record.values() for record in records)
        for name in standard_names + other_names:
            for query_file in FILE_INTERFACES.values():
                may_reject = query_file is query_via_macro and (
                    name in other_names or has_decimal_codes
                )
                with suppress(*[sm.Error] * may_reject):
                    assert query_file(query_name, name, **arguments) == expected, (name, query_file)


def damage_lines(lines, kind, index, offset):
    line = lines[index]
    offset = offset % len(line)
    replacement = {
        "quote": f'{line[:offset]}"{line[offset:]}',
        "opening quote": '"' + line
        if offset % 2
        else line.replace(",", ',"', 2).replace(',"', ",", 1),
        "cut line": line[: offset + 1].rstrip("\n") + "\n",
        "lost line end": line.rstrip("\n"),
        "header": lines[0] + line,
    }[kind]
    return [*lines[:index], replacement, *lines[index + 1 :]]


@given(
    delimiter=st.sampled_from([",", "\t", ";", ", "]),
    note_index=st.integers(0, 2),
    preceding_count=st.sampled_from([0, 5000]),
    enclosed_count=st.sampled_from([0, 1, 1000]),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_pair_of_stray_quotes_is_rejected(
    tmp_path_factory, delimiter, note_index, preceding_count, enclosed_count, line_end
):
    def format_line(note, *labels):
        return delimiter.join([*labels[:note_index], note, *labels[note_index:]]) + line_end

    notes = ["a"] * preceding_count + ['"open', *["b"] * enclosed_count, '15"', "c"]
    text = format_line("note", "actual", "predicted")
    text += "".join(format_line(note, "1", "0") for note in notes)
    with chdir(tmp_path_factory.mktemp("quotes")):
        write_file(text)
        for interface, query_file in FILE_INTERFACES.items():
            location = "A row" if interface == "sql" else f"line {preceding_count + 2} of .*"
            with pytest.raises(sm.Error, match=f"{location} has a quoted value whose lines"):
                query_file("classification", "rows.csv")


@pytest.mark.parametrize("query_file", FILE_INTERFACES.values(), ids=FILE_INTERFACES)
@pytest.mark.parametrize("note", ["two\nlines", "Dear all\nyes, no, maybe", "1,2,3,4\n5,6,7,8"])
def test_value_with_line_breaks_is_one_row(tmp_path, query_file, note):
    with chdir(tmp_path):
        write_file("actual,predicted,note\n" + "1,1,a\n" * 5000 + f'1,0,"{note}"\n')
        assert query_file("classification", "rows.csv")[0]["n"] == 5001


def test_macro_does_not_merge_json_uuids_that_differ_in_case(tmp_path):
    uuid = "01234567-89ab-cdef-0123-456789abcdef"
    records = [
        {"g": uuid, "unused": "F" + uuid[1:], "actual": 1, "predicted": 2},
        {"g": uuid.upper(), "actual": 1, "predicted": 4},
    ]
    with chdir(tmp_path):
        write_file(json.dumps(records[:1]), "lower.json")
        write_file(json.dumps(records), "mixed.json")
        assert query_via_macro("regression", "lower.json", by="g")[0]["mae"] == 1
        assert [row["mae"] for row in query_via_python("regression", "mixed.json", by="g")] == [
            3,
            1,
        ]
        with pytest.raises(sm.Error, match="has uppercase letters"):
            query_via_macro("regression", "mixed.json", by="g")


@given(
    notes=st.lists(
        st.sampled_from(["", "plain", "a, b", 'say "hi"', "two\nlines"]), min_size=2, max_size=6
    ),
    repeat_count=st.sampled_from([1, 1, 3000]),
    kind=st.sampled_from(["quote", "opening quote", "cut line", "lost line end", "header"]),
    position=st.floats(0, 1),
    offset=st.integers(0, 30),
)
@example(notes=["plain"] * 5, repeat_count=3000, kind="opening quote", position=0.5, offset=0)
@example(notes=["a, b", ""], repeat_count=1, kind="cut line", position=0, offset=10)
def test_damaged_csv_is_rejected_or_accounts_for_every_row(
    tmp_path_factory, notes, repeat_count, kind, position, offset
):
    records = [{"actual": "cat", "predicted": "cat", "note": note} for note in notes]
    lines = [format_csv([record]).partition("\n")[2] for record in records]
    lines = ["actual,predicted,note\n", *lines * repeat_count]
    with chdir(tmp_path_factory.mktemp("damage")):
        write_file("".join(damage_lines(lines, kind, 1 + int(position * (len(lines) - 2)), offset)))
        for query_file in FILE_INTERFACES.values():
            with suppress(sm.Error):
                rows = query_file("confusion", "rows.csv")
                assert sum(row["n"] + row["n_skipped"] for row in rows) == len(lines) - 1, (
                    query_file
                )
