"""Each wheel, as pip builds and installs it, works from outside the checkout."""

import subprocess
import sys
import sysconfig
from importlib.metadata import distributions, version
from pathlib import Path

import slicewise
from tests.support.processes import Deployment

ROOT = Path(__file__).parents[1]


def install_wheel(source, directory):
    """Return an environment with the wheel and its dependencies, but not the editable install."""
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--no-compile"]
    command = [sys.executable, "-m", "pip", "install", *options, "--target", directory, source]
    subprocess.run(command, check=True, capture_output=True)
    return {"PYTHONPATH": f"{directory}:{sysconfig.get_path('purelib')}"}


def test_client_wheel_works_without_torch(service, tmp_path):
    environment = install_wheel(ROOT / "api", tmp_path)
    (package,) = distributions(path=[str(tmp_path)])
    assert (package.name, package.version) == ("slicewise-client", version("slicewise"))
    assert not any("torch" in name or "slicewise" in name for name in package.requires)
    code = f"""
import sys, slicewise_client
print(slicewise_client.Client("{service.url}").distance([0], [2]).distance, "torch" in sys.modules)
"""
    process = subprocess.run(
        [sys.executable, "-Sc", code], cwd=tmp_path, env=environment, capture_output=True
    )
    assert process.stdout == b"2.0 False\n", process.stderr


def test_main_wheel_runs_job_and_serves_console(tmp_path):
    environment = install_wheel(ROOT, site := tmp_path / "site")
    # Link to the identical kernels of the checkout, to reuse their compilation cache.
    for path in (kernels := site / "slicewise/backends/cpu").rglob("*.py"):
        source = Path(slicewise.__file__).parent / "backends/cpu" / path.relative_to(kernels)
        assert path.read_bytes() == source.read_bytes()
    kernels.rename(tmp_path / "installed-kernels")
    kernels.symlink_to(Path(slicewise.__file__).parent / "backends/cpu")
    launcher = (sys.executable, "-S", site / "bin/slicewise")
    with Deployment(tmp_path, launcher=launcher, environment=environment) as service:
        job = service.submit_job("distance", {"x": [0], "y": [2]})
        assert service.get_result(job).json()["cost"] == 4
        console = (ROOT / "api/slicewise_api/console").iterdir()
        for name in ("catalogue.json", *(path.name for path in console)):
            assert service.http.get(f"/console/{name}").status_code == 200
