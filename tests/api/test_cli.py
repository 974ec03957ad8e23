import codecs
import contextlib
import csv
import json
import os
import pty
import signal
import subprocess
import sys
import termios

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import slicewise as sw
from slicewise_api.cli import app
from slicewise_api.tables import escape_formula
from slicewise_service.operations.registry import OPERATIONS
from tests.support.processes import SLICEWISE_COMMAND, build_environment

X, Y = [[0, 0], [1, 2], [3, 1]], [[4, 4], [5, 1]]
FILES = {
    "a.csv": "x,y\n0,0\n1,2\n3,1\n",
    "b.csv": "Survey\n\nY;X\n4,0;4\n1;5\n",
    "w.csv": "id,x,y,w\n7,0,0,1\n8,1,2,2\n9,3,1,5\n",
    "g.csv": "g,v\n=1+1,0\n\x1b[2Jb,3\n",
    "missing.csv": "x,y\n1,2\n3,n/a\n",
    "ambiguous.csv": "x;y\n1,500;2\n",
    "news.csv": "text,topic,year\ncat,pets,2023\nbank \x1b[2J,money,2024\n",
    "words.csv": "word,a,b\ncat,9,1\ndog,8,3\nbank,0,5\n",
    "note.txt": "A dog",
    "c.csv": "x,y\n0,1\n1,3\n3,2\n",
    "sheet.csv": "Age;Échantillon;Arm\n40;A;témoin\n40;b.csv;traité\n50;c;témoin\n9;d;traité\n",
}


@pytest.fixture(params=["local", "remote"])
def run_cli(request, service, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    url = None if request.param == "local" else service.url

    def invoke_cli(arguments, exit_code=0):
        environment = {"SLICEWISE_URL": url, "SLICEWISE_DATA_DIR": str(tmp_path / "data")}
        result = CliRunner().invoke(app, arguments, env=environment, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return invoke_cli


def test_distance_of_two_files_matches_library_and_saves_plot(run_cli, tmp_path):
    distance = run_cli("distance a.csv b.csv --p 1 --json --plot d.png")["distance"]
    assert distance == pytest.approx(sw.distance(X, Y, p=1).distance.item())
    assert Image.open("d.png").format == "PNG"
    weighted_distance = run_cli("distance w.csv:x,y b.csv --x-weight-column W --json")["distance"]
    assert weighted_distance == pytest.approx(
        sw.distance(X, Y, x_weights=[1, 2, 5]).distance.item()
    )
    assert "distance        3\n" in run_cli("distance 0,1 3,4")
    assert not (tmp_path / "data").exists()


def test_spec_shorthand_builds_spaces_distributions_and_terms(run_cli):
    assert run_cli("distance 23 1 --space circle --period 24 --json")["distance"] == pytest.approx(
        2
    )
    product = "--space product --factors euclidean,size=1 --factors euclidean,size=1"
    assert run_cli(f"distance a.csv a.csv {product} --json")["distance"] == 0
    assert run_cli("distance a.csv b.csv --unbalanced suot,rho=[2,null] --json")["rho"] == [2, None]
    potential = "potential,distribution={gaussian,mean=[5,-5]}"
    run_cli(
        f"flow gaussian,mean=[0,0] --n-points 4 --functional {potential} --steps 40 -o moved.npy"
    )
    np.testing.assert_allclose(np.load("moved.npy"), [[5, -5]] * 4, atol=1e-2)


def test_compare_pairs_accepts_uniform_distribution(run_cli):
    result = run_cli("compare-pairs [[0.3],[0,0.5]] --y uniform --space circle --json")
    assert result["costs"] == pytest.approx([1 / 12, 1 / 48])


def test_plan_exports_images_and_interpolation(run_cli):
    run_cli("plan 0,2 10,20 --mapped-points -o images.npy")
    assert np.load("images.npy").ravel().tolist() == [10, 20]
    assert "t0 x" in run_cli("plan a.csv b.csv --times 0.5 --plot plan.gif")
    assert Image.open("plan.gif").n_frames == 25


def test_flow_preserves_column_names_and_saves_gif(run_cli):
    run_cli("flow b.csv --target a.csv --steps 4 --output moved.csv --plot flow.gif")
    assert (
        run_cli("distance moved.csv a.csv --json")["cost"]
        < run_cli("distance b.csv a.csv --json")["cost"] / 4
    )
    assert Image.open("flow.gif").n_frames == 40


def test_labels_are_escaped_in_csv_and_terminal(run_cli, tmp_path):
    assert "\x1b" not in run_cli("distance-matrix g.csv --group-by g")
    run_cli("distance-matrix g.csv --group-by g -o m.csv")
    rows = list(csv.reader((tmp_path / "m.csv").read_text().splitlines()))
    assert (rows[0][:2], rows[1]) == (["name", "'=1+1"], ["'=1+1", "0.0", "3.0"])
    run_cli("distance-matrix a.csv --y a.csv --y b.csv -o m.npz")
    assert np.load("m.npz")["distances"].shape == (1, 2)
    assert list(np.load("m.npz")["y_labels"]) == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("@a", "'@a"),
        (" +a", "' +a"),
        ("a;=b", "a;'=b"),
        ("-1.5", "-1.5"),
        ("a-b", "a-b"),
        ("-1+a", "'-1+a"),
    ],
)
def test_escape_formula_prefixes_only_formulas(name, expected):
    assert escape_formula(name) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("distance a.csv none.csv", "none.csv: No such file"),
        (
            "distance a.csv missing.csv",
            "missing.csv has 'n/a', which is not a finite number, at line 3",
        ),
        ("distance w.csv a.csv", "w.csv: --columns must list the coordinates, because column 'id'"),
        ("distance ambiguous.csv a.csv", "add --decimal=point or --decimal=comma"),
        ("distance a.csv b.csv --n-projections 0", "--n-projections must be an integer"),
        ("distance a.csv b.csv --space poincare", "a.csv: point 2 has norm"),
        ("distance 0 1 --weight-column w", "--weight-column does not apply"),
        ("distance-matrix a.csv", "--group-by or --histogram-by"),
        ("distance a.csv b.csv --plot d.bmp", ".png, .svg"),
        ("distance 0 1 --period 24", "--period requires --space"),
        ("jobs get 1", "there is no job '1'"),
    ],
)
def test_error_message_names_files_and_flags(run_cli, arguments, message):
    assert message in run_cli(arguments, exit_code=2)


def test_collections_and_datasets_persist_between_commands(run_cli):
    collection = run_cli(
        "collections create news.csv --text text --label topic --embeddings words.csv "
        "--metadata year --name News --json"
    )
    output = run_cli(f"search {collection['id']} cat the --filter '{{\"year\": 2024}}' -o hits.npy")
    assert "queries[1] was skipped" in output
    assert np.load("hits.npy").shape == (1, 3)
    output = run_cli(f"search {collection['id']} cat --filter '{{\"year\": 2024}}'")
    assert output.split()[-3:] == ["2024", "bank", "[2J"]
    assert "must be a JSON object" in run_cli(f"search {collection['id']} cat --filter year=1", 2)
    assert "year=2023" in run_cli(f"collections document {collection['id']} 1")
    assert run_cli(f"collections refit {collection['id']} --json")["size"] == 2
    assert "News" in run_cli("collections list")
    run_cli(f"collections add {collection['id']} note.txt")
    assert run_cli(f"search {collection['id']} dog --json")["results"][0][0]["id"] == "note.txt"
    assert "pets" in run_cli(f"classify {collection['id']} --file note.txt --k 1")
    assert "note.txt" in run_cli(f"collections documents {collection['id']}")
    run_cli(f"collections delete {collection['id']}")
    assert collection["id"] not in run_cli("collections list")
    dataset_id = run_cli("datasets upload w.csv --json")["id"]
    assert run_cli(f"distance dataset:{dataset_id}:x,y a.csv --json")["distance"] == 0


def test_cohort_saves_its_map_its_barycenters_and_its_plot(run_cli, tmp_path):
    run_cli(
        "cohort a.csv b.csv c.csv --sample-sheet sheet.csv -o map.csv"
        " --barycenters mean.csv --plot p.png"
    )
    assert (tmp_path / "map.csv").read_bytes().startswith(codecs.BOM_UTF8)
    rows = list(csv.DictReader((tmp_path / "map.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["name"], row["group"]) for row in rows] == [
        ("a", "témoin"),
        ("b", "traité"),
        ("c", "témoin"),
    ]
    assert float(rows[0]["b"]) == pytest.approx(sw.distance(X, Y).distance.item())
    points = list(csv.reader((tmp_path / "mean.csv").read_text("utf-8-sig").splitlines()))
    assert points[0] == ["group", "x", "y", "weight"]
    control = sorted([float(x), float(y)] for group, x, y, _ in points if group == "témoin")
    np.testing.assert_allclose(control, np.add(X, [0, 0.5]), atol=0.02)
    assert Image.open("p.png").format == "PNG"
    assert run_cli("cohort a.csv b.csv c.csv --sample-sheet sheet.csv,group=age --json")[
        "groups"
    ] == [
        "40",
        "40",
        "50",
    ]
    assert "sheet.csv has no row for 'w'" in run_cli(
        "cohort a.csv w.csv --columns x,y --sample-sheet sheet.csv", 2
    )


def test_error_in_a_positional_input_names_its_files(run_cli):
    output = run_cli("pca a.csv b.csv c.csv", 2)
    assert "a.csv" in output
    assert "--measures" not in output
    assert "pass --text COLUMN" in run_cli("collections create news.csv", 2)


def test_max_aggregate_prints_its_direction(run_cli):
    assert (
        run_cli("distance [[0,0]] [[3,4]] --aggregate max").replace("-", "").endswith("0.6, 0.8\n")
    )


def test_detached_job_result_can_be_retrieved(service):
    def run_cli(arguments):
        return CliRunner().invoke(app, f"{arguments} --url {service.url}").stdout

    job = run_cli("distance 0 2 --detach").strip()
    assert json.loads(run_cli(f"jobs result {job} --json"))["distance"] == 2
    assert job in run_cli("jobs list")


@pytest.mark.filterwarnings("error:The parameter")  # two options with one flag
@pytest.mark.parametrize("name", OPERATIONS)
def test_every_request_field_is_an_argument_or_option(name):
    text = CliRunner().invoke(app, [name, "--help"], catch_exceptions=False).stdout
    for field in OPERATIONS[name].request_schema.model_fields:
        assert f"--{field.replace('_', '-')}" in text or field.upper() in text.split("\n\n")[0]


def test_help_imports_no_slow_module():
    command = [sys.executable, "-X", "importtime", *SLICEWISE_COMMAND[1:], "flow", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert imported & {"click", "torch", "numpy", "pydantic", "httpx"} == {"click"}


@pytest.mark.parametrize("remote", [False, True])
def test_terminal_shows_progress_and_sigint_stops_operation(service, remote):
    primary_fd, secondary_fd = pty.openpty()
    termios.tcsetwinsize(secondary_fd, (24, 100))
    arguments = ["flow", "0,1", "--functional", "interaction", "--steps", "1000000"]
    command = [*SLICEWISE_COMMAND, *arguments]
    # A background shell ignores SIGINT. `preexec_fn` could reset it, but is not thread-safe.
    command = ["env", "--default-signal=INT", *command, *["--url", service.url] * remote]
    process = subprocess.Popen(command, stderr=secondary_fd, env=build_environment())
    os.close(secondary_fd)
    try:
        output = b""
        while b"%|" not in output:
            try:
                output += os.read(primary_fd, 1000)
            except OSError:
                pytest.fail(f"the process exited with {process.wait(60)} after printing {output!r}")
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(OSError):
            while chunk := os.read(primary_fd, 1000):
                output += chunk
        assert process.wait(60) == 130
    finally:
        process.kill()
        os.close(primary_fd)
    assert b"Traceback" not in output
    if remote:
        assert service.http.get("/v1/jobs").json()["jobs"][0]["state"] == "cancelled"


def test_drift_sets_the_exit_code_and_names_the_column(run_cli, tmp_path):
    rows = [f"{index},{index * 7 % 10},{'ab'[index % 3 > 0]}" for index in range(90)]
    (tmp_path / "old.csv").write_text("\n".join(["id,size,plan", *rows]))
    (tmp_path / "new.csv").write_text("\n".join(["id,size,plan", *rows]).replace(",b", ",=c"))
    model = run_cli("fit-reference old.csv --json")["model"]
    assert "drift_detected   False" in run_cli(f"detect-drift {model} old.csv")
    output = run_cli(f"detect-drift {model} new.csv -o drift.csv --plot drift.png", exit_code=3)
    assert "drifted_columns  plan" in output
    assert (tmp_path / "drift.csv").read_text().splitlines()[1].endswith(",'=c")
    assert "a.csv must have the reference's column 'size'" in run_cli(
        f"detect-drift {model} a.csv", 2
    )
