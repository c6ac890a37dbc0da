"""A sheet of an Excel or LibreOffice workbook, as the text that it would be saved as."""

import csv
import io
import zipfile
from datetime import date, datetime, time

from scalegcl.base.errors import InputError, first_line
from scalegcl.base.sizes import human
from scalegcl.storage.location import Location

ENDINGS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
MOST_BYTES = 2**30  # that a workbook may unpack to


def is_workbook(file: Location) -> bool:
    """Whether its name is a workbook's."""
    return file.name.lower().endswith(ENDINGS)


def _spelled(cell: object) -> str:
    """A workbook holds every number as a float, ids too."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell)) if abs(cell) < 1e15 else f"{cell:E}"
    if isinstance(cell, date | datetime | time):
        return cell.isoformat()
    return str(cell)


def _chosen(file: Location, filled: list[str], asked: str | None, usual: str) -> str:
    by_name = {name.casefold(): name for name in filled}
    if len(filled) == 1:
        return filled[0]
    found = by_name.get((asked or "").casefold()) or by_name.get(usual)
    if found is None:
        raise InputError(f"{file} has the sheets {', '.join(filled)}. Say which with --sheet, or name one {usual}.")
    return found


def sheet_as_text(file: Location, asked: str | None, usual: str) -> bytes:
    """The only sheet that holds anything, or the one with the `asked` or the `usual` name, with tabs between cells."""
    from python_calamine import CalamineError, load_workbook

    content = io.BytesIO(file.read_bytes())
    try:
        if zipfile.is_zipfile(content) and sum(m.file_size for m in zipfile.ZipFile(content).infolist()) > MOST_BYTES:
            raise InputError(f"{file} unpacks to more than the limit of {human(MOST_BYTES)}. Save it as CSV.")
        content.seek(0)
        workbook = load_workbook(content)
        sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names}
        filled = [name for name, sheet in sheets.items() if sheet.height]
        rows = sheets[_chosen(file, filled, asked, usual)].to_python(skip_empty_area=True) if filled else []
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{file} is damaged, needs a password, or is no workbook: {first_line(error)}") from error
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_spelled, row) for row in rows)
    return text.getvalue().encode()
