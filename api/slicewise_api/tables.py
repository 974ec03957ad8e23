"""Extracts the scalars and the main table from a result, for display and export.

The CLI imports this module, so it must not import torch.
"""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import orjson

# Matches wherever a spreadsheet could start a formula, whichever delimiter it assumes.
_FORMULA_START = re.compile(r"""(?:^|(?<=[,;\t\r\n]))(?=[\s"]*[-+=@\uff0d\uff0b\uff1d\uff20])""")
_NUMBER_PATTERN = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?")
_MATRIX_FIELDS = ("distances", "kernel", "features", "scores")
_SHORT_LIST_FIELDS = (
    "interval",
    "rho",
    "skipped",
    "warnings",
    "range",
    "explained_variance_ratio",
    "bandwidths",
)
_CELLS_PER_CHUNK = 50_000
_MAX_LOADINGS = 5
_MAX_EXCERPT_LENGTH = 60
_MAX_METADATA_COLUMNS = 256


@dataclass(frozen=True)
class Table:
    """A header, and blocks of columns. A block is a list, a 1-D array, or a multi-column array."""

    header: list[str]
    column_blocks: Sequence[Any]
    #: The indices of the blocks of users' texts and metadata, which may be too long to display.
    long_text_blocks: Sequence[int] = ()

    def __len__(self) -> int:
        return len(self.column_blocks[0]) if self.column_blocks else 0

    def get_rows(self, start: int, stop: int, max_columns: int | None = None) -> list[list[Any]]:
        blocks = [_to_rows(block[start:stop], max_columns) for block in self.column_blocks]
        return [
            [cell for block_cells in row for cell in block_cells][:max_columns]
            for row in zip(*blocks, strict=True)
        ]

    def abbreviate_texts(self) -> "Table":
        blocks = list(self.column_blocks)
        for index in self.long_text_blocks:
            blocks[index] = [_abbreviate_text(cell) for cell in blocks[index]]
        return replace(self, column_blocks=blocks)

    def get_array(self) -> Any:
        """Return the first multi-column array, or else all numeric columns as a matrix."""
        indices = sorted({*range(len(self.column_blocks))}.difference(self.long_text_blocks))
        selected = (self.column_blocks[index] for index in indices)
        blocks = (block if _is_array(block) else np.asarray(block) for block in selected)
        arrays = [block for block in blocks if block.dtype.kind in "fiub"]
        matrices = [array for array in arrays if array.ndim > 1]
        return matrices[0] if matrices else np.column_stack(arrays or [np.empty(0)])

    def iterate_csv(self, delimiter: str = ",") -> Iterator[str]:
        rows_per_chunk = 1 + _CELLS_PER_CHUNK // max(len(self.header), 1)
        lists = (block for block in self.column_blocks if not _is_array(block))
        is_ascii = all(
            cell.isascii() for cell in chain(self.header, *lists) if isinstance(cell, str)
        )
        # Without a byte order mark, Excel reads UTF-8 in a legacy encoding.
        yield "\ufeff" * (not is_ascii) + _format_csv([self.header], delimiter)
        for start in range(0, len(self), rows_per_chunk):
            blocks = (block[start : start + rows_per_chunk] for block in self.column_blocks)
            columns = [_format_block(block, delimiter) for block in blocks]
            # A row of one empty cell is quoted, so that it is not read as an empty line.
            yield "".join(
                (delimiter.join(row) or '""') + "\r\n" for row in zip(*columns, strict=True)
            )


def _abbreviate_text(cell: Any) -> Any:
    if not isinstance(cell, str) or len(cell) <= _MAX_EXCERPT_LENGTH:
        return cell
    return cell[: _MAX_EXCERPT_LENGTH - 1] + "…"


def _is_array(value: Any) -> bool:
    """Whether it is a NumPy array, or a lazy one that reads its rows when it is sliced."""
    return hasattr(value, "shape")


def _format_block(block: Any, delimiter: str) -> list[str]:
    """Return the text of each row. orjson formats numbers without creating Python floats."""
    if isinstance(block, np.ndarray) and block.dtype.kind in "fiu" and np.isfinite(block).all():
        rows = np.ascontiguousarray(block).reshape(len(block), -1)
        text = orjson.dumps(rows, option=orjson.OPT_SERIALIZE_NUMPY).decode()
        return [row.replace(",", delimiter) for row in text[2:-2].split("],[")]
    # A trailing empty cell prevents the quoting of a row of one empty cell.
    return [_format_csv([[*row, ""]], delimiter)[:-3] for row in _to_rows(block, None)]


def _to_rows(block: Any, max_columns: int | None) -> list[list[Any]]:
    if not isinstance(block, np.ndarray):
        return [[cell] for cell in block]
    block = block.reshape(len(block), -1 if len(block) else 0)[:, :max_columns]
    if block.dtype == "f4":  # convert through text, so that float32 gains no spurious digits
        block = block.astype(str).astype(float)
    rows: list[list[Any]] = block.tolist()
    return rows


def _format_csv(rows: Sequence[Sequence[Any]], delimiter: str) -> str:
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows(
        [escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return file.getvalue()


def escape_formula(cell: str) -> str:
    """Insert an apostrophe wherever a spreadsheet would evaluate the text as a formula."""
    return cell if _NUMBER_PATTERN.fullmatch(cell) else _FORMULA_START.sub("'", cell)


def extract_scalars(result: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields that are numbers, strings or short lists."""
    scalars = {
        name: np.asarray(value).tolist() if _is_array(value) else value
        for name, value in result.items()
        if isinstance(value, int | float | str)
        or (name in _SHORT_LIST_FIELDS and value is not None and len(value))
    }
    if "cost" in result and result.get("direction") is not None:
        scalars["direction"] = np.ravel(result["direction"]).tolist()
    if result.get("drift_detected"):
        scalars |= _summarize_drift(result)
    if "points" in result and result.get("values") is not None:
        return {
            "value": float(result["values"][-1:][0]),
            "steps": len(result["values"]) - 1,
        } | scalars
    return scalars


def _list_drifted_columns(batch: Mapping[str, Any]) -> list[str]:
    return [column["name"] for column in batch["columns"] if column["drift_detected"]]


def _summarize_drift(result: Mapping[str, Any]) -> dict[str, Any]:
    """Name the drifted columns or, if there are none, the direction's largest loadings."""
    if names := _list_drifted_columns(result):
        return {"drifted_columns": names}
    if not (direction := result["direction"]):
        return {}
    terms = zip(direction["loadings"][:_MAX_LOADINGS], direction["names"], strict=False)
    return {"direction": " ".join(f"{loading:+.2f} × {name}" for loading, name in terms)}


def _tabulate_drift(fields: Mapping[str, Any]) -> Table | None:
    """Return the row scores if they were requested, or else the batches, or else the columns."""
    if (scores := fields.get("row_scores")) is not None:
        scores = np.asarray(scores)
        order = np.argsort(-scores, stable=True)
        return _tabulate_columns(row=order, score=scores[order])
    names = ["drift_detected", "p_value", "distance"]
    if batches := fields.get("batches"):
        records = [
            batch | {"columns": ", ".join(_list_drifted_columns(batch))} for batch in batches
        ]
        return tabulate_records(
            records, ["label", "row_count", *names, "excess_distance", "columns"]
        )
    records = [
        column | {"new_categories": ", ".join(column["new_categories"])}
        for column in fields["columns"]
    ]
    return tabulate_records(records, ["name", *names, "new_categories"]) if records else None


def tabulate_records(records: Sequence[Mapping[str, Any]], names: Sequence[str]) -> Table:
    return Table(list(names), [[record.get(name) for record in records] for name in names])


def _tabulate_columns(**columns: Any) -> Table:
    return Table(list(columns), list(columns.values()))


def _generate_header(prefix: str, array: np.ndarray) -> list[str]:
    return [prefix + "_".join(map(str, index)) for index in np.ndindex(array.shape[1:])]


def _tabulate_plan(fields: Mapping[str, Any]) -> Table:
    """Return the barycentric images if they were requested, and otherwise the entries."""
    if (images := fields.get("mapped_points")) is not None:
        return Table(_generate_header("x", images), [images])
    clouds = list(np.asarray(fields.get("interpolated_points", ())))
    names = [name for i, cloud in enumerate(clouds) for name in _generate_header(f"t{i} x", cloud)]
    entries = [fields["rows"], fields["columns"], fields["mass"]]
    return Table(["row", "column", "mass", *names], entries + clouds)


def _tabulate_hits(results: Sequence[Sequence[Mapping[str, Any]]]) -> Table:
    """Optional columns are present if any hit has a value. Each metadata field is one column."""
    hits = [{**hit, "query": index} for index, hits in enumerate(results) for hit in hits]
    field_names = dict.fromkeys(name for hit in hits for name in hit.get("metadata") or ())
    columns = {
        name: [hit.get(name) for hit in hits]
        for name in ("query", "id", "distance", "label", "score")
    }
    if set(columns["score"]) <= {None}:
        del columns["score"]
    fixed_count = len(columns)
    for name in list(field_names)[:_MAX_METADATA_COLUMNS]:
        columns[f"metadata.{name}"] = [(hit.get("metadata") or {}).get(name) for hit in hits]
    if any(texts := [hit.get("text") for hit in hits]):
        columns["text"] = texts
    return Table(list(columns), list(columns.values()), range(fixed_count, len(columns)))


def merge_barycenters(cohort: Mapping[str, Any]) -> dict[str, Any]:
    """Return a cohort's barycenters as one result, in which each point has its group."""
    items = cohort["barycenters"]
    arrays = {
        name: np.concatenate([np.asarray(item[name]) for item in items])
        for name in ("points", "weights")
    }
    groups = [item["group"] for item in items for _ in range(len(item["weights"]))]
    return arrays | {"groups": groups, "names": cohort["names"]}


def extract_table(result: Mapping[str, Any]) -> Table | None:
    """Choose the table by the result's field names, which mean the same in every operation."""
    fields = {name: value for name, value in result.items() if value is not None}
    labels = fields.get("x_labels") or fields.get("ids")
    if "drift_detected" in fields:
        return _tabulate_drift(fields)
    if fields.keys() >= {"model", "columns"}:
        return tabulate_records(fields["columns"], ["name", "kind"])
    if "barycenters" in fields:
        map_columns = np.asarray(fields["coordinates"])
        header = ["name", "group", "map_1", "map_2", *fields["x_labels"]]
        return Table(header, [labels, fields["groups"], map_columns, fields["distances"]])
    if "costs" in fields:
        distances = fields["distances"]
        columns = {"distance": distances, "cost": fields["costs"]}
        if "intervals" in fields:
            low, high = np.asarray(fields["intervals"]).T
            columns |= {"interval_low": low, "interval_high": high}
        if "lower_bound" in fields:
            columns["lower_bound"] = fields["lower_bound"]
        return _tabulate_columns(name=labels or range(len(distances)), **columns)
    for name in fields.keys() & _MATRIX_FIELDS:
        matrix = fields[name]
        header = fields.get("y_labels") or fields.get("ids") or _generate_header("", matrix)
        return Table(["name", *header], [labels or range(len(matrix)), matrix])
    if "points" in fields:
        points, weights = fields["points"], fields.get("weights")
        header = _generate_header("x", points)
        header = fields["names"] if len(fields.get("names", ())) == len(header) else header
        if groups := fields.get("groups"):
            return Table(["group", *header, "weight"], [groups, points, weights])
        if weights is None or np.ptp(weights) == 0:
            return Table(header, [points])
        return Table([*header, "weight"], [points, weights])
    if "predictions" in fields:
        predictions = fields["predictions"]
        is_numeric = _is_array(predictions)
        header = _generate_header("prediction", predictions) if is_numeric else ["prediction"]
        return Table(["name", *header], [labels or range(len(predictions)), predictions])
    if "times" in fields:
        values, times = fields["values"], fields["times"]
        return _tabulate_columns(name=labels or range(len(values)), value=values, time=times)
    if "cross_covariance" in fields:
        name = "matrix" if "matrix" in fields else "cross_covariance"
        return Table(_generate_header(f"{name} ", fields[name]), [fields[name]])
    if "coordinates" in fields:
        coordinates = np.asarray(fields["coordinates"]).T
        return Table(_generate_header("direction ", coordinates), [coordinates])
    if "mass" in fields:
        return _tabulate_plan(fields)
    if "x_weights" in fields:
        masses = {name: fields.get(f"{name}_weights", []) for name in "xy"}
        keys = [(name, row) for name in masses for row in range(len(masses[name]))]
        blocks = [*zip(*keys, strict=True), np.concatenate(list(masses.values()))]
        return Table(["measure", "row", "mass moved"], blocks)
    if "results" in fields:
        return _tabulate_hits(fields["results"])
    if "confidences" in fields:
        labels, confidences = fields["labels"], fields["confidences"]
        return _tabulate_columns(query=range(len(labels)), label=labels, confidence=confidences)
    if "mistakes" in fields:
        return tabulate_records(fields["mistakes"], ["id", "label", "predicted"])
    return _tabulate_columns(log_density=fields["log_density"]) if "log_density" in fields else None


def build_export_table(result: Mapping[str, Any]) -> Table:
    """Return the result's table or, if it has none, one row of its scalars."""
    if (table := extract_table(result)) is not None:
        return table
    row = extract_scalars(result)
    if interval := row.pop("interval", None):
        row["interval_low"], row["interval_high"] = interval
    return tabulate_records([row], list(row))
