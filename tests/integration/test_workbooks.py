"""The cells that are read from an .xlsx workbook."""

import zipfile
from datetime import date, datetime, time

import openpyxl
import pytest

import sqlmetrics as sm
from sqlmetrics.readers.workbooks import UncomputedFormula, read_sheets


def write_workbook(path, merged_ranges=(), **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
        for cell_range in merged_ranges:
            sheet.merge_cells(cell_range)
    workbook.save(path)
    return str(path)


def replace_xml(path, replacements):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            for old, new in replacements.items():
                content = content.replace(old, new)
            archive.writestr(name, content)


def test_cells_keep_their_type_and_position(tmp_path):
    values = [None, 1.125, "1,5", True, date(2024, 3, 1), datetime(2024, 3, 1, 2), time(3, 4), "#DIV/0!", "#N/A"]  # fmt: skip
    path = write_workbook(tmp_path / "p.xlsx", data=[[], values])
    (empty_row, row) = read_sheets(path, None)["data"]
    assert empty_row == [None] * len(values)
    assert [(type(cell), cell) for cell in row] == [(type(value), value) for value in values]


def test_merged_range_repeats_down_its_first_column(tmp_path):
    rows = [["a", None, 1], [None, None, 2], [None, None, 3], ["b", None, 4]]
    path = write_workbook(tmp_path / "p.xlsx", ["A1:B2", "A4:A9", "F1:F2"], data=rows)
    expected = [["a", None, 1], ["a", None, 2], [None, None, 3], ["b", None, 4]]
    assert read_sheets(path, None) == {"data": expected}


def test_sheet_selection(tmp_path):
    path = write_workbook(tmp_path / "p.xlsx", first=[[1]], hidden=[[2]], empty=[], last=[[3]])
    assert read_sheets(path, None) == {"first": [[1]], "last": [[3]]}
    assert read_sheets(path, "hidden") == {"hidden": [[2]]}
    assert read_sheets(path, "empty") == {"empty": []}
    with pytest.raises(sm.Error, match="no sheet 'frist'. Did you mean 'first'"):
        read_sheets(path, "frist")


@pytest.mark.parametrize("placeholder", [b"<v />", b"<v></v>", b"", b"<v>0</v>"])
def test_formula_without_a_value_is_its_text(tmp_path, placeholder):
    rows = [[1, "=A1<2"], [*[None] * 27, "=A1*2"]]
    path = write_workbook(tmp_path / "p.xlsx", first=[[5]], data=rows)
    replace_xml(path, {b"<v />": placeholder})
    first, second = read_sheets(path, "data")["data"]
    assert (first, second) == ([1, "=A1<2", *[None] * 26], rows[1])
    assert isinstance(first[1], UncomputedFormula)


def test_formula_with_a_cached_value_is_that_value(tmp_path):
    path = write_workbook(tmp_path / "p.xlsx", data=[["=1-1", "=1+1", '=""', 1]])
    replacements = {
        b'fullCalcOnLoad="1"': b"",
        b"1-1</f><v />": b"1-1</f><v>0</v>",
        b"1+1</f><v />": b"1+1</f><v>2</v>",
        b'<c r="C1">': b'<c r="C1" t="str">',
    }
    replace_xml(path, replacements)
    assert read_sheets(path, None) == {"data": [[0, 2, "", 1]]}


def test_file_that_is_not_a_workbook_is_an_error(tmp_path):
    (path := tmp_path / "p.xlsx").write_text("actual,predicted\n")
    with pytest.raises(sm.Error, match="Could not read"):
        read_sheets(str(path), None)
