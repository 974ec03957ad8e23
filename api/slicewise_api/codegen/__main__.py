"""Usage: python -m slicewise_api.codegen OUTPUT_DIRECTORY"""

import sys
from pathlib import Path

from slicewise_api.codegen.catalogue import render_catalogue
from slicewise_api.codegen.client import render_operations, render_types
from slicewise_api.codegen.schemas import SchemaIndex


def write_files(output_directory: Path) -> None:
    index = SchemaIndex()
    (output_directory / "catalogue.json").write_text(render_catalogue(index), "utf-8")
    (output_directory / "types.py").write_text(render_types(index), "utf-8")
    (output_directory / "operations.py").write_text(render_operations(index), "utf-8")


if __name__ == "__main__":
    write_files(Path(sys.argv[1]))
