"""Collections over REST and gRPC."""

import os
import signal

import numpy as np
import pytest
from google.protobuf.empty_pb2 import Empty

from slicewise.v1 import collections_pb2, search_pb2
from slicewise.v1.jobs_pb2 import WaitRequest
from tests.api.test_problems import assert_problem
from tests.library.retrieval.test_tokenization import FILES
from tests.support import text_corpus
from tests.support.messages import expect_rpc_error, pack_array, unpack_array
from tests.support.processes import Deployment, find_free_port, wait_until

RECORDS = text_corpus.generate_records(np.random.default_rng(0), 45)
WAIT_HEADERS = {"Prefer": "wait=100"}


def post_collection(deployment, path, **request):
    response = deployment.http.post(f"/v1/collections{path}", json=request, headers=WAIT_HEADERS)
    assert response.status_code == 200, response.text
    return response.json()


def create_collection(deployment, documents=RECORDS, **options):
    request = {"documents": documents, "embeddings": text_corpus.INLINE_EMBEDDINGS} | options
    return "/" + post_collection(deployment, "", **request)["id"]


@pytest.fixture(scope="module")
def collection_path(service):
    return create_collection(service)


def test_collection_lifecycle_over_rest(service):
    documents = [RECORDS[0], {"id": 7, "text": "w2", "label": 3}, {"id": "a/b ü", "text": "w3"}]
    path = create_collection(service, documents)
    url, http = f"/v1/collections{path}", service.http
    added = post_collection(
        service, f"{path}/documents", documents=[RECORDS[0], {"id": "x", "text": "?"}]
    )
    assert added.items() >= {"size": 3, "added": 0, "replaced": 1, "skipped": ["x"]}.items()
    listing = http.get(f"{url}/documents?limit=1").json()
    assert listing == {"documents": [{"id": "7", "label": 3, "n_points": 1}]}
    assert http.delete(f"{url}/documents/a/b ü").status_code == 204
    assert_problem(http.delete(f"{url}/documents/a/b ü"), 404, message="no document")
    assert post_collection(service, f"{path}/remove", ids=["d0", "never"])["removed"] == 1
    assert post_collection(service, f"{path}/classify", queries=[{"text": "w9"}])["labels"] == [3]
    info = http.get(url).json()
    assert info.items() >= {"size": 1, "kind": "text", "n_projections": 64}.items()
    assert http.get("/v1/collections").json()["collections"][0] == info
    assert http.delete(url).status_code == 204
    assert_problem(http.post(f"{url}/search", json={"queries": ["w1"]}), 404, message="collection")
    assert not (service.data_directory / f"collection-parts/default{path}").exists()


def test_rest_results_match_library(service, collection_path):
    library, queries = text_corpus.build_collection(RECORDS), [RECORDS[3]["text"], "w5 w77"]
    result = post_collection(
        service, f"{collection_path}/search", queries=[{"text": text} for text in queries], k=3
    )
    assert result["results"] == [
        [*map(vars, hits)] for hits in library.search(queries, k=3).results
    ]
    assert result["results"][0][0].items() >= RECORDS[3].items()
    assert post_collection(service, f"{collection_path}/classify", queries=queries) == vars(
        library.classify(queries)
    )
    assert (
        post_collection(service, f"{collection_path}/evaluate")["accuracies"]
        == library.evaluate().accuracies
    )
    matrix = post_collection(service, f"{collection_path}/distance-matrix", method="wmd")[
        "distances"
    ]
    assert np.allclose(matrix, library.distance_matrix(method="wmd").distances, atol=1e-6)


def test_grpc_supports_every_collection_operation(service):
    rpc = service.rpc
    embeddings = {"words": text_corpus.WORDS, "vectors": pack_array(text_corpus.VECTORS)}
    request = collections_pb2.CreateCollectionRequest(
        documents=RECORDS[:5], embeddings=embeddings, max_reply_bytes=1
    )
    initial_count = len(rpc.ListCollections(Empty()).collections)
    name = rpc.CreateCollection(request).result.id
    id_request = collections_pb2.CollectionRequest(id=name)
    assert len(rpc.ListCollections(Empty()).collections) == initial_count + 1
    rpc.AddDocuments(collections_pb2.AddDocumentsRequest(collection=name, documents=RECORDS[5:9]))
    rpc.RemoveDocuments(collections_pb2.RemoveDocumentsRequest(collection=name, ids=["d0"]))
    post_collection(
        service, f"/{name}/documents", documents=[{"id": "n", "text": "w1", "label": 5}]
    )
    assert (rpc.GetCollection(id_request).size, rpc.GetCollection(id_request).space.kind) == (
        9,
        "euclidean",
    )
    page = rpc.ListDocuments(collections_pb2.ListDocumentsRequest(id=name, offset=8)).documents
    assert [(item.id, item.label) for item in page] == [("n", "5")]

    query = {"collection": name, "queries": [{"text": "w1"}, {"text": "?"}], "k": 1}
    result = rpc.Search(search_pb2.SearchRequest(**query, matches=True)).result
    assert (result.results[0].hits[0].matches[0].word, result.results[1].hits) == ("w1", [])
    job = rpc.Search(search_pb2.SearchRequest(**query, matches=True, wait_seconds=0)).job
    assert rpc.GetResult(WaitRequest(id=job.id, wait_seconds=100)).search == result
    assert rpc.Classify(search_pb2.ClassifyRequest(**query)).result.labels == ["5", ""]
    evaluation = rpc.Evaluate(search_pb2.EvaluateRequest(collection=name, wait_seconds=100)).result
    assert "n" in [mistake.id for mistake in evaluation.mistakes]
    matrix = rpc.CollectionMatrix(search_pb2.CollectionMatrixRequest(collection=name)).result
    assert unpack_array(matrix.distances).shape == (9, 9)
    rpc.DeleteCollection(id_request)
    with expect_rpc_error("NOT_FOUND"):
        rpc.Search(search_pb2.SearchRequest(**query))


def test_texts_and_metadata_round_trip_between_both_protocols(service):
    rpc, text = service.rpc, "w1 <b>\0\x1b[2J\r\n🙂"
    metadata = {"year": 2024, "price": 0.5, "new": True, "dataset": "train", "code": "007"}
    documents = [{"id": "a/b", "text": text, "metadata": metadata}, *RECORDS]
    embeddings = {"words": text_corpus.WORDS, "vectors": pack_array(text_corpus.VECTORS)}
    request = collections_pb2.CreateCollectionRequest(
        documents=documents, embeddings=embeddings, name="News", wait_seconds=0
    )
    job = rpc.CreateCollection(request).job
    name = rpc.GetResult(WaitRequest(id=job.id, wait_seconds=100)).create_collection.id
    info = service.http.get(f"/v1/collections/{name}").json()
    assert (info["name"], info["store_text"]) == ("News", True)
    stored = service.http.get(f"/v1/collections/{name}/documents/a/b").json()
    assert (stored["text"], repr(stored["metadata"])) == (
        text,
        repr(dict(sorted(metadata.items()))),
    )
    message = rpc.GetDocument(collections_pb2.GetDocumentRequest(collection=name, id="a/b"))
    assert (message.text, dict(message.metadata)) == (text, metadata)
    assert_problem(
        service.http.get(f"/v1/collections/{name}/documents/c"), 404, message="no document"
    )

    conditions = {"year": {"gte": 2000, "in": [2024]}, "dataset": "train", "missing": None}
    ((expected,),) = post_collection(service, f"/{name}/search", queries=["w2"], filter=conditions)[
        "results"
    ]
    query = {"collection": name, "queries": [{"text": "w2"}], "filter": conditions}
    job = rpc.Search(search_pb2.SearchRequest(**query, wait_seconds=0)).job
    (hit,) = rpc.GetResult(WaitRequest(id=job.id, wait_seconds=100)).search.results[0].hits
    assert (
        (hit.text, dict(hit.metadata))
        == (expected["text"], expected["metadata"])
        == (text, metadata)
    )
    assert hit.score == pytest.approx(expected["score"])
    with expect_rpc_error("INVALID_ARGUMENT"):
        rpc.Search(search_pb2.SearchRequest(**query | {"filter": {"year": np.nan}}))
    refit = collections_pb2.RefitCollectionRequest(collection=name, wait_seconds=100)
    assert rpc.RefitCollection(refit).result.size == len(documents)


def test_text_is_not_written_to_storage_without_store_text(service):
    path = create_collection(service, [{"id": 1, "text": "w1 confidential"}], store_text=False)
    assert (
        post_collection(service, f"{path}/search", queries=["w1"])["results"][0][0]["text"] is None
    )
    files = list((service.data_directory / f"collection-parts/default{path}").glob("*.safetensors"))
    assert files
    assert not any(b"confidential" in file.read_bytes() for file in files)


@pytest.mark.parametrize(
    "content",
    [
        "text,year,zip,price,new,site\nw1,2024,01234,1.5,true,a\nw2,,99999,2,false,7\n",
        "Stock\n\nTEXT;Year;Zip;Price;New;Site\r\nw1;2024;01234;1,50;TRUE;a\r\nw2;N/A;99999;2,0;FALSE;7\r\n",
    ],
)
def test_metadata_columns_keep_their_types(service, content):
    dataset = service.http.post("/v1/datasets", content=content).json()["id"]
    table = {
        "dataset": dataset,
        "text": "text",
        "metadata": ["year", "zip", "price", "new", "site"],
    }
    path = create_collection(service, [{"table": table}])
    documents = [
        service.http.get(f"/v1/collections{path}/documents/{row}").json() for row in (1, 2)
    ]
    assert [repr(document["metadata"]) for document in documents] == [
        repr({"year": 2024, "zip": "01234", "price": 1.5, "new": True, "site": "a"}),
        repr({"zip": "99999", "price": 2, "new": False, "site": "7"}),
    ]


def test_group_has_the_metadata_that_its_rows_share(service):
    content = "site,v,year,day\na,0,2020,1\nb,5,2021,1\na,1,2020,2\n"
    table = {
        "dataset": service.http.post("/v1/datasets", content=content).json()["id"],
        "group_by": "site",
    }
    request = {"documents": [{"table": table | {"metadata": ["year", "day"]}}]}
    response = service.http.post("/v1/collections", json=request)
    assert_problem(response, 422, "documents[0].table.metadata.day", "differs")
    documents = [{"table": table | {"metadata": ["year"], "without": ["day"]}}]
    path = create_collection(service, documents, embeddings=None)
    stored = service.http.get(f"/v1/collections{path}/documents/a").json()
    assert (stored["points"], stored["metadata"]) == ([[0], [1]], {"year": 2020})


@pytest.mark.parametrize("name", ["glove", "fastText", "word2vec", "table"])
def test_uploaded_vectors_outlive_their_dataset(service, name):
    content = FILES.get(name, "x;Word;y\n1,5;1990;0\n0;naïve;2\n")
    dataset = service.http.post("/v1/datasets", content=content).json()["id"]
    documents = [{"id": word, "text": word} for word in ("1990", "NAÏVE")]
    path = create_collection(service, documents, embeddings={"dataset": dataset})
    service.http.delete(f"/v1/datasets/{dataset}")
    (hits,) = post_collection(service, f"{path}/search", queries=["naïve"], rerank="wmd")["results"]
    assert [(hit["id"], hit["distance"] > 1) for hit in hits] == [("NAÏVE", False), ("1990", True)]


def test_query_table_latitude_and_longitude_are_matched_by_name(service):
    space, coordinates = {"kind": "sphere", "coordinates": "lat_lon"}, ([[10, 80]], [[80, 10]])
    documents = [{"id": k, "measure": points} for k, points in enumerate(coordinates)]
    path = create_collection(service, documents, embeddings=None, space=space)
    table = service.http.post("/v1/datasets", content="lon,lat\n80,10\n").json()["id"]
    result = post_collection(service, f"{path}/search", queries=[{"measure": {"dataset": table}}])
    assert result["results"][0][0]["id"] == "0"


def test_retry_with_idempotency_key_creates_one_collection(service):
    request = {"documents": [{"id": 1, "measure": [0]}]}
    key = WAIT_HEADERS | {"Idempotency-Key": "once"}
    first, second = (service.http.post("/v1/collections", json=request, headers=key) for _ in "12")
    assert first.json()["id"] == second.json()["id"]


def test_default_model_is_used_without_embeddings_and_stored_once(service):
    text_corpus.load_default_model()
    documents = [
        {"id": "sport", "text": "A late goal won the match"},
        {"id": "tax", "text": "Taxes rose"},
    ]
    path = create_collection(service, documents, embeddings=None)
    result = post_collection(service, f"{path}/search", queries=[{"text": "football victory"}])
    assert result["results"][0][0]["id"] == "sport"
    create_collection(
        service, documents, embeddings={"model": "sentence-transformers/all-MiniLM-L6-v2"}
    )
    assert len(list(service.data_directory.glob("text-models/*"))) == 1


LONG_TEXT = " ".join(text_corpus.WORDS) * 10_000


@pytest.mark.parametrize(
    ("action", "request_", "status", "field", "message"),
    [
        ("", {"embeddings": {"model": "/etc"}}, 422, "embeddings.model", "text_models"),
        ("", {"embeddings": {"words": ["a"]}}, 422, "embeddings", "words and vectors"),
        ("", {"embeddings": {"dataset": "none"}}, 422, "embeddings.dataset", "does not exist"),
        ("", {"documents": [RECORDS[0], RECORDS[0]]}, 422, "documents[1].id", "documents[0]"),
        ("", {"documents": [{"id": 1, "txt": "a"}]}, 422, "documents[0].txt", "'text'"),
        ("", {"documents": [{"id": True, "text": "a"}]}, 422, "documents[0].id", "integer"),
        ("", {"documents": RECORDS, "n_projections": 900_000}, 413, "documents", "memory"),
        ("/documents", {"documents": [{"id": 1, "measure": [0]}]}, 422, "documents[0].measure", ""),
        ("/search", {}, 422, "queries", "required"),
        ("/search", {"queries": [{}]}, 422, "queries[0]", "either"),
        ("/search", {"queries": ["w1"], "k": 0}, 422, "k", "at least 1"),
        ("/search", {"queries": [LONG_TEXT], "rerank": "uot"}, 200, None, ""),
        ("/search", {"queries": ["w1"] * 100_001}, 422, "queries", "batches"),
        (
            "/search",
            {"queries": ["w1"] * 90_000, "matches": True, "k": 45},
            413,
            "queries",
            "memory",
        ),
        (
            "/search",
            {"queries": ["w1"], "filter": {"a": {"$in": [1]}}},
            422,
            "filter.a.$in",
            "'in'",
        ),
        (
            "/search",
            {"queries": [{"text": "w1", "metadata": {"$array": "0"}}]},
            422,
            "queries[0].metadata",
            "'$'",
        ),
        (
            "/documents",
            {"documents": [{"id": 1, "text": "w1", "metadata": {"a": [1]}}]},
            422,
            "documents[0].metadata.a",
            "a string",
        ),
        (
            "",
            {"embeddings": {"sentence_model": "/etc"}},
            422,
            "embeddings.sentence_model",
            "sentence_models",
        ),
        ("/evaluate", {"documents": []}, 422, "documents", "empty"),
        ("/distance-matrix", {"method": "none"}, 422, "method", "sliced"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_request_names_field(
    service, collection_path, action, request_, status, field, message
):
    url = f"/v1/collections{collection_path if action else ''}{action}"
    response = service.http.post(url, json=request_, headers=WAIT_HEADERS)
    assert response.status_code == status, response.text
    if field:
        assert_problem(response, status, field, message)


@pytest.mark.slow
def test_batch_is_shared_by_two_workers_and_survives_killed_processes(tmp_path, rng):
    offline_environment = {
        "HF_ENDPOINT": f"http://127.0.0.1:{find_free_port()}",
        "HF_HOME": str(tmp_path / "hub"),
    }
    with Deployment(
        tmp_path, "distributed", environment=offline_environment, lease_seconds=4
    ) as deployment:
        second = deployment.start_process("worker", "--threads", "1")
        offline_response = deployment.http.post(
            "/v1/collections", json={"documents": RECORDS}, headers=WAIT_HEADERS
        )
        assert_problem(offline_response, 422, "embeddings.model", "words and vectors")
        path = create_collection(deployment)
        queries = [item["text"] for item in text_corpus.generate_records(rng, 700)]
        second.wait_for_event("worker ready")
        job = deployment.submit_job(f"collections{path}/classify", {"queries": queries})

        def list_workers():
            events = deployment.read_events("work item completed")
            return {event["worker"] for event in events if event["job"] == job}

        wait_until(lambda: len(list_workers()) == 2)
        os.kill(second.wait_for_event("worker ready")["pid"], signal.SIGKILL)
        post_collection(deployment, f"{path}/remove", ids=[item["id"] for item in RECORDS[:40]])
        assert (
            deployment.get_result(job).json()["labels"]
            == text_corpus.build_collection(RECORDS).classify(queries).labels
        )

        deployment.gateway.process.kill()
        deployment.redis.kill()
        deployment.gateway = deployment.start_process("serve", "--port", "0", "--grpc-port", "0")
        deployment.connect_clients()
        assert len(post_collection(deployment, f"{path}/search", queries=["w1"])["results"][0]) == 5


@pytest.mark.parametrize("starts_empty", [False, True])
def test_query_table_is_aligned_with_first_table(service, starts_empty):
    first, permuted = (
        {"dataset": service.http.post("/v1/datasets", content=text).json()["id"]}
        for text in ("age,income\n40,900\n50,700\n", "income,age\n900,40\n700,50\n")
    )
    documents = [{"id": "a", "measure": first}]
    initial_documents = [] if starts_empty else documents
    path = "/" + post_collection(service, "", documents=initial_documents, space="euclidean")["id"]
    if starts_empty:
        post_collection(service, f"{path}/documents", documents=documents)
    ((hit,),) = post_collection(service, f"{path}/search", queries=[{"measure": permuted}])[
        "results"
    ]
    assert hit["distance"] == pytest.approx(0, abs=1e-9)
