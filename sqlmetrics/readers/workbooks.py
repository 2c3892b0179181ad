"""The typed cells of an .xlsx workbook."""

import html
import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Any
lazy import zipfile
lazy import zlib
lazy from xml.etree import ElementTree

from sqlmetrics.errors import Error, import_from_extra, suggest_name

type Cell = str | bool | int | float | date | datetime | time | None

# A cell with a formula whose cached value is absent, empty or 0.
_FORMULA_CELL = re.compile(
    rb"<(?:\w+:)?c\b(?P<attributes>[^>]*)>\s*"
    rb"<(?:\w+:)?f\b[^>]*?(?:/>|>(?P<formula>[^<]*)</(?:\w+:)?f>)\s*"
    rb"(?:<(?:\w+:)?v\s*(?:/>|>(?P<value>0?)</(?:\w+:)?v>)\s*)?</(?:\w+:)?c>"
)


class UncomputedFormula(str):
    """The text of a formula whose value the workbook lacks, such as `=B2*2`.

    It is neither a label nor a missing value, so a reader must reject it in a column that it uses.
    """


def _read_sheet_xml(archive: zipfile.ZipFile, name: str) -> bytes:
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    sheet = next(s for s in workbook.iterfind(".//{*}sheet") if s.get("name") == name)
    relationship_id = next(value for key, value in sheet.items() if key.endswith("}id"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(r.attrib["Target"] for r in relationships if r.get("Id") == relationship_id)
    return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")


def _find_uncomputed_formulas(path: str, name: str) -> Iterator[tuple[int, int, Cell]]:
    """Yield the row index, column index and text of each. calamine reads them as empty cells."""
    with zipfile.ZipFile(path) as archive:
        sheet_xml = _read_sheet_xml(archive, name)
        # XlsxWriter stores 0 for every formula, and asks the spreadsheet program to recompute it.
        is_stale = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
    if b"f>" not in sheet_xml:
        return
    for cell in _FORMULA_CELL.finditer(sheet_xml):
        is_cached = cell["value"] or b't="str"' in cell["attributes"]
        if is_cached and not is_stale:
            continue
        if not (reference := re.search(rb'\br="([A-Z]+)(\d+)"', cell["attributes"])):
            raise Error(f"'{path}' has formulas without values. Save it in a spreadsheet program.")
        letters = enumerate(reversed(reference[1]))
        column_number = sum((letter - ord("A") + 1) * 26**power for power, letter in letters)
        formula = html.unescape((cell["formula"] or b"").decode())
        yield int(reference[2]) - 1, column_number - 1, UncomputedFormula(f"={formula}")


def _read_cells(calamine: Any, workbook: Any, path: str, name: str) -> list[list[Cell]]:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    for row in rows:
        for index, cell in enumerate(row):
            if isinstance(cell, calamine.CellError):
                row[index] = cell.value
            elif isinstance(cell, timedelta):
                row[index] = str(cell)
    for row_index, column_index, formula in _find_uncomputed_formulas(path, name):
        rows += ([] for _ in range(len(rows), row_index + 1))
        rows[row_index] += [None] * (column_index + 1 - len(rows[row_index]))
        rows[row_index][column_index] = formula
    width = max(map(len, rows), default=0)
    for row in rows:
        row += [None] * (width - len(row))
    for (first_row, column), (last_row, _) in sheet.merged_cell_ranges:
        for row in rows[first_row + 1 : last_row + 1] if column < width else ():
            row[column] = rows[first_row][column]
    return list(rows)


def read_sheets(path: str, sheet: str | None) -> dict[str, list[list[Cell]]]:
    """Return the rows of `sheet` by its name, or else those of every visible, non-empty worksheet.

    Index 0 is row 1 and column A, and a sheet's rows have one length. An empty cell is None, and an
    error such as #N/A or a duration is its text. A merged range repeats its value down its first
    column. A formula without a value is an `UncomputedFormula`.
    """
    calamine = import_from_extra("xlsx", "python_calamine", f"Reading '{path}'")
    try:
        with calamine.CalamineWorkbook.from_path(path) as workbook:
            is_visible = {
                metadata.name: metadata.visible == calamine.SheetVisibleEnum.Visible
                for metadata in workbook.sheets_metadata
                if metadata.typ == calamine.SheetTypeEnum.WorkSheet
            }
            if sheet is None:
                names = filter(is_visible.get, is_visible)
                return {
                    n: rows for n in names if (rows := _read_cells(calamine, workbook, path, n))
                }
            if sheet not in is_visible:
                raise Error(f"'{path}' has no sheet '{sheet}'. {suggest_name(sheet, is_visible)}")
            return {sheet: _read_cells(calamine, workbook, path, sheet)}
    except (
        calamine.CalamineError,
        ElementTree.ParseError,
        KeyError,
        OSError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise Error(f"Could not read '{path}': {error}") from None
