"""Sentence models, with a tiny random network, in a directory and on a mock hub."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import constants

import slicewise as sw
from slicewise.retrieval import model_hub, sentence_models
from slicewise_service.collections.store import CollectionRepository
from slicewise_service.collections.tenant_scope import TenantCollections
from slicewise_service.settings import Settings
from slicewise_service.storage.blobs.filesystem import FileSystemBlobStore
from tests.support import text_corpus
from tests.support.tasks import prepare_operation, run_operation

RECORDS = text_corpus.generate_records(np.random.default_rng(0), 50)
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *text_corpus.WORDS]
OLD_COMMIT, NEW_COMMIT = "a" * 40, "b" * 40

#: Run by `test_forward_passes_in_a_new_process`. In a process that has run other tests,
#: transformers can leave a loaded model's position ids uninitialized; the cause is unknown.
needs_new_process = pytest.mark.slow


def test_forward_passes_in_a_new_process(tmp_path):
    command = [sys.executable, "-m", "pytest", "-m", "slow", f"--basetemp={tmp_path}", __file__]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, "5 passed" in process.stdout) == (0, True), process.stdout


def save_model(directory, seed):
    """Return a function that embeds one text without Sentence Transformers."""
    import transformers  # slow, and every test process imports this module
    from sentence_transformers import SentenceTransformer

    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = transformers.BertConfig(vocab_size=len(TOKENS), num_attention_heads=2, **sizes)
    network = transformers.BertModel(config).eval()
    network.save_pretrained(source := directory.with_suffix(".source"))
    transformers.BertTokenizer({token: k for k, token in enumerate(TOKENS)}).save_pretrained(source)
    SentenceTransformer(str(source), device="cpu").save(str(directory), create_model_card=False)

    def embed_text(text):
        rows = [2, *map(TOKENS.index, text.split()[:126]), 3]
        vector = network(torch.tensor([rows])).last_hidden_state[0].mean(0).detach().numpy()
        return vector / np.linalg.norm(vector)

    return embed_text


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The directory and the reference function of each commit."""
    root, commits = tmp_path_factory.mktemp("models"), enumerate([OLD_COMMIT, NEW_COMMIT])
    return {commit: (root / commit, save_model(root / commit, seed)) for seed, commit in commits}


@pytest.fixture
def use_hub(monkeypatch, tmp_path):
    def set_endpoint(port):
        endpoint = f"http://127.0.0.1:{port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(model_hub, "HUB_TIMEOUT_SECONDS", 1)
    sentence_models._load_network.cache_clear()
    return set_endpoint


@pytest.fixture
def hub(models, use_hub, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            commit = next((name for name in models if name in self.path), server.main_commit)
            directory, status = models[commit][0], server.status
            if self.path.startswith("/api/"):
                files = (path for path in directory.rglob("*") if path.is_file())
                names = [*(str(path.relative_to(directory)) for path in files), "code.py"]
                siblings = [{"rfilename": name} for name in names]
                body = json.dumps({"id": "lab/tiny", "sha": commit, "siblings": siblings}).encode()
            else:
                body = (directory / self.path.split("/", 5)[5]).read_bytes()
            self.send_response(status)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.main_commit, server.status = OLD_COMMIT, 200
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        use_hub(server.server_port)
        monkeypatch.setattr(model_hub, "HUB_TIMEOUT_SECONDS", 60)
        yield server
        server.shutdown()


def compute_scores(embed_text, records, query):
    (hits,) = text_corpus.build_collection(records).search([query], k=len(records)).results
    cosines = {hit.id: max(0, embed_text(hit.text) @ embed_text(query)) for hit in hits}
    return {hit.id: (hit.score + cosines[hit.id]) / 2 for hit in hits}


@needs_new_process
@pytest.mark.parametrize("query", ["w1 w70", " ".join(text_corpus.WORDS)], ids=["short", "long"])
def test_score_is_the_mean_of_the_word_score_and_the_cosine(models, query):
    directory, embed_text = models[OLD_COMMIT]
    collection = text_corpus.build_collection(RECORDS[:20], sentence_model=directory)
    collection.add(text_corpus.to_documents([{"id": "skipped", "text": "?"}, *RECORDS[20:]]))
    collection.remove(["d0"])
    expected = compute_scores(embed_text, RECORDS[1:], query)
    _, hits = collection.search(["the", query], k=3).results
    assert [hit.id for hit in hits] == sorted(expected, key=expected.get, reverse=True)[:3]
    assert [hit.score for hit in hits] == pytest.approx([expected[hit.id] for hit in hits], 1e-5)
    assert collection.evaluate(k=3, rerank="hybrid").accuracy > 0.6


@needs_new_process
def test_uninitialized_position_ids_are_rejected(models, monkeypatch):
    monkeypatch.setattr(
        import_module("transformers.initialization"), "copy_", lambda tensor, _: tensor.zero_()
    )
    sentence_models._load_network.cache_clear()
    with pytest.raises(RuntimeError, match="position_ids"):
        text_corpus.build_collection(RECORDS[:1], sentence_model=models[OLD_COMMIT][0])


def test_changed_directory_is_rejected(models, tmp_path):
    shutil.copytree(models[OLD_COMMIT][0], directory := tmp_path / "model")
    collection = text_corpus.build_collection([], sentence_model=directory)
    shutil.copy(models[NEW_COMMIT][0] / "model.safetensors", directory)
    with pytest.raises(sw.InputError, match="has changed since"):
        collection.add(text_corpus.to_documents(RECORDS[:1]))


@pytest.mark.parametrize(
    ("entry", "commit"), [("lab/tiny", OLD_COMMIT), (f"lab/tiny@{NEW_COMMIT}", NEW_COMMIT)]
)
@needs_new_process
def test_stored_collection_keeps_its_revision_on_a_new_worker(models, hub, tmp_path, entry, commit):
    def connect_tenant():
        blobs = FileSystemBlobStore(tmp_path / "data")
        return TenantCollections(CollectionRepository(blobs, Settings(sentence_models=entry)), "t")

    embeddings = text_corpus.INLINE_EMBEDDINGS | {"sentence_model": "lab/tiny"}
    request = {"documents": RECORDS, "embeddings": embeddings}
    collection_id = run_operation("create-collection", request, connect_tenant())["id"]
    info = connect_tenant().open_collection(collection_id).info
    assert info.sentence_model == f"lab/tiny@{commit}"

    shutil.rmtree(tmp_path / "hub")
    sentence_models._load_network.cache_clear()
    hub.main_commit = OLD_COMMIT if commit == NEW_COMMIT else NEW_COMMIT
    request = {"collection": collection_id, "queries": ["w5"], "k": 1}
    ((hit,),) = run_operation("search", request, connect_tenant())["results"]
    expected = compute_scores(models[commit][1], RECORDS, "w5")
    assert hit["score"] == pytest.approx(max(expected.values()), 1e-5)

    hub.status = 503  # the cache has the model by now
    sentence_models._load_network.cache_clear()
    assert run_operation("search", request, connect_tenant())["results"] == [[hit]]
    for rerank, requires_job in (("hybrid", True), ("wmd", False)):
        task = prepare_operation("search", request | {"rerank": rerank}, connect_tenant())
        assert task.workload.requires_job == requires_job


@pytest.mark.parametrize("failure", ["refuses the connection", "hangs", "answers 403"])
@pytest.mark.parametrize("option", ["sentence_model", "embeddings"])
def test_unavailable_hub_gives_an_error_with_a_hint(hub, use_hub, monkeypatch, failure, option):
    hub.status = 403
    options = {"embeddings": sw.WordVectors(["a"], [[1]]), option: "lab/tiny"}
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        if failure == "hangs":
            listener.listen()
            monkeypatch.setattr(model_hub, "HUB_TIMEOUT_SECONDS", 0.2)
        if failure != "answers 403":
            use_hub(listener.getsockname()[1])
        with pytest.raises(sw.InputError, match="a directory that contains") as error:
            sw.Collection(**options)
    assert ("Timeout" in str(error.value)) == (failure == "hangs")


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(sentence_models, "find_spec", lambda _: None)
    with pytest.raises(sw.InputError, match=r"slicewise\[sentence\]"):
        text_corpus.build_collection([], sentence_model="lab/tiny")


def test_word_vectors_are_the_same_with_the_latest_tokenizers(models):
    """The extra holds tokenizers at 0.23, whereas an installation without it gets 1.0."""
    if not (overlay := Path(sys.prefix, "latest-tokenizers")).exists():
        (pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip)("run make test")
    script = (
        "import sys, tokenizers, slicewise as sw; vectors = sw.WordVectors.from_model(sys.argv[1]);"
        "print(tokenizers.__version__[0], vectors.build_vocabulary(['w3', 'zebra', 'w0']).rows)"
    )
    command = [sys.executable, "-c", script, models[OLD_COMMIT][0]]
    environment = os.environ | {"PYTHONPATH": str(overlay)}
    assert subprocess.check_output(command, env=environment, text=True) == "1 [8 5]\n"
    vectors = sw.WordVectors.from_model(models[OLD_COMMIT][0])
    assert vectors.build_vocabulary(["w3", "zebra", "w0"]).rows.tolist() == [8, 5]
