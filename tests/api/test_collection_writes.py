"""No write to a collection loses another's documents, over REST, gRPC or the client."""

from slicewise.v1 import collections_pb2
from slicewise_client import Client, Table
from slicewise_service.jobs.lifecycle import open_job_manager
from slicewise_service.settings import Settings
from slicewise_worker.runner import Runner
from tests.api.test_collections import create_collection, post_collection
from tests.support import text_corpus
from tests.support.processes import Deployment


def upload_table(deployment, *rows):
    dataset = deployment.http.post("/v1/datasets", content="\n".join(["text,topic", *rows])).json()[
        "id"
    ]
    return {"table": {"dataset": dataset, "text": "text", "label": "topic"}}


def get_labels(deployment, path):
    documents = deployment.http.get(f"/v1/collections{path}/documents").json()["documents"]
    return {item["id"]: item["label"] for item in documents}


def test_second_table_keeps_documents_of_first(service, tmp_path):
    path = create_collection(service, [upload_table(service, "w1,a", "w2,b")])
    post_collection(service, f"{path}/documents", documents=[upload_table(service, "w3,c", "w3,c")])
    documents = [upload_table(service, "w4,d")]
    request = collections_pb2.AddDocumentsRequest(collection=path[1:], documents=documents)
    assert service.rpc.AddDocuments(request).result.added == 1
    (tmp_path / "table.csv").write_text("text,topic\nw5,e\n")
    with Client(service.url) as client:
        table = Table(tmp_path / "table.csv", text="text", label="topic")
        client.add_documents(path[1:], table)
    labels = get_labels(service, path)
    assert list(labels.values()) == list("abccde")
    assert [name.rpartition("-")[2] for name in labels] == list("121211")
    assert list(labels)[:2] == ["1", "2"]


def test_table_sent_again_adds_nothing(service):
    path = create_collection(service, [{"id": 1, "text": "w1"}])
    results = [
        post_collection(
            service, f"{path}/documents", documents=[upload_table(service, "w2,a", "w3,b")]
        )
        for _ in range(2)
    ]
    assert [(item["size"], item["added"]) for item in results] == [(3, 2), (3, 0)]


def test_table_that_created_collection_adds_nothing_when_sent_again(service):
    rows = "w1,a", "w2,b"
    path = create_collection(service, [upload_table(service, *rows), {"id": "x", "text": "w3"}])
    post_collection(service, f"{path}/documents", documents=[upload_table(service, "w4,c", "w5,d")])
    result = post_collection(service, f"{path}/documents", documents=[upload_table(service, *rows)])
    assert (result["size"], result["added"], result["replaced"]) == (5, 0, 2)
    assert list(get_labels(service, path).items())[-2:] == [("1", "a"), ("2", "b")]


def test_tables_and_explicit_ids_share_one_request(service):
    tables = [upload_table(service, "w1,a", "w2,b"), upload_table(service, "w3,c")]
    labels = get_labels(
        service, create_collection(service, [*tables, {"id": 2, "text": "w4", "label": "d"}])
    )
    assert (list(labels.values()), labels["2"]) == (list("abcd"), "d")


class DeploymentWithoutWorker(Deployment):
    def start(self):
        self.gateway = self.start_process("serve", "--port", "0", "--grpc-port", "0")
        self.connect_clients()


def test_queued_write_does_not_undo_later_writes(tmp_path):
    def build_documents(ids, label):
        return [{"id": item, "text": text_corpus.WORDS[0], "label": label} for item in ids]

    with DeploymentWithoutWorker(tmp_path, "distributed", inline_seconds=5) as deployment:
        path = create_collection(deployment, build_documents("b", "v0"))
        request = {"documents": build_documents("abcd", "v1")}
        job_id = deployment.submit_job(f"collections{path}/documents", request)
        post_collection(deployment, f"{path}/documents", documents=build_documents("a", "v2"))
        assert deployment.http.delete(f"/v1/collections{path}/documents/b").status_code == 204
        removal = collections_pb2.RemoveDocumentsRequest(collection=path[1:], ids=["c"])
        removed_count = deployment.rpc.RemoveDocuments(removal).result.removed
        deployment.redis.client.flushall()  # the order must not depend on what Redis holds
        assert deployment.get_job(job_id)["state"] == "queued"
        assert Runner(
            open_job_manager(Settings(**deployment.settings)), "worker"
        ).run_next_work_item()
        assert deployment.get_result(job_id).status_code == 200
        assert (get_labels(deployment, path), removed_count) == ({"d": "v1", "a": "v2"}, 1)
