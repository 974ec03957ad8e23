"""Runs each example against a service, on synthetic data with a known result."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from examples.geometries import ROOTS
from tests.support.geometries import sample_covariances
from tests.support.text_corpus import load_default_model

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


def run_example(name, service, *arguments):
    """Run examples/NAME.py, and return its standard output."""
    command = [sys.executable, EXAMPLES_DIRECTORY / f"{name}.py", *arguments, "--url", service.url]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_documents_example_classifies_topics(service, tmp_path):
    load_default_model()
    rows = ["goal striker match,sport", "bank loan rates,money", "goal keeper team,sport"] * 4
    (tmp_path / "news.csv").write_text("\n".join(["text,topic", *rows]))
    output = run_example("documents", service, tmp_path / "news.csv")
    assert "100.0% of 3" in output


def test_nearest_neighbours_example_finds_expected_neighbours(service, tmp_path, rng):
    (tmp_path / "population_pyramids").mkdir()
    rows = [["country", *range(101)]]
    for name, scale in (("Young", 20), ("Old", 90), ("Younger", 15)):
        rows.append([name, *(1000 * np.exp(-np.arange(101) / scale)).astype(int)])
    table = "".join(",".join(map(str, row)) + "\n" for row in rows)
    (tmp_path / "population_pyramids/population_2000.csv").write_text(table)
    images, labels = np.zeros((8, 28, 28), np.uint8), np.arange(8) % 2
    images[::2, 14], images[1::2, :, 14] = rng.integers(1, 255, (2, 4, 28))
    np.savez(tmp_path / "mnist_5k.npz", images=images, labels=labels)

    output = run_example("nearest_neighbours", service, tmp_path)
    assert "Young: Younger" in output
    assert "100.0%" in output


def test_geometries_example_detects_known_differences(service, tmp_path, rng):
    for directory in ("earth", "hyperbolic", "eeg_bci_iv_2a"):
        (tmp_path / directory).mkdir()
    for name, location in (("quakes_all", "0,0"), ("fire", "0,180"), ("flood", "0,0")):
        (tmp_path / f"earth/{name}.csv").write_text(f"# a source\nlat, lon\n{location}\n")
    rows = [f"{name},{0.5 * np.cos(k)},{0.5 * np.sin(k)}\n" for k, name in enumerate(ROOTS)]
    (tmp_path / "hyperbolic/wordnet_mammals_2d.csv").write_text("name,x,y\n" + "".join(rows))
    session = np.arange(40) % 2
    covariances = sample_covariances(rng, 40) * (1 + 99 * session[:, None, None])
    np.savez(tmp_path / "eeg_bci_iv_2a/subject09.npz", covs=covariances, session=session)

    output = run_example("geometries", service, tmp_path)
    assert re.search(r"quakes +0 +20,015 +0", output)
    assert "subtrees of 1, 1, 1, 1, 1" in output
    assert len(re.findall(r"two sessions: .* p = 0.001", output)) == 2


def test_colour_transfer_example_matches_palette_and_preserves_structure(service, tmp_path, rng):
    source = rng.integers(0, 256, (30, 40, 3))
    source[:10] = source[10:20]
    palette = np.clip(rng.normal([200, 60, 30], 10, (50, 50, 3)), 0, 255)
    paths = [tmp_path / f"{name}.png" for name in ("source", "palette", "output")]
    for image, path in zip((source, palette), paths, strict=False):
        Image.fromarray(image.astype(np.uint8)).save(path)
    run_example("colour_transfer", service, *paths)
    output_image = np.asarray(Image.open(paths[2]))
    assert output_image.mean((0, 1)) == pytest.approx([200, 60, 30], abs=2)
    assert np.corrcoef(output_image.sum(2).ravel(), source.sum(2).ravel())[0, 1] > 0.9


@pytest.mark.slow
def test_unbalanced_example_detects_outliers_and_preserves_peak(service, tmp_path, rng):
    for directory in ("earth", "era_interim"):
        (tmp_path / directory).mkdir()
    rows = "".join(f"{a},{b}\n" for a, b in rng.normal(20, 15, (400, 2)))
    (tmp_path / "earth/quakes_all.csv").write_text("# a source\nlat,lon\n" + rows)
    offsets = np.indices((121, 240)) - np.array([30, 200])[:, None, None]
    np.savez(tmp_path / "era_interim/wind.npz", speed=np.exp(-(offsets**2).sum(0) / 200)[None])
    output = run_example("unbalanced", service, tmp_path, "--steps", "120")
    assert output.count("30 of the 30 lowest-weight") == 2
    mean_peak, barycenter_peak = map(int, re.findall(r"(\d+)% of the true peak", output))
    assert mean_peak < 35 < 60 < barycenter_peak


@pytest.mark.slow
def test_autoencoder_example_reconstructs_held_out_clouds(tmp_path):
    images = np.zeros((21, 28, 28), np.uint8)
    images[::3, 14] = images[1::3, :, 14] = images[2::3, 3] = 255
    np.savez(tmp_path / "mnist_5k.npz", images=images)
    command = [sys.executable, EXAMPLES_DIRECTORY / "point_cloud_autoencoder.py", tmp_path]
    options = ["--loss", "slicewise", "--steps", "100", "--backend", "aot_eager"]
    output = subprocess.run([*command, *options], check=True, capture_output=True, text=True).stdout
    before, after = map(float, re.search(r"distance (\S+) to (\S+),", output).groups())
    assert after < before / 4


def test_certified_plan_example_certifies_and_animates(service, tmp_path):
    output = run_example("certified_plan", service, tmp_path / "plan.gif", "--points", "700")
    assert 0 <= float(re.search(r"gap (\S+)%", output)[1]) <= 1
    assert Image.open(tmp_path / "plan.gif").n_frames == 25


def test_drift_example_names_the_day_the_column_and_the_rows(service, tmp_path):
    output = run_example("drift_monitoring", service, tmp_path / "drift.png")
    assert "drift: True, on 2027-03-18" in output
    assert "drifted columns: amount\n" in output
    assert "15 rows score above 0.9, with 15 of 15 planted" in output
