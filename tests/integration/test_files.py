"""Each variant of a text file gives the reference result, or an error that names the cause."""

import csv
import datetime
import io
import json
import unicodedata
from pathlib import Path

import duckdb
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sqlmetrics as sm
from tests.support.files import LARGE_ROW_COUNT, write_file
from tests.support.interfaces import run_cli

pytestmark = pytest.mark.usefixtures("working_directory")
HEADER = ["région", "day", "actual", "predicted", "note"]
ROWS = [
    ["NA", datetime.date(2024, 1, 31), 1234.5, 1200.0, "a, b"],
    ["Málaga", datetime.date(2024, 2, 1), 10.25, 12.0, 'say "hi"'],
    ["Málaga", datetime.date(2024, 2, 1), 20.0, 18.5, "two\nlines"],
    ["007", datetime.date(2024, 2, 1), None, 3.0, ""],
]
QUERY_OPTIONS = {"by": "région", "date": "day"}


def compute_expected_rows():
    frame = pd.DataFrame(ROWS, columns=HEADER)
    return sm.regression(frame, **QUERY_OPTIONS).rows()


def build_csv(
    header=HEADER, format_number=str, format_date=str, format_text=str, missing="", **dialect
):
    def format_field(value):
        if value is None:
            return missing
        return {float: format_number, str: format_text}.get(type(value), format_date)(value)

    writer = csv.writer(file := io.StringIO(), **{"lineterminator": "\n", **dialect})
    writer.writerows([header, *(map(format_field, row) for row in ROWS)])
    return file.getvalue()


def format_european_number(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


REFERENCE_CSV = build_csv()
CSV_VARIANTS = {
    "reference": REFERENCE_CSV,
    "semicolons": build_csv(delimiter=";"),
    "tabs": build_csv(delimiter="\t"),
    "pipes": build_csv(delimiter="|"),
    "BOM": "\ufeff" + REFERENCE_CSV,
    "CRLF": build_csv(lineterminator="\r\n"),
    "CR": REFERENCE_CSV.replace("\n", "\r"),
    "mixed line endings": REFERENCE_CSV.replace("\n", "\r\n", 2),
    "no final newline": REFERENCE_CSV.rstrip(),
    "all quoted": build_csv(quoting=csv.QUOTE_ALL),
    "padded fields": build_csv([f" {name} " for name in HEADER], *[lambda value: f" {value} "] * 3),
    "header case": build_csv([name.upper() for name in HEADER]),
    "blank rows": "\n" + REFERENCE_CSV.replace("\n", "\n\n,,,,\n", 2) + "  \n,,\n",
    "trailing delimiter": build_csv(quoting=csv.QUOTE_ALL).replace('"\n', '",\n'),
    "trailing delimiter in the header": REFERENCE_CSV.replace("note", "note,"),
    "NFD": unicodedata.normalize("NFD", REFERENCE_CSV),
    "mixed NFC and NFD": REFERENCE_CSV.replace("á", "a\u0301", 1),
    "title": "Report,,,,\nExported: 2024-02-02; by the shop\n\n" + REFERENCE_CSV,
    "sep line": "sep=;\n" + build_csv(delimiter=";"),
    "decimal commas": build_csv(
        format_number=lambda value: str(value).replace(".", ","), delimiter=";"
    ),
    "thousands points": build_csv(format_number=format_european_number, delimiter=";"),
    "thousands commas": build_csv(format_number="{:,}".format),
    "thousands spaces": build_csv(
        format_number=lambda value: format_european_number(value).replace(".", "\u202f")
    ),
    **{token: build_csv(missing=token) for token in ("NA", "n/a", "NaN")},
    **{
        date_format: build_csv(
            format_date=lambda day, date_format=date_format: day.strftime(date_format)
        )
        for date_format in (
            "%d/%m/%Y",
            "%m/%d/%Y",
            "%d.%m.%Y",
            "%d %b %Y",
            "%Y-%m-%dT08:00:00Z",
            "%m/%d/%Y 1:05 PM",
        )
    },
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_matches_reference_result(variant):
    assert (
        sm.regression(write_file(CSV_VARIANTS[variant]), **QUERY_OPTIONS).rows()
        == compute_expected_rows()
    )


@pytest.mark.parametrize(
    "name", ["ROWS.CSV", "rows.csv.gz", "ROWS.TSV.GZ", "my [2024] it's $1 数据?.csv"]
)
def test_compressed_upper_case_and_special_character_file_names_are_read(name):
    assert (
        sm.regression(write_file(REFERENCE_CSV, name), **QUERY_OPTIONS).rows()
        == compute_expected_rows()
    )


@pytest.mark.parametrize(
    ("text", "encoding", "option", "message"),
    [
        (REFERENCE_CSV, "cp1252", {"encoding": "cp1252"}, "not valid UTF-8.*`encoding`"),
        (REFERENCE_CSV, "utf-16", {"encoding": "utf-16"}, "not valid UTF-8.*`encoding`"),
        (build_csv(delimiter="~"), "utf-8", {"delimiter": "~"}, "no column"),
        (
            build_csv(format_date=lambda day: day.strftime("%d/%m/%y")),
            "utf-8",
            {"date_format": "%d/%m/%y"},
            "'day' has '01/02/24' on line 3.*`date_format`",
        ),
    ],
)
def test_undetectable_format_is_rejected_until_option_is_set(text, encoding, option, message):
    path = write_file(text, encoding=encoding)
    with pytest.raises(sm.Error, match=message):
        sm.regression(path, **QUERY_OPTIONS)
    assert sm.regression(path, **QUERY_OPTIONS, **option).rows() == compute_expected_rows()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("actual,predicted\n1,1\n0,0\n1,0,x\n0,1,x\n1,1,x\n", "Line 4 of .* has 3 fields"),
        (
            "actual,predicted,g\n" + "1,1,a\n" * LARGE_ROW_COUNT + "1,1\n",
            f"Line {LARGE_ROW_COUNT + 2} of .* has 2 fields",
        ),
        ("actual,predicted\n1,1\n2,soon\n", "'predicted' has 'soon' on line 3"),
        (
            "actual,predicted\n" + "1,1\n" * LARGE_ROW_COUNT + "12%,1\n",
            f"'actual' has '12%' on line {LARGE_ROW_COUNT + 2}",
        ),
        ("g,actual,predicted\na,1,1\nb,2,2\nTotal,3,3\n", "on line 4 .* totals"),
        ("g ,actual,predicted\na ,1,1\nTotal ,1,1\n", "on line 3 .* totals"),
        *(
            (
                "g,actual,predicted\n" + "a,1,1\n" * LARGE_ROW_COUNT + f"{token},3,3\n",
                f"on line {LARGE_ROW_COUNT + 2} .* totals",
            )
            for token in ("TOTAL", "TOTAL ", " TOTAL")
        ),
        ('actual,predicted\n"1,234",1\n', "'actual' has '1,234'.*`decimal`"),
        (
            "actual;predicted\n" + "1;1\n" * LARGE_ROW_COUNT + "1.234;1\n",
            "'actual' has '1.234'.*`decimal`",
        ),
        ("actual,predicted,Actual\n1,1,2\n", "duplicate columns named 'actual'"),
        ("Report\nactuals,predicted\n1,1\n", "no column 'actual'.*Did you mean 'actuals'"),
        ("", "is empty"),
    ],
    ids=lambda value: value[-24:],
)
def test_invalid_file_is_rejected_with_cause(text, message):
    with pytest.raises(sm.Error, match=message):
        sm.regression(write_file(text))


def test_ambiguous_date_order_is_rejected_unless_a_row_resolves_it():
    text = "d,actual,predicted\n" + "01/02/2024,1,1\n03/04/2024,1,1\n" * 3000
    with pytest.raises(sm.Error, match="'d' has '01/02/2024'.*`date_format`"):
        sm.regression(write_file(text), date="d")
    # One unambiguous date determines the order, even after the sample and in another file.
    write_file("d,actual,predicted\n01/31/2024,1,1\n", "rows2.csv")
    assert [str(row["period"]) for row in sm.regression("rows*.csv", date="d").rows()] == [
        "2024-01-02", "2024-01-31", "2024-03-04",
    ]  # fmt: skip


@pytest.mark.parametrize("in_transaction", [False, True])
def test_decimal_after_sampled_integers_is_parsed(in_transaction):
    path = write_file("g,actual,predicted\n" + "7,1,1\n" * LARGE_ROW_COUNT + "007,1,0.6\n")
    db = duckdb.connect().begin() if in_transaction else None
    assert sm.regression(path, db=db).rows()[0]["mae"] == pytest.approx(0.4 / (LARGE_ROW_COUNT + 1))
    assert [(row["g"], row["n"]) for row in sm.regression(path, db=db, by="g").rows()] == [
        ("007", 1),
        ("7", LARGE_ROW_COUNT),
    ]
    with pytest.raises(sm.Error, match="fractions"):
        sm.classification(path, db=db)


@pytest.mark.parametrize(
    ("lines", "expected_pairs"),
    [
        ("1.1,1.10 1.10,1.10 1.1,1.1", [("1.1", "1.1"), ("1.1", "1.10"), ("1.10", "1.10")]),
        ("007,7 7,7", [("007", "7"), ("7", "7")]),
        ("1,1.0 0,TRUE 10,NA", [(0, 1), (1, 1), (None, None)]),
        ("True,false", [(True, False)]),
        ("yes,yes no,maybe", [("no", "maybe"), ("yes", "yes")]),
        ("yes,no no,NA", [("yes", "no"), (None, None)]),
        ("None,mild mild,mild", [("None", "mild"), ("mild", "mild")]),
    ],
)
def test_label_type_inference_keeps_distinct_labels(lines, expected_pairs):
    rows = sm.confusion(write_file("actual,predicted\n" + lines.replace(" ", "\n"))).rows()
    assert [(row["actual"], row["predicted"]) for row in rows] == expected_pairs


@pytest.mark.parametrize("token", ["NA", "NULL", r"\N"])
@pytest.mark.parametrize("preceding_row_count", [1, LARGE_ROW_COUNT])
def test_ambiguous_na_label_requires_missing_option(token, preceding_row_count):
    path = write_file(
        "g,actual,predicted\n" + "NA,cat,cat\n" * preceding_row_count + f"NA,cat,{token}\n",
    )
    with pytest.raises(
        sm.Error, match=f"'predicted' has .* on line {preceding_row_count + 2}.*`missing`"
    ):
        sm.classification(path, average="macro")
    for missing, expected in (
        (token, (preceding_row_count, 1, 1)),
        ("", (preceding_row_count + 1, 0, preceding_row_count / (preceding_row_count + 1))),
    ):
        (row,) = sm.classification(path, average="macro", by="g", missing=missing).rows()
        assert (row["g"], row["n"], row["n_skipped"], row["accuracy"]) == ("NA", *expected)


def test_group_column_with_only_na_is_text():
    path = write_file("region,actual,predicted\nNA,1,2\n")
    assert sm.regression(path, by="region").rows()[0]["region"] == "NA"
    assert sm.regression(path, where="region = 'NA'").rows()[0]["n"] == 1
    path = write_file(
        "price,actual,predicted\n" + "NA,1,2\n" * LARGE_ROW_COUNT + "10,1,2\n",
        "late.csv",
    )
    assert sm.regression(path, where="price > 9").rows()[0]["n"] == 1


def test_missing_option_applies_to_numbers_in_text_files_only():
    (row,) = sm.regression(write_file("actual,predicted\n-999.0,1\n3,1\n"), missing="-999").rows()
    assert (row["n_skipped"], row["mae"]) == (1, 2)
    with pytest.raises(sm.Error, match="`missing` is for text files"):
        sm.regression(sm.query("SELECT -999 AS actual, 1 AS predicted"), missing="-999")


@pytest.mark.parametrize(
    ("lines", "skipped_count"),
    [("-999,000;1.5\n-999;1", 1), ("-999,000;1,5\n-999;1", 2), ("-999.0;1.5\n1;1", 1)],
)
def test_missing_number_is_matched_using_inferred_decimal_separator(lines, skipped_count):
    path = write_file(f"actual;predicted\n{lines}\n")
    assert sm.regression(path, missing="-999").rows()[0]["n_skipped"] == skipped_count


def test_each_ambiguous_na_token_is_resolved_separately():
    path = write_file("actual,predicted\ncat,cat\nNA,cat\ncat,NULL\n")
    with pytest.raises(sm.Error, match="'NULL' on line 4.*'NA,NULL' to skip.*'NA,' to count"):
        sm.confusion(path, missing="NA")
    for missing, skipped_count in (("NA,NULL", 2), ("NA,", 1)):
        assert sm.confusion(path, missing=missing).df().n_skipped.sum() == skipped_count


def test_row_without_values_is_skipped_and_repeated_total_label_is_data():
    path = write_file("g,actual,predicted\nTotal,1,1\nTotal,1,2\na,,\n,,\n")
    assert [(row["n"], row["n_skipped"]) for row in sm.regression(path).rows()] == [(2, 1)]


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%Y-%m-%dT%H:%M", "%d.%m.%Y %H:%M"])
def test_date_columns_in_where_and_by_are_parsed_as_dates(date_format):
    path = write_file(build_csv(format_date=lambda day: day.strftime(date_format)))
    rows = sm.regression(path, where="day > '2024-01-31 12:00'", by="day").rows()
    assert [(str(row["day"])[:10], row["n"]) for row in rows] == [("2024-02-01", 2)]
    assert sm.regression(path, where="month(day) = 1").rows()[0]["n"] == 1


def test_where_compares_numbers_and_dates():
    text = "Price;zip;d;actual;predicted\n9,50;007;2024-01-02;1;1\n10,50;007;2024-01-02;1;3\nNA;7;2024-01-02;1;9\n"
    result = sm.regression(
        write_file(text),
        where="price > 10 AND zip = '007' AND d < DATE '2025-01-01'",
    )
    assert result.rows()[0]["mae"] == 2
    assert (
        duckdb.execute(result.inline_sql).fetchall()
        == duckdb.execute(result.sql, result.params).fetchall()
    )


@pytest.mark.parametrize("short_blank_row", ["", "  \n"])
def test_glob_reads_hive_partitions_with_different_column_orders(short_blank_row):
    write_file("actual,predicted\n1,2\n" + short_blank_row, "shop=007/a.csv")
    write_file("Title\nPredicted;x;Actual\n5;y;1\n", "shop=NA/b.csv")
    rows = sm.regression("**/*.csv", by="shop", metrics="bias").rows()
    assert [(row["shop"], row["bias"]) for row in rows] == [("007", 1), ("NA", 4)]


def test_json_lines_values_are_parsed_like_csv():
    lines = [
        json.dumps(dict(zip([name.title() for name in HEADER], row, strict=True)), default=str)
        for row in ROWS
    ]
    text = "\n".join(lines).replace("null", '"n/a"').replace("10.25", '" 10.25"')
    assert (
        sm.regression(write_file(text, "rows.jsonl"), **QUERY_OPTIONS).rows()
        == compute_expected_rows()
    )
    cli_result = run_cli("regression", "-", "--format=json", input=text)
    assert json.loads(cli_result.stdout)[0]["n"] == 3
    with pytest.raises(sm.Error, match="'actual' has 'soon'"):
        sm.regression(write_file(text.replace("n/a", "soon"), "rows.jsonl"))


def test_xlsx_sheet_is_selected_and_parsed():
    workbook = openpyxl.Workbook()
    for row in [["Report"], [], HEADER, *ROWS]:
        workbook.active.append(row)
    workbook.create_sheet("Empty")
    workbook.save("book.xlsx")
    assert sm.regression("book.xlsx", **QUERY_OPTIONS).rows() == compute_expected_rows()
    workbook.create_sheet("Notes").append(HEADER)
    workbook.save("book.xlsx")
    with pytest.raises(sm.Error, match="Sheet, Notes.*`sheet`"):
        sm.regression("book.xlsx")
    assert (
        sm.regression("book.xlsx", sheet="Sheet", **QUERY_OPTIONS).rows() == compute_expected_rows()
    )
    with pytest.raises(sm.Error, match="Could not read"):
        sm.regression(write_file(REFERENCE_CSV, "book.xlsx"))


FIELD_TEXT = st.text(
    st.sampled_from([*"\"',;|\t $?*[]{}%\\"])
    | st.characters(categories=["Ll", "Lo", "Nd"], max_codepoint=0x24F),
    max_size=6,
)


@given(
    rows=st.lists(
        st.tuples(FIELD_TEXT, st.floats(-1e6, 1e6), st.integers(-9999, 9999)),
        min_size=1,
        max_size=8,
    ),
    name=FIELD_TEXT,
    delimiter=st.sampled_from(",;\t|"),
    line_ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    decimal=st.sampled_from(".,"),
)
def test_random_csv_dialect_matches_frame_result(
    tmp_path_factory, rows, name, delimiter, line_ending, quoting, decimal
):
    header, rows = [f"g{name}g", "actual", "predicted"], [(f"<{g}>", y, p) for g, y, p in rows]
    path = tmp_path_factory.mktemp("random") / f"f{name}.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator=line_ending, quoting=quoting)
        writer.writerows([header, *((g, f"{y:.5f}".replace(".", decimal), p) for g, y, p in rows)])
    frame = pd.DataFrame([(g, round(y, 5), p) for g, y, p in rows], columns=header)
    arguments = {"by": header[0], "metrics": "bias", "baseline": "none"}
    assert sm.regression(path, **arguments).rows() == [
        pytest.approx(row) for row in sm.regression(frame, **arguments).rows()
    ]


@pytest.mark.parametrize(
    ("command", "query", "arguments", "message"),
    [
        (
            "classes",
            "SELECT i AS actual, i AS predicted FROM range(200000) t(i)",
            [],
            "more than 10,000 classes",
        ),
        (
            "regression",
            "SELECT i AS actual, 0 AS predicted FROM range(90000000) t(i)",
            ["--by=actual", "--memory-limit=2MB"],
            "out of memory",
        ),
        (
            "calibration",
            "SELECT 1 AS actual, 0.5 AS s",
            ["--score=s", "--bins=1e12"],
            "--bins must be",
        ),
    ],
)
def test_exceeded_limit_exits_with_error_and_no_output_file(command, query, arguments, message):
    cli_result = run_cli(
        command, "--query", query, "--memory-limit=300MB", "--output=out.csv", *arguments
    )
    assert (cli_result.exit_code, list(Path.cwd().iterdir())) == (2, [])
    assert message in cli_result.stderr


def test_failed_write_preserves_existing_file():
    resource = pytest.importorskip("resource")
    existing_file = write_file("old", "out.csv")
    result = sm.regression(
        sm.query("SELECT i, i AS actual, 0 AS predicted FROM range(999) t(i)"), by="i"
    )
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(sm.Error, match="Could not write"):
            result.write(existing_file, mode="replace")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [(path.name, path.read_text()) for path in Path.cwd().iterdir()] == [("out.csv", "old")]


def test_nan_after_sample_in_filter_column_is_missing(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("actual,predicted,price\n" + "1,1,2.5\n" * 5_000 + "1,0,NaN\n")
    assert sm.classification(path, where="price > 1").rows()[0]["n"] == 5_000


@pytest.mark.parametrize("suffix", ["", "Z", "+00", "+00:00", ".25Z", "+00:00 ", "-00:10"])
@pytest.mark.parametrize("separator", [" ", "T"])
def test_iso_timestamp_period_is_independent_of_session_timezone(tmp_path, separator, suffix):
    path = tmp_path / "rows.csv"
    path.write_text(f"actual,predicted,created_at\n1,1,2024-03-01{separator}23:30:00{suffix}\n")
    with duckdb.connect() as db:
        db.execute("SET TimeZone = 'Asia/Kolkata'")
        (row,) = sm.classification(path, db=db, date="created_at", grain="hour").rows()
    assert str(row["period"]) == "2024-03-01 23:00:00"
