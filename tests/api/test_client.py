import asyncio
import doctest
import inspect
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import slicewise as sw
import slicewise_client
from slicewise_client import AsyncClient, Client, InputError, JobError, Table, UnreachableError
from slicewise_service.operations.registry import OPERATIONS
from tests.support.oracles import compute_lp_cost
from tests.support.processes import find_free_port, require_executable, wait_until

ROOT = Path(__file__).parents[2]
LONG_FLOW = {"initial": [[0, 0], [1, 1]], "functional": [{"kind": "interaction"}], "steps": 10**6}


class RecordingTransport(httpx.HTTPTransport):
    """Records each request, and calls `inject_fault` after the server has processed it."""

    def __init__(self, inject_fault=lambda request: None):
        super().__init__()
        self.inject_fault, self.requests = inject_fault, []

    def handle_request(self, request):
        response = super().handle_request(request)
        response.read()
        self.requests.append(request)
        return self.inject_fault(request) or response


@pytest.fixture
def client(service):
    with Client(service.url, trust_env=False) as client:
        yield client


def test_arrays_and_tensors_match_library_result(client, rng):
    x, y = torch.randn(50, 3, requires_grad=True), rng.normal(size=(40, 3)).astype(">f4")
    result = client.distance(x, y, y_weights=np.arange(40), gradients=["x"], seed=np.int64(3))
    expected = sw.distance(x, y, y_weights=np.arange(40), seed=3)
    expected.cost.backward()
    assert result.distance == pytest.approx(expected.distance.item())
    assert result.gradients["x"].dtype == np.float32
    assert_allclose(result.gradients["x"], x.grad, atol=1e-7)
    matrix = client.distance_matrix([[0, 1], torch.ones(1).bfloat16()], x_weights=[[1, 3], None])
    assert matrix.distances[0, 1] == pytest.approx(
        compute_lp_cost([0, 1], [1], [1, 3], [1], 2) ** 0.5
    )


@pytest.mark.parametrize("name", [name for name in OPERATIONS if OPERATIONS[name].examples])
def test_operation_method_returns_every_result_field(client, name):
    example = next(iter(OPERATIONS[name].examples.values()))
    result = getattr(client, name.replace("-", "_"))(**example)
    assert result.model_dump().keys() == {"job", *OPERATIONS[name].result_schema.model_fields}


def test_dataframe_is_sent_as_table(client):
    frame = pd.DataFrame({"a": [0.0, 1], "b": [5, 7], "site": ["p", "q"]}, index=[9, 4])
    assert client.distance(frame[["a", "b"]], frame[["b", "a"]]).distance == 0
    assert client.embed(Table(frame, group_by="site")).x_labels == ["p", "q"]
    with pytest.raises(InputError, match="'site' contains no numbers"):
        client.distance(frame, frame)
    with pytest.raises(InputError, match="empty cell at row 2, column 'a'"):
        client.distance(pd.DataFrame({"a": pd.array([1, None], "Int64")}), [0])
    with pytest.raises(InputError, match=r"x.points\[1\]"):
        client.distance(np.ma.array([1, 2], mask=[False, True]), [0])


def test_dataframe_texts_can_be_indexed_and_searched(client):
    frame = pd.DataFrame({"text": ["cat " * 99, "dog"], "name": ["a/..", "b"]})
    vectors = {"words": np.array(["cat", "dog"]), "vectors": np.eye(2)}
    created = client.create_collection(Table(frame, text="text", id="name"), embeddings=vectors)
    assert client.search(created.id, "a cat").results[0][0].id == "a/.."
    assert client.remove_documents(created.id, ["a/.."]).size == 1
    assert [document.id for document in client.documents(created.id)] == ["b"]
    client.delete("collection", created.id)
    assert created.id not in [collection.id for collection in client.collections()]


def test_large_array_is_uploaded_once_per_content(service, client, rng):
    x, transport, before = rng.normal(size=(70_000, 2)), RecordingTransport(), client.datasets()
    with Client(service.url, transport=transport) as other_client:
        first_cost = other_client.distance(x, [[0, 0]], n_projections=2).cost
        assert other_client.distance(x.copy(), [[0, 0]], n_projections=2).cost == first_cost
        assert (
            x.nbytes < sum(len(request.read()) for request in transport.requests) < 1.01 * x.nbytes
        )
        client.delete("dataset", (temporary_dataset := client.datasets()[0]).id)
        assert temporary_dataset.expires_at
        assert other_client.distance(x, [[0, 0]], n_projections=2).cost == first_cost
        x *= 2
        assert other_client.distance(x, [[0, 0]], n_projections=2).cost == pytest.approx(
            4 * first_cost
        )
    assert client.datasets() == before


def test_dataset_expires_after_keep_seconds(client):
    expiring, permanent = client.upload([1, 2], keep_seconds=0.01), client.upload(np.arange(2))
    wait_until(lambda: expiring.id not in [dataset.id for dataset in client.datasets()])
    assert client.distance(permanent, [3, 4]).distance == 3


def test_retry_after_lost_response_creates_no_duplicate(service, client):
    def inject_fault(request):
        if len(transport.requests) % 3 == 1:
            raise httpx.ReadError("connection reset")
        return httpx.Response(502) if len(transport.requests) % 3 == 2 else None

    def count_resources():
        return np.array([len(client.datasets()), len(client.collections())])

    before, previous_job = count_resources(), client.submit("distance", x=[0], y=[1])
    with Client(
        service.url, transport=(transport := RecordingTransport(inject_fault))
    ) as other_client:
        other_client.create_collection([{"id": "a", "measure": other_client.upload([1, 2])}])
        assert other_client.wait(other_client.submit("distance", x=[0], y=[2])).distance == 2
    assert list(count_resources() - before) == [1, 1]
    assert client.jobs()[2].id == previous_job.id


@pytest.mark.parametrize("interrupted_method", ["POST", "GET"])
def test_keyboard_interrupt_cancels_job(service, client, interrupted_method):
    def inject_fault(request):
        if [sent.method for sent in transport.requests].count(
            interrupted_method
        ) == 1 and request.method == interrupted_method:
            raise KeyboardInterrupt

    previous_job = client.submit("distance", x=[0], y=[1])
    with pytest.raises(KeyboardInterrupt):
        Client(service.url, transport=(transport := RecordingTransport(inject_fault))).flow(
            **LONG_FLOW
        )
    cancelled, earlier = client.jobs(limit=2)
    assert (cancelled.state, earlier.id) == ("cancelled", previous_job.id)
    with pytest.raises(JobError, match="is cancelled"):
        client.wait(cancelled)


def test_cancelling_asyncio_task_cancels_job(service, client):
    async def cancel_flow():
        async with AsyncClient(
            service.url, progress=job_updates.put_nowait, trust_env=False
        ) as other_client:
            task = asyncio.create_task(other_client.flow(**LONG_FLOW))
            job = await job_updates.get()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            return (await other_client.job(job)).state, (
                await other_client.distance([0], [4])
            ).distance

    job_updates = asyncio.Queue()
    assert asyncio.run(cancel_flow()) == ("cancelled", 4)


def test_errors_carry_server_message_and_fields(client):
    with pytest.raises(ValueError, match="must not be negative") as exception_info:
        client.distance([0, 1], [2], x_weights=[1, -3])
    assert (exception_info.value.status, list(exception_info.value.errors)) == (
        422,
        ["x.weights[1]"],
    )
    with pytest.raises(UnreachableError, match="no response from"):
        Client(f"127.0.0.1:{find_free_port()}", trust_env=False).info()


def test_docstring_examples_pass(service, client, monkeypatch):
    monkeypatch.setenv("SLICEWISE_URL", service.url)
    # test_operation_method_returns_every_result_field already makes the calls of these examples.
    tested_names = {name.replace("-", "_") for name in OPERATIONS if OPERATIONS[name].examples}
    exports = {name: getattr(slicewise_client, name) for name in slicewise_client.__all__}
    methods = [getattr(Client, name) for name in dir(Client) if name not in tested_names]
    parser, runner = doctest.DocTestParser(), doctest.DocTestRunner()
    for item in (*exports.values(), *filter(inspect.isfunction, methods), AsyncClient.close):
        namespace = exports | {"client": client}
        runner.run(parser.get_doctest(item.__doc__ or "", namespace, item.__name__, None, None))
    assert runner.tries > 50
    assert runner.failures == 0


def test_generated_files_match_make_client(tmp_path):
    bin_variable = f"BIN={Path(sys.executable).parent}"
    make = [require_executable("make"), "-o", ".venv/installed"]
    command = [*make, "client", f"CLIENT={tmp_path}", bin_variable]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    for name in ("catalogue.json", "types.py", "operations.py"):
        assert (tmp_path / name).read_text() == (ROOT / "api/slicewise_client" / name).read_text()
