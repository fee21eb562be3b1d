"""The CSV of times: writing it as a run goes, and reading it back, also after a spreadsheet has saved it."""

import csv
import io
import math
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ratios import COPY, Row, Workloads, case_line

# `beside` is the side of ours that a peer's time was raced with.
COLUMNS = ["gpu", "suite", "case", "peer", "us", "tera_ops_per_s", "tera_bytes_per_s", "kernel", "beside"]
NEEDED_COLUMNS = COLUMNS[:5]
THOUSANDS_MARK = r"(?<=\d)[,'’\s](?=\d{3}\b)"


class Timing(NamedTuple):
    us: float
    operations: float
    bytes: float

    def cells(self) -> Row:
        return {
            "us": f"{self.us:.3f}",
            "tera_ops_per_s": f"{self.operations / self.us / 1e6:.4f}",
            "tera_bytes_per_s": f"{self.bytes / self.us / 1e6:.5g}",
        }


class Table:
    """The rows of a run, each written out as soon as it is known. An earlier file stays until there is one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: list[Row] = []

    def add_race(self, ours: Row, form: str, rivals: dict[str, Row]) -> None:
        side = ours["peer"] + ("" if form == "bf16" else f"-{form}")
        ours = ours | {"peer": side, "beside": ""}
        # Two types may mean the same for a suite, as bf16 and w4a16 do for 4-bit layers.
        if any(all(row[key] == ours[key] for key in ("suite", "case", "peer")) for row in self.rows):
            return
        theirs = [
            ours | {"kernel": ""} | row | {"peer": peer, "beside": side} for peer, row in rivals.items()
        ]
        with self.path.open("a" if self.rows else "w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
            if not self.rows:
                writer.writeheader()
            for row in [*theirs, ours]:
                # The apostrophe keeps a spreadsheet from taking a name for a formula.
                writer.writerow(
                    {key: "'" * cell.startswith(tuple("=+-@")) + cell for key, cell in row.items()}
                )
                self.rows.append(row)
        print(case_line(ours, theirs), flush=True)


def read_rows(path: Path, workloads: Workloads) -> list[Row]:
    """Names come back as the workloads spell them."""
    try:
        delimiter, lines = read_lines(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8; save it as CSV UTF-8") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None
    # Semicolons part the cells where a comma is the decimal mark.
    decimal_comma = delimiter == ";" and any(re.search(r",[^.]*$", row["us"]) for row in lines.values())
    beside_a_copy = {
        ("rows", row["case"].lower()) for row in lines.values() if row["peer"].lower() in COPY[1]
    }
    rows: dict[tuple[str, ...], Row] = {}
    for number, row in lines.items():
        place = f"{path}: line {number}"
        row |= {column: row[column].lower() for column in ("suite", "peer", "beside")}
        if row["suite"] not in workloads:
            raise ValueError(f"{place}: no suite is named {row['suite']!r}; there are {', '.join(workloads)}")
        if not row["peer"]:
            raise ValueError(f"{place}: it names no peer")
        row["us"] = str(read_figure(row["us"], "a time in microseconds", decimal_comma, place))
        if (row["suite"], row["case"].lower()) in beside_a_copy:
            rate = read_figure(row["tera_bytes_per_s"], "a rate in tera_bytes_per_s", decimal_comma, place)
            row["tera_bytes_per_s"] = str(rate)
        names = [case["name"] for case in workloads[row["suite"]]]
        if row["case"] not in names:
            row["case"] = next((name for name in names if name.lower() == row["case"].lower()), row["case"])
        key = row["suite"], row["case"], row["peer"], row["beside"]
        if row["case"] not in names:
            print(f"{place}: left out, as the workloads have no case {row['case']!r}", file=sys.stderr)
        elif rows.setdefault(key, row)["us"] != row["us"]:
            raise ValueError(f"{place}: an earlier line has another time for {' '.join(key[:3])}")
    return list(rows.values())


def read_lines(text: str) -> tuple[str, dict[int, Row]]:
    """The delimiter, and the rows below the header by their line's number."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        lines = ([cell.strip().removeprefix("'") for cell in cells] for cells in reader)
        for line in lines:
            header = [re.sub(r"[\s-]", "_", cell.lower()) for cell in line]
            if set(header) >= set(NEEDED_COLUMNS):
                blank = dict.fromkeys(COLUMNS, "")
                rows = {reader.line_num: cells for cells in lines if any(cells) and cells != line}
                return delimiter, {number: blank | dict(zip(header, rows[number])) for number in rows}
    raise ValueError(f"no line names the columns {', '.join(NEEDED_COLUMNS)}")


def read_figure(cell: str, meaning: str, decimal_comma: bool, place: str) -> float:
    text = cell.translate(str.maketrans(",.", ".,")) if decimal_comma else cell
    if re.fullmatch(r"\d{1,3},\d{3}", text) and not decimal_comma:
        raise ValueError(f"{place}: the comma in {cell!r} is ambiguous; write numbers with a decimal point")
    with suppress(ValueError):
        if 0 < (figure := float(re.sub(THOUSANDS_MARK, "", text))) < math.inf:
            return figure
    raise ValueError(f"{place}: {cell!r} is not {meaning}")
