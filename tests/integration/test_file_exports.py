"""Files as other programs export them: each gives the right result, or an error with the cause."""

import datetime
import json

import openpyxl
import pytest

import sqlmetrics as sm
from tests.support.files import (
    FILE_INTERFACES,
    LARGE_ROW_COUNT,
    export_query,
    query_via_macro,
    query_via_python,
    write_file,
)

pytestmark = pytest.mark.usefixtures("working_directory")
BIAS = {"metrics": "bias", "baseline": "none"}
in_every_interface = pytest.mark.parametrize(
    "query_file", FILE_INTERFACES.values(), ids=FILE_INTERFACES
)
in_python_and_sql = pytest.mark.parametrize(
    "query_file", [query_via_python, query_via_macro], ids=["python", "sql"]
)


def select_values(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def write_json_lines(records, name="rows.jsonl"):
    return write_file("\n".join(map(json.dumps, records)), name)


@in_every_interface
@pytest.mark.parametrize("preceding_row_count", [10, LARGE_ROW_COUNT])
def test_unclosed_quote_is_rejected(query_file, preceding_row_count):
    path = write_file(
        "actual,predicted,note\n"
        + "1,1,a\n" * preceding_row_count
        + '1,0,"cut off\n'
        + "1,1,b\n" * 1000
    )
    with pytest.raises(sm.Error, match=f"Line:? {preceding_row_count + 2}|malformed line"):
        query_file("regression", path)


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        ("1,x,a", "'x' on line 7"),
        ("1,1", "Line 7 .* has 2 fields"),
        ('1,1,"a"b', "Line 7 .* misplaced quote"),
    ],
)
def test_line_number_counts_titles_empty_lines_and_quoted_line_breaks(last_line, message):
    path = write_file(f'Title\nactual,predicted,note\n\n1,1,"a\n\nb"\n{last_line}\n')
    with pytest.raises(sm.Error, match=message):
        sm.regression(path)


@in_every_interface
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("g,actual,predicted", "repeats the header"),
        ("\ufeffPredicted,G,Actual", "repeats the header"),
        ("Total,a,a", "totals"),
    ],
)
def test_repeated_header_or_totals_row_is_rejected(query_file, row, message):
    path = write_file("g,actual,predicted\n" + "x,a,b\n" * 5000 + f"{row}\nx,b,b\n")
    with pytest.raises(sm.Error, match=message):
        query_file("confusion", path)


@in_python_and_sql
def test_class_may_have_the_name_of_a_column(query_file):
    path = write_file("actual,predicted,cat,dog\n" + "cat,dog,0.1,0.9\n" * 5000)
    assert select_values(query_file("confusion", path), "actual", "predicted", "n") == [
        ("cat", "dog", 5000)
    ]


@pytest.mark.parametrize(
    ("query_name", "text", "arguments"),
    [
        ("confusion", "actual,predicted\n1,NA\nNA,0\n1,1\n", {}),
        ("confusion", "actual,predicted\nyes,no\n yes ,None\nno,no\n", {}),
        ("confusion", "actual,predicted\nNone,mild\n mild,mild \n", {}),
        ("confusion", "actual,predicted\n1.00,0.00\n1.00,1.00\n", {}),
        ("confusion", "actual,predicted\n007,7a\n07,007\n", {}),
        ("regression", "g,actual,predicted\nyes,1, 2 \nYes,NA,2\n yes,4,3\n,,\n", {"by": "g"}),
        ("regression", "g,actual,predicted\n1,TRUE,0.5\nNA,false,0.25\n", {"by": "g"}),
        ("regression", "g;actual;predicted\nTotal;1.234;0.5\nTotal;2;1\n", {"by": "g"}),
        (
            "regression",
            "d,actual,predicted\n2024-02-29 18:00:00.000 -0800,1,2\nNA,1,3\n",
            {"date": "d"},
        ),
        ("regression", "actual,predicted,note\n,,x\n1,2,\n", {}),
    ],
)
def test_macro_reads_csv_as_python_does(query_name, text, arguments):
    path = write_file(text)
    assert query_via_macro(query_name, path, **arguments) == query_via_python(
        query_name, path, **arguments
    )


@pytest.mark.parametrize(
    ("query_name", "text", "message"),
    [
        ("confusion", "actual,predicted\n1.1,1.10\n1.1,1.1\n", "'predicted' has '1.10'"),
        ("confusion", f"actual,predicted\n{10**22},{10**22 + 1}\n", f"has '{10**22}'"),
        ("confusion", "actual,predicted\ncat,NA\ncat,dog\n", "'predicted' has 'NA'"),
        (
            "confusion",
            "actual,predicted\n" + "1,1\n" * 110_000 + "1,0.6\n",
            "'predicted' has '0.6'",
        ),
        ("regression", "actual;predicted\n1.234;1\n", "'actual' has '1.234'"),
        ("regression", "actual,predicted\nTRUE,1\n2,1\n", "'actual' has"),
        ("regression", "actual,predicted,Actual\n1,1,2\n", "duplicate columns"),
        (
            "regression",
            '"actual","predicted","note"\n"1",5,6,7\n"2",5,6,7\n',
            "one more field|sniffing",
        ),
        ("regression", "actuals,predicted\n1,1\n", "no column 'actual'.*actuals, predicted"),
    ],
    ids=lambda value: value[-20:],
)
def test_macro_rejects_csv_that_it_would_read_differently(query_name, text, message):
    with pytest.raises(sm.Error, match=message):
        query_via_macro(query_name, write_file(text))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"a.csv": "g,actual,predicted\nx,1,2", "b.csv": "g;actual;predicted\nx;1.234;2"},
            "'1.234'",
        ),
        ({"a.csv": "g,actual,predicted\n31/01/2024,1,2\n31/1/2024,1,2"}, "'31/01/2024'"),
        ({"a.csv": "g,actual,predicted\n2024-01-31,1,2\nNA,1,2"}, "'NA'"),
        (
            {"a.csv": "g,actual,predicted\nx,1,2", "b.csv": "g,actual,predicted,g\nx,1,2,y"},
            "duplicate",
        ),
        ({"a.json": '{"g": "10:00", "actual": 1, "predicted": 2}'}, "'10:00:00'"),
        (
            {"a.json": '{"g": "2024-01-31", "actual": 1, "predicted": 2}\n{"g": "NA"}'},
            "NA among dates",
        ),
        ({"a.json": '{"g": "Jan 31, 2024", "actual": 1, "predicted": 2}'}, "'Jan 31, 2024'"),
        ({"a.json": '{"g": 1, "actual": 1, "predicted": 2}\n{"G": 1}'}, "letter case"),
        ({"a.json": '{"g": 1, "actual": 1, "predicted": 2}', "b.json": '{"g ": 1}'}, "spaces"),
    ],
)
def test_macro_rejects_files_with_mixed_spellings(files, message):
    for name, text in files.items():
        path = write_file(text + "\n", name)
    with pytest.raises(sm.Error, match=message):
        query_via_macro("regression", f"*{path.suffix}", by="g")


@pytest.mark.parametrize(
    "spellings",
    [
        ("1", "1.0"),
        ("0", "-0"),
        ("true", "TRUE"),
        ("2024-01-31 08:00:00", "2024-01-31T08:00:00"),
        ("2024-01-31 08:00:00+00", "2024-01-31 09:00:00+01"),
    ],
)
def test_macro_rejects_json_strings_that_python_merges_into_one_group(spellings):
    records = [{"g": spelling, "actual": 1, "predicted": 2} for spelling in spellings]
    path = write_json_lines(records)
    assert [row["n"] for row in sm.regression(path, by="g").rows()] == [2]
    with pytest.raises(sm.Error, match="'g' has several spellings"):
        query_via_macro("regression", path, by="g")
    path = write_json_lines([*records, {"g": "beta", "actual": 1, "predicted": 2}], "text.jsonl")
    assert query_via_macro("regression", path, by="g") == sm.regression(path, by="g").rows()


@pytest.mark.parametrize("name", ["rows.parquet", "rows.jsonl"])
def test_macro_suggests_similar_column_of_file(name):
    path = export_query("SELECT 1 AS actual, 2 AS forecast", name)
    with pytest.raises(sm.Error, match='(?s)"forcast" not found.*"forecast"'):
        query_via_macro("regression", path, predicted="forcast")


def test_empty_json_file_is_rejected():
    with pytest.raises(sm.Error, match="rows.jsonl' is empty"):
        sm.regression(write_json_lines([]))


def test_macro_accepts_json_key_with_numeric_suffix_and_argument_in_other_case():
    path = write_json_lines([{"actual": 1, "predicted": 2, "predicted_1": 9}])
    assert query_via_macro("regression", path, actual="Actual")[0]["mae"] == 1


def test_macro_rejects_workbook_without_loading_an_extension():
    with pytest.raises(sm.Error, match="cannot read an .xlsx file"):
        query_via_macro("regression", "book.XLSX")


@pytest.mark.parametrize(
    "text",
    [
        '"actual" "predicted" "note"\n"1" 5 6 "a b"\n"2" 5 6 NA\n"3" 5 6 "c"\n',
        '"actual","predicted","note"\n"Mazda",5,6,\n"Fiat",5,6,\n"Volvo",5,6,\n',
        "actual\tpredicted\n1\t5\t6\n2\t5\t6\n3\t5\t6\n",
        "id,actual,predicted\n1,5,6,\n2,5,6,\n3,5,6,\n",
        "actual,predicted,actual\n" + "5,6,5\n" * 3,
        'actual,predicted,note\n5,6,"a \\"b, c\\""\n5,6,\n5,6,\n',
        'actual\tpredicted\tnote\n5\t6\t"big" deal\n5\t6\t"open\n5\t6\t\n',
        "actual,predicted,note\n5,6,\n5,6," + "x" * 3_000_000 + "\n5,6,\n",
        "Title\n\nactual,predicted\r\n" + "5,6\r\n" * 3,
        'actual,predicted,"wrapped\nname"\r\n' + "5,6,\r\n" * 3,
        '5" disks\n"Export" of today\n"two\nlines"\nactual,predicted\n' + "5,6\n" * 3,
        "actual;predicted\n" + "500%;600,0 %\n" * 3,
    ],
    ids=lambda text: text[:40],
)
def test_export_is_read_with_the_right_columns(text):
    (row,) = sm.regression(write_file(text), metrics=["bias", "mape"]).rows()
    assert (row["n"], row["bias"], row["mape"]) == (3, 1, pytest.approx(0.2))


def test_unquoted_row_numbers_before_an_empty_column_are_ambiguous():
    with pytest.raises(sm.Error, match="one more field than its header"):
        sm.regression(write_file("actual,predicted,note\n1,5,6,\n2,5,6,\n3,5,6,\n"))


def test_condition_cannot_read_unnamed_columns():
    with pytest.raises(sm.Error, match="name each one in `where`"):
        sm.regression(write_file("actual,predicted,x\n1,1,\n"), where="COLUMNS(*) IS NOT NULL")


def test_percentage_reaches_an_equal_threshold():
    path = write_file("actual,s\n1,33.3%\n0,33.2%\n")
    assert sm.classification(path, score="s", threshold=0.333).rows()[0]["accuracy"] == 1


@pytest.mark.parametrize("name", ["Unnamed: 0", "column0"])
def test_unnamed_index_column_can_be_named(name):
    path = write_file(",actual,predicted\n2024-01-31,1,2\n")
    assert sm.regression(path, date=name).rows()[0]["period"] == datetime.date(2024, 1, 31)


def test_unused_quoted_field_may_have_a_million_delimiters():
    path = write_file('actual,predicted,note\n1,3,"' + "a, " * 1_000_000 + '"\n')
    assert sm.regression(path).rows()[0]["mae"] == 2


@pytest.mark.slow
def test_header_above_column_limit_is_rejected():
    with pytest.raises(sm.Error, match="over 20,000 columns"):
        sm.regression(write_file("actual,predicted" + ",x" * 20_000 + "\n"))


@pytest.mark.slow
def test_line_above_size_limit_is_rejected():
    path = write_file("actual,predicted,note\n1,1,a\n1,1," + "x" * 16_000_001 + "\n")
    with pytest.raises(sm.Error, match="Line 3 .* limit of 16,000,000 bytes") as raised:
        sm.regression(path)
    assert len(str(raised.value)) < 1000


@in_python_and_sql
@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_file_column_wins_over_partition_and_glob_offers_filename(query_file, extension):
    name = export_query(
        "SELECT unnest(['a', 'b']) AS model, 1 AS actual, 2 AS predicted",
        f"out/model=all/shop=7/p.{extension}",
    )
    export_query(
        "SELECT 'a' AS model, 1 AS actual, 9 AS predicted",
        f"out/model=all/shop=7/_temporary/0/p.{extension}",
    )
    rows = query_file(
        "regression", f"out/**/*.{extension}", by=["model", "shop", "filename"], **BIAS
    )
    assert select_values(rows, "model", "shop", "filename", "bias") == [
        ("a", 7, name, 1),
        ("b", 7, name, 1),
    ]


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_spark_output_directory_is_read(extension):
    export_query("SELECT 1 AS actual, 2 AS predicted", f"out/part-0.{extension}")
    export_query("SELECT 1 AS actual, 9 AS predicted", f"out/_temporary/0/part-0.{extension}")
    for name in ("_SUCCESS", f".part-0.{extension}.crc", *["part-1.csv"] * (extension == "csv")):
        write_file("", f"out/{name}")
    assert select_values(sm.regression("out/", **BIAS).rows(), "n", "bias") == [(1, 1)]
    write_file("{}", "out/_delta_log/0.json")
    with pytest.raises(sm.Error, match="Delta"):
        sm.regression("out/")


@in_every_interface
@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_first_file_of_glob_does_not_decide_the_type(query_file, extension):
    export_query("SELECT 1 AS actual, 1 AS predicted", f"d/a.{extension}")
    export_query("SELECT 0.6::DOUBLE AS predicted, 1 AS actual", f"d/b.{extension}")
    assert query_file("regression", f"d/*.{extension}", metrics="mae")[0]["mae"] == pytest.approx(
        0.2
    )


@in_python_and_sql
@pytest.mark.parametrize(
    ("first", "second", "arguments"),
    [
        ("0.7::FLOAT", "0.7::DOUBLE", {"score": "x"}),
        ("TIMESTAMP '2024-01-01'", "TIMESTAMPTZ '2024-01-01'", {"date": "x"}),
        ("1.0::DOUBLE", "'1'", {"by": "x"}),
        ("{'s': [0.7::FLOAT]}", "{'s': [0.7::DOUBLE]}", {"score": "x.s[1]"}),
    ],
)
def test_parquet_glob_with_conflicting_types_is_rejected_only_if_the_column_is_used(
    query_file, first, second, arguments
):
    export_query(f"SELECT 1::FLOAT AS actual, 1 AS predicted, {first} AS x", "d/a.parquet")
    export_query(f"SELECT 1::DOUBLE AS actual, 1 AS predicted, {second} AS x", "d/b.parquet")
    assert query_file("regression", "d/*.parquet", **BIAS)[0]["n"] == 2
    export_query(f"SELECT 1 AS actual, 1 AS predicted, {first} AS x", "d/a.parquet")
    with pytest.raises(
        sm.Error, match="Column '[xs]' is .* in 'd/..parquet' and .* in 'd/..parquet'"
    ):
        query_file("classification", "d/*.parquet", **arguments)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (
            "actual;predicted\n1,5;1\n",
            "actual,predicted\n1.125,1\n",
            "'1.125' on line 2 of '1.csv'|differ in the decimal",
        ),
        (
            "actual,predicted\n" + "0.5,1\n" * 5000,
            'actual,predicted\n"1,125",1\n',
            "'1,125' on line 2 of '1.csv'",
        ),
        (
            "actual;predicted\n" + "0.5;1\n" * 5000,
            "actual;predicted\n1.125;1\n",
            "'1.125' on line 2 of '1.csv'",
        ),
    ],
    ids=["comma then point", "point then comma", "point then thousands"],
)
def test_decimal_separator_of_one_file_does_not_settle_another(first, second, message):
    write_file(first, "0.csv")
    write_file(second, "1.csv")
    with pytest.raises(sm.Error, match=message):
        sm.regression("*.csv")


@in_python_and_sql
def test_csv_glob_with_naive_and_zoned_times_or_a_missing_column_is_rejected(query_file):
    write_file("d,actual,predicted\n2024-01-01 23:00:00,1,1\n", "0.csv")
    write_file("d,actual,predicted\n2024-01-01 23:00:00-05,1,1\n", "1.csv")
    with pytest.raises(sm.Error, match="Column 'd' has"):
        query_file("regression", "*.csv", date="d")
    write_file("d,actual\n2024-01-01,1\n", "1.csv")
    with pytest.raises(sm.Error, match="has no column 'predicted'"):
        query_file("regression", "*.csv")


@in_python_and_sql
def test_json_with_many_keys_and_a_late_key_is_read(query_file):
    wide = {f"key{index}": index for index in range(252)} | {"actual": 1}
    path = write_json_lines(
        [wide, *[{"actual": 1}] * LARGE_ROW_COUNT, {"actual": 1, "predicted": 1.5}]
    )
    assert select_values(query_file("regression", path, **BIAS), "n", "n_skipped", "bias") == [
        (1, LARGE_ROW_COUNT + 1, 0.5)
    ]


@pytest.mark.parametrize("where", ["'a' IN tags", "meta.region = 'north'", "meta.size > 1.2"])
def test_json_lists_and_objects_keep_their_types_in_a_condition(where):
    record = {"actual": 1, "predicted": 2, "tags": ["ab"], "meta": {"region": "south", "size": 1}}
    match = record | {"tags": ["a", "c"], "meta": {"region": "north", "size": 1.4}}
    assert (
        sm.regression(write_json_lines([*[record] * 5000, match]), where=where).rows()[0]["n"] == 1
    )


def test_json_number_does_not_follow_the_decimal_separator_of_text():
    path = write_json_lines([{"actual": 0, "predicted": 1.125}, {"actual": 0, "predicted": "0,5"}])
    assert sm.regression(path, metrics="max_error").rows()[0]["max_error"] == 1.125


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (
            [[{"actual": "a", "predicted": "a"}] * 5000 + [{"actual": ["a"], "predicted": "a"}]],
            "'actual' has both",
        ),
        (
            [[{"actual": "a", "predicted": "a"}] * 5000, [{"Actual": "a", "predicted": "a"}]],
            "actual and Actual differ",
        ),
        ([[{"meta": {"label": 1}, "predicted": 1}]], "no column 'actual'.*meta.label"),
    ],
    ids=["list", "spelling", "missing"],
)
def test_invalid_json_is_rejected_with_the_key(records, message):
    for index, file_records in enumerate(records):
        write_json_lines(file_records, f"{index}.jsonl")
    with pytest.raises(sm.Error, match=message):
        sm.confusion("*.jsonl")


@in_every_interface
@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_paths_reach_nested_values_and_an_exact_name_wins(query_file, extension):
    query = """SELECT {'y': 1, 'region': 'nested'} AS meta, 'exact' AS "meta.region", [{'p': 0}, {'p': 3}] AS outputs"""
    name = export_query(query, f"rows.{extension}")
    rows = query_file(
        "regression", name, actual="Meta.y", predicted="outputs[2].p", by="meta.region", **BIAS
    )
    assert select_values(rows, "meta.region", "bias") == [("exact", 2)]
    with pytest.raises(sm.Error, match=r"meta.region\[1\]"):
        query_file("regression", name, actual="meta.y", predicted="meta.y", by="meta.region[1]")


def test_macro_reads_one_sample_of_a_view_in_both_passes(connection):
    connection.execute("""CREATE OR REPLACE TEMP VIEW sampled AS
        SELECT x AS actual, 0 AS predicted FROM (SELECT 100 + random() * 100 AS x FROM range(1))""")
    # One row equals its own mean, unless the second pass draws another.
    assert connection.execute(
        "SELECT baseline_mae FROM regression_metrics('sampled')"
    ).fetchall() == [(0,)]


def write_workbook(*rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save("book.xlsx")
    return workbook


def test_sheet_cells_keep_their_types_beside_text():
    workbook = write_workbook(
        ["region", "day", "actual", "predicted"],
        ["north", datetime.date(2024, 2, 1), 0, 1.125],
        [None, "31/01/2024", 0, "1,5"],
        [None, "31/01/2024", 0, "#N/A"],
    )
    workbook.active.merge_cells("A2:A4")
    workbook.create_sheet("Notes").append(["actual"])
    workbook.copy_worksheet(workbook.active).sheet_state = "hidden"
    workbook.save("book.xlsx")
    rows = sm.regression("book.xlsx", by="region", date="day", **BIAS).rows()
    assert select_values(rows, "region", "period", "n_skipped", "bias") == [
        ("north", datetime.date(2024, 1, 31), 1, 1.5),
        ("north", datetime.date(2024, 2, 1), 0, 1.125),
    ]


@pytest.mark.parametrize(
    ("cell", "message"), [("#DIV/0!", "'#DIV/0!' on line 4"), ("=A4*2", "formulas without values")]
)
def test_sheet_cell_without_a_number_is_rejected_only_if_it_is_used(cell, message):
    write_workbook(["actual", "predicted", "other"], [1, 1, "a\nb"], [], [1, cell, 1])
    assert sm.regression("book.xlsx", predicted="actual").rows()[0]["n"] == 2
    with pytest.raises(sm.Error, match=message):
        sm.regression("book.xlsx")


def test_latest_label_is_chosen_by_its_parsed_date():
    labels = write_file("id,actual,day\n1,0,9/30/24\n1,1,10/1/24\n", "labels.csv")
    arguments = {"labels": labels, "key": "id", "labels_latest": "day"}
    path = write_file("id,predicted\n1,1\n")
    with pytest.raises(sm.Error, match="Cannot order the text in column 'day'"):
        sm.classification(path, **arguments)
    assert sm.classification(path, date_format="%m/%d/%y", **arguments).rows()[0]["tp"] == 1


def test_segments_treats_na_among_numbers_as_null():
    lines = "".join(f"{index}.50,0,{index // 400 * 9 + index % 2}\n" for index in range(500))
    with_na, with_null = (
        sm.segments(
            write_file(f"price,actual,predicted\n{token},0,0\n{lines}"),
            columns="price",
            metric="mae",
        ).rows()
        for token in ("NA", "")
    )
    assert with_na == with_null and with_na[0]["segment"] == "price > 400.0"


@in_every_interface
def test_json_list_of_scores_is_read_with_classes(query_file):
    records = [{"actual": "a", "p": [1, 0]}] * 5000 + [{"actual": "b", "p": [0.4, 0.6]}]
    rows = query_file("confusion", write_json_lines(records), score="p", classes=["a", "b"])
    assert select_values(rows, "predicted", "n") == [("a", 5000), ("b", 1)]


@in_every_interface
def test_glob_over_a_delta_table_is_rejected(query_file):
    export_query("SELECT 1 AS actual, 2 AS predicted", "table/day=1/part-0.parquet")
    assert query_file("regression", "table/*/*.parquet")[0]["n"] == 1
    write_file("{}", "table/_delta_log/0.json")
    with pytest.raises(sm.Error, match="Delta or Iceberg"):
        query_file("regression", "table/*/*.parquet")


@in_every_interface
def test_hidden_copies_are_left_out_unless_the_glob_names_their_directory(query_file):
    for name in ("a.csv", ".ipynb_checkpoints/a.csv", "_temporary/a.csv", "._a.csv"):
        write_file("actual,predicted\n1,2\n", f".cache/{name}")
    assert query_file("regression", ".cache/**/*.csv")[0]["n"] == 1


@pytest.mark.parametrize("type_name", ["BIGINT", "DECIMAL(12, 2)"])
@in_every_interface
def test_parquet_glob_that_would_round_to_float_is_rejected(query_file, type_name):
    export_query(f"SELECT 16777217::{type_name} AS actual, 0 AS predicted", "a.parquet")
    export_query("SELECT 2::FLOAT AS actual, 0 AS predicted", "b.parquet")
    with pytest.raises(sm.Error, match="'actual' is .* and FLOAT"):
        query_file("regression", "*.parquet")


@in_every_interface
def test_both_spellings_of_a_null_partition_are_one_group(query_file):
    for value in ("NULL", "__HIVE_DEFAULT_PARTITION__", "x"):
        export_query("SELECT 1 AS actual, 2 AS predicted", f"out/g={value}/a.parquet")
    rows = query_file("regression", "out/*/*.parquet", by="g")
    assert [(row["g"], row["n"]) for row in rows] == [("x", 1), (None, 2)]


@pytest.mark.parametrize(
    ("query_name", "text", "message"),
    [
        ("confusion", '\ufeff"actual","predicted"\na,a\n' * 2, "repeats the header"),
        ("regression", "g,actual,predicted\na,1,2\nTotal,1,2\nGrand Total,1,2\n", "totals"),
        ("regression", ",g,actual,predicted\n" + ",a,1,2\n" * 5000 + ",Total,9,9\n", "totals"),
        ("confusion", "actual,predicted\na,b\n#DIV/0!,a\n", "#DIV/0!"),
        ("regression", "actual,predicted\n" + "1,2\n" * 5000 + "2024_01,2\n", "2024_01"),
    ],
    ids=lambda value: value[-20:],
)
@in_every_interface
def test_row_that_is_not_a_prediction_is_rejected(query_file, query_name, text, message):
    with pytest.raises(sm.Error, match=message):
        query_file(query_name, write_file(text))


@in_every_interface
def test_json_key_that_changes_its_case_after_the_sample_is_rejected(query_file):
    path = write_json_lines(
        [{"actual": 1, "predicted": 2}] * 5000 + [{"Actual": 1, "predicted": 5}]
    )
    with pytest.raises(sm.Error, match="letter case"):
        query_file("regression", path)


@pytest.mark.parametrize(
    "where", ["day >= '2024-01-01'", "day BETWEEN '2024-01-01' AND '2024-02-01'"]
)
def test_condition_on_dates_does_not_compare_them_as_text(where):
    path = write_file("day,actual,predicted\n1/31/24,1,2\n3/14/23,1,9\n")
    with pytest.raises(sm.Error, match="cannot be parsed as a date.*date_format"):
        sm.regression(path, where=where)
    assert sm.regression(path, where=where, date_format="%m/%d/%y").rows()[0]["mae"] == 1
