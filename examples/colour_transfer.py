"""Transfer one image's colours to another, with a sliced Wasserstein flow on a running service.

    python examples/colour_transfer.py SOURCE PALETTE OUTPUT [--url http://127.0.0.1:8000]

It requires Pillow. Each distinct colour is one particle, weighted by its pixel count.
"""

import argparse
import base64
import sys
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from PIL import Image, ImageOps


def load_colour_measure(path: Path) -> tuple[dict[str, Any], np.ndarray]:
    """Return the image's colours as a measure, and the index of each pixel's colour in it."""
    pixels = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
    packed_pixels = pixels @ [1, 1 << 8, 1 << 16]
    colours, indices, counts = np.unique(packed_pixels, return_inverse=True, return_counts=True)
    arrays = {"points": colours[:, None] >> [0, 8, 16] & 255, "weights": counts}
    measure = {
        name: {
            "dtype": "float32",
            "shape": array.shape,
            "data": base64.b64encode(array.astype("<f4")).decode(),
        }
        for name, array in arrays.items()
    }
    return measure, indices.reshape(pixels.shape[:2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("source", "palette", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="URL of the service")
    arguments = parser.parse_args()
    source, colour_indices = load_colour_measure(arguments.source)
    palette, _ = load_colour_measure(arguments.palette)
    request = {
        "initial": source,
        "functional": [{"kind": "sliced_wasserstein", "target": palette}],
        "steps": 10,
        "n_projections": 48,
    }
    with httpx.Client(base_url=arguments.url, timeout=60, trust_env=False) as client:
        response = client.post("/v1/flow", json=request, headers={"Prefer": "respond-async"})
        while response.is_success and (job := response.json())["state"] in ("queued", "running"):
            print(f"{job['progress']:.0%}, value {job['value']}", file=sys.stderr)
            response = client.get(f"/v1/jobs/{job['id']}", headers={"Prefer": "wait=1"})
        if response.is_success:
            response = client.get(f"/v1/jobs/{job['id']}/result?arrays=base64")
    if response.is_error:
        sys.exit(response.json()["detail"])
    points = np.frombuffer(base64.b64decode(response.json()["points"]["data"]), "<f4")
    new_colours = points.reshape(-1, 3).round().clip(0, 255).astype(np.uint8)
    Image.fromarray(new_colours[colour_indices]).save(arguments.output)


if __name__ == "__main__":
    main()
