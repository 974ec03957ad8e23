"""The manual builds, and its commands and snippets run as written."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import httpx
import ot
import pytest

from slicewise_service.settings import Settings
from tests.support.processes import (
    LoggedProcess,
    build_environment,
    find_free_port,
    require_executable,
    wait_until,
)
from tests.support.text_corpus import load_default_model

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path.read_text() for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}
BIN_DIRECTORY = Path(sys.executable).parent
PATH = f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"
# CI runs `make lint` and `make test`, and separate tests below run the others.
SKIPPED_COMMANDS = ("make ", "redis-server")
EXPECTED_OUTPUT = {
    "README": ['"distance":2.73831'],
    "cli": ["p_value", "0.001", "sport"],
    "client": ["(1000, 8)", "['A', 'B']"],
    "cohorts": ["patient4  treated"],
    "drift": ["'user_id': 'id'", "drifted_columns  plan", "exit code 3", '"p_value":'],
    "files": ['"shape":[3,3]'],
    "flows": ["-0.08333"],
    "grpc": ['"distance": 3', "(1200, 1200)"],
    "search": ["A late goal won the match\nc\n['money']\ntensor(", '"label":"sport"'],
    "shapes": ["tensor([99])"],
    "learning": ["['right']"],
    "operations": ['"distances":[[0.0,'],
}


def find_code_blocks(page, languages="sh|python"):
    return re.findall(rf"```({languages})\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in sorted(PAGES) if find_code_blocks(page) and page != "CONTRIBUTING"]
)
def test_page_snippets_run_in_order(page, service, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    for name in {"curl", "grpcurl"} & set(PAGES[page].split()):
        require_executable(name)
    if page in ("cli", "search"):
        load_default_model()
    # The README's command runs locally. Other pages use a running service, which is faster.
    settings = {"data_dir": tmp_path} if page == "README" else {"url": service.url}
    environment, namespace = build_environment(**settings) | {"PATH": PATH}, {}
    for language, code in find_code_blocks(page):
        code = code.replace("localhost:8000", service.url.removeprefix("http://"))
        code = code.replace("localhost:50051", service.grpc_address)
        code = code.replace("curl -s ", "curl -sf ")
        if language == "python":
            exec(code, namespace)
        elif not code.startswith(SKIPPED_COMMANDS):
            subprocess.run(["bash", "-eo", "pipefail", "-c", code], env=environment, check=True)
    output = capfd.readouterr().out
    expected = EXPECTED_OUTPUT.get(page, []) + [text for _, text in find_code_blocks(page, "text")]
    assert [text for text in expected if text not in output] == []


def test_site_builds_with_api_reference(tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "mkdocs.yml", tmp_path)
    subprocess.run([BIN_DIRECTORY / "zensical", "build", "--strict"], cwd=tmp_path, check=True)
    assert 'id="slicewise.distance"' in (tmp_path / "site/reference/library.html").read_text()
    navigation = (ROOT / "mkdocs.yml").read_text()
    assert [path for path in ROOT.glob("docs/*.md") if f": {path.name}" not in navigation] == []


@pytest.mark.slow
def test_distributed_mode_starts_as_documented(tmp_path):
    ((_, code),) = find_code_blocks("running")
    require_executable("redis-server")
    port, redis_port, processes = find_free_port(), str(find_free_port()), []
    environment = build_environment(data_dir=tmp_path, port=port, grpc_port=0) | {"PATH": PATH}
    try:
        for command in map(shlex.split, code.replace("6379", redis_port).splitlines()):
            if command[0] == "export":
                environment.update([command[1].split("=")])
                continue
            if command[0] == "redis-server":
                command += ["--port", redis_port, "--bind", "127.0.0.1", "--dir", tmp_path]
            log_path = tmp_path / f"{len(processes)}.log"
            processes.append(LoggedProcess(command, log_path, environment))
        processes[1].wait_for_event("slicewise is ready")
        http = httpx.Client(base_url=f"http://127.0.0.1:{port}/v1", trust_env=False)
        job = http.post("/distance", json={"x": [0], "y": [3]}, headers={"Prefer": "wait=0"})
        wait_until(lambda: http.get(f"/jobs/{job.json()['id']}/result").json().get("distance") == 3)
    finally:
        for process in reversed(processes):
            process.stop()


def test_make_serve_passes_flags(tmp_path):
    flags = f"ARGS=--port 0 --grpc-port 0 --workers 0 --data-dir {tmp_path}"
    command = [require_executable("make"), "-C", ROOT, "-o", ".venv/installed", "serve", flags]
    server = LoggedProcess(
        [*command, f"BIN={BIN_DIRECTORY}"], tmp_path / "log", build_environment()
    )
    try:
        url = server.wait_for_event("slicewise is ready")["url"]
        assert "<title>slicewise</title>" in httpx.get(url, trust_env=False).text
    finally:
        server.stop()


def test_documented_make_targets_and_benchmark_flags_exist(monkeypatch, capsys):
    """Benchmarks and fault runs take minutes, so this checks only their arguments."""
    text = "\n".join(PAGES.values())
    for arguments in set(re.findall(r"`make ([^`]+)`", text)):
        command = [require_executable("make"), "--dry-run", *shlex.split(arguments)]
        subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    for module, arguments in set(re.findall(r"python -m (benchmarks\.\w+)([^`]*)`", text)):
        monkeypatch.setattr(sys, "argv", [module, "--help"])
        with pytest.raises(SystemExit, match="0"):
            import_module(module).main()
        help_text = capsys.readouterr().out
        assert [flag for flag in re.findall(r"--\w+", arguments) if flag not in help_text] == []


def test_every_link_has_target():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?:docs/)?(?:(\w+)\.md)?(?:#([\w-]+))?\)", text):
            headings = re.findall(r"^#+ (.*)", PAGES[target or page].lower(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert anchor in ["", *anchors], (page, target)


def test_pot_page_maps_every_sliced_function():
    names = [name for name in dir(ot.sliced) + dir(ot.unbalanced) if not name.startswith("_")]
    assert [name for name in names if "sliced" in name and name not in PAGES["pot"]] == []


def test_every_metric_is_documented(service):
    service.get_result(service.submit_job("distance", {"x": [0], "y": [1]}))
    names = re.findall(r"# TYPE (slicewise_\w+)", service.http.get("/metrics").text)
    documented = set(re.findall(r"`(slicewise_\w+)`", PAGES["deployment"]))
    assert documented == {name for name in names if not name.endswith("_created")}


def test_every_setting_is_documented():
    page = PAGES["running"] + PAGES["limits"]
    assert [name for name in Settings.model_fields if f"`{name}`" not in page] == []
