"""The blocking and asynchronous clients, and their methods for jobs and stored resources."""

import os
from typing import Any, Literal, Self

import httpx

from slicewise_client import inputs, types
from slicewise_client.operations import RESULT_TYPES, OperationMethods
from slicewise_client.sans_io import AsyncDriver, BlockingDriver, ClientMethod, IOGenerator
from slicewise_client.session import build_path, parse_response
from slicewise_client.types import CollectionInfo, DatasetInfo, Job, ModelInfo


class BaseClient(OperationMethods):
    """The methods that `Client` and `AsyncClient` share, in addition to one per operation.

    Any method can raise `UnreachableError`, or `SlicewiseError` for an invalid API key.
    """

    @ClientMethod
    def run(
        self, operation: str, request: dict[str, Any], *, as_job: bool = False
    ) -> IOGenerator[Any]:
        """Run any operation by name, and wait for its result.

        Args:
            operation: The operation's name, such as "distance-matrix".
            request: The arguments of the operation's method.
            as_job: Whether to run even a small request as a job, which `plot` requires.

        Returns:
            A dict of the result's fields. Its "job" is the job ID, or None.

        Raises:
            ValueError: If `operation` is unknown.
            InputError: If the request is invalid, or exceeds a limit.
            JobError: If the job fails or is cancelled.

        Examples:
            >>> client.run("distance", {"x": [0], "y": [2]})["distance"]
            2.0
        """
        return (yield from self._run_operation(operation, request, as_job=as_job))

    @ClientMethod
    def submit(
        self, /, operation: str, *, key: str | None = None, **request: Any
    ) -> IOGenerator[Job]:
        """Start an operation as a job, without waiting for it.

        Args:
            operation: The operation's name, such as "distance-matrix" or "distance_matrix".
            key: An idempotency key. The same key returns the same job, from any process.
            **request: The arguments of the operation's method.

        Returns:
            The job, to pass to `wait`.

        Raises:
            ValueError: If `operation` is unknown.
            InputError: If the request is invalid, or exceeds a limit.

        Examples:
            >>> client.submit("distance", x=[0], y=[2]).operation
            'distance'
        """
        operation = operation.replace("_", "-")
        response = yield from self._post_operation(operation, request, as_job=True, key=key)
        return Job(**parse_response(response))

    @ClientMethod
    def wait(self, job: Job | str) -> IOGenerator[Any]:
        """Wait for a job to finish. Interrupting the wait does not cancel the job.

        Args:
            job: The job or its ID.

        Returns:
            The result, of the type that the operation's method returns.

        Raises:
            InputError: If the job failed because of its input.
            JobError: If the job failed for another reason, or was cancelled.
            SlicewiseError: If the job does not exist.

        Examples:
            >>> client.wait(client.submit("distance", x=[0], y=[2])).distance
            2.0
        """
        job, result = yield from self._wait_for_result(job if isinstance(job, str) else job.id)
        return RESULT_TYPES[job.operation](**result)

    @ClientMethod
    def job(self, job: Job | str) -> IOGenerator[Job]:
        """Get the current state of a job.

        Args:
            job: The job or its ID.

        Returns:
            The job, with its current `state` and `progress`.

        Raises:
            SlicewiseError: If the job does not exist.

        Examples:
            >>> result = client.wait(client.submit("distance", x=[0], y=[2]))
            >>> client.job(result.job).state
            'succeeded'
        """
        return Job(**(yield from self._get_json(build_path("jobs", job))))

    @ClientMethod
    def jobs(
        self, *, limit: int = 100, offset: int = 0, state: str | None = None
    ) -> IOGenerator[list[Job]]:
        """List the tenant's jobs.

        Args:
            limit: The maximum number of jobs, from 1 to 1,000.
            offset: The number of jobs to skip.
            state: List only the jobs in this state, such as "failed".

        Returns:
            The jobs, newest first.

        Raises:
            InputError: If `limit` or `offset` is out of range.

        Examples:
            >>> job = client.submit("distance", x=[0], y=[2])
            >>> client.jobs(limit=1)[0].id == job.id
            True
        """
        body = yield from self._get_json("jobs", limit=limit, offset=offset, state=state)
        return [Job(**fields) for fields in body["jobs"]]

    @ClientMethod
    def cancel(self, job: Job | str) -> IOGenerator[Job]:
        """Cancel a job, unless it has finished.

        Args:
            job: The job or its ID.

        Returns:
            The job in its final state.

        Raises:
            SlicewiseError: If the job does not exist.

        Examples:
            >>> terms = [{"kind": "interaction"}]
            >>> job = client.submit("flow", initial=[0, 1], functional=terms, steps=1_000_000)
            >>> client.cancel(job).state
            'cancelled'
        """
        response = yield from self._send_request("POST", build_path("jobs", job, "cancel"))
        return Job(**parse_response(response))

    @ClientMethod
    def snapshot(self, job: Job | str, step: int | None = None) -> IOGenerator[types.Snapshot]:
        """Get an intermediate measure of a flow or a barycenter.

        Args:
            job: The job or its ID.
            step: The step number. Defaults to the latest snapshot.

        Returns:
            The step number, the objective value, and the points or the weights after that step.

        Raises:
            SlicewiseError: If the job or the snapshot does not exist.

        Examples:
            >>> terms = [{"kind": "interaction"}]
            >>> job = client.submit(
            ...     "flow", initial=[0, 1], functional=terms, steps=2, snapshot_every=1
            ... )
            >>> result = client.wait(job)
            >>> client.snapshot(job, step=1).step
            1
        """
        path = build_path("jobs", job, "snapshots", "latest" if step is None else step)
        return types.Snapshot(**(yield from self._get_json(path, arrays="base64")))

    @ClientMethod
    def plot(
        self, job: Job | str, format: Literal["png", "svg", "pdf", "gif"] = "png"
    ) -> IOGenerator[bytes]:
        """Render a job's result, or its latest snapshot if it has no result.

        Args:
            job: The job or its ID.
            format: The image format. "gif" animates the snapshots of a flow, or a plan.

        Returns:
            The content of the image file.

        Raises:
            SlicewiseError: If the job does not exist, or has nothing to plot.

        Examples:
            >>> result = client.wait(client.submit("distance", x=[0, 1], y=[2, 3]))
            >>> client.plot(result.job, "pdf")[:4]
            b'%PDF'
        """
        path = build_path("jobs", job, "plot")
        response = yield from self._send_request("GET", path, params={"format": format})
        return bytes(response.content)

    @ClientMethod
    def upload(
        self,
        source: str | os.PathLike[str] | bytes | inputs.Array,
        *,
        header: bool | None = None,
        decimal: Literal["point", "comma"] | None = None,
        sheet: str | None = None,
        orient: Literal["columns", "index"] | None = None,
        keep_seconds: float | None = None,
        name: str | None = None,
    ) -> IOGenerator[DatasetInfo]:
        """Store a file, a DataFrame or an array as a dataset.

        `header`, `decimal`, `sheet` and `orient` are needed only when a file is ambiguous.

        Args:
            source: A path, the bytes of a file, a DataFrame, or an array of any shape.
            header: Whether the first row holds the column names.
            decimal: The decimal separator.
            sheet: The sheet to read, if the workbook has several.
            orient: For nested JSON objects, whether the outer keys are the columns or the index.
            keep_seconds: The time to live. By default, the dataset does not expire.
            name: A name for lists and plots. By default, the name of the file.

        Returns:
            The dataset's metadata, which any method accepts in place of an array.

        Raises:
            InputError: If the file cannot be parsed, is ambiguous, or exceeds a limit.

        Examples:
            >>> dataset = client.upload([0, 1], keep_seconds=3600)
            >>> client.distance(dataset, [3, 4]).distance
            3.0
        """
        data = inputs.serialize_to_file(source)
        read_options = {"header": header, "decimal": decimal, "sheet": sheet, "orient": orient}
        name = name or inputs.get_file_name(source)
        return (
            yield from self._upload_dataset(
                data, keep_seconds=keep_seconds, name=name, **read_options
            )
        )

    @ClientMethod
    def upload_temporary(
        self, /, data: bytes | os.PathLike[str], **read_options: Any
    ) -> IOGenerator[str]:
        """Store a file as a dataset that `close` deletes, or that expires after six hours.

        Args:
            data: The bytes or the path of the file. Identical content is uploaded only once.
            **read_options: `header`, `decimal`, `sheet` and `orient`, as in `upload`.

        Returns:
            The dataset ID.

        Raises:
            InputError: If the file cannot be parsed, is ambiguous, or exceeds a limit.

        Examples:
            >>> dataset_id = client.upload_temporary(b"[0, 1]")
            >>> client.distance({"dataset": dataset_id}, [3, 4]).distance
            3.0
        """
        body = inputs.serialize_to_file(data)
        return (
            yield from self._upload_temporary(
                body, inputs.drop_none_values(read_options | {"name": inputs.get_file_name(data)})
            )
        )

    @ClientMethod
    def dataset(self, dataset: str) -> IOGenerator[DatasetInfo]:
        """Get a dataset's metadata.

        Args:
            dataset: The dataset ID.

        Returns:
            The dataset's shape, column names and expiry time.

        Raises:
            SlicewiseError: If the dataset does not exist.

        Examples:
            >>> client.dataset(client.upload_temporary(b"[[0, 1], [2, 3], [4, 5]]")).shape
            [3, 2]
        """
        return DatasetInfo(**(yield from self._get_json(build_path("datasets", dataset))))

    @ClientMethod
    def datasets(
        self, *, limit: int | None = None, offset: int = 0
    ) -> IOGenerator[list[DatasetInfo]]:
        """List the tenant's datasets.

        Args:
            limit: The maximum number of datasets, from 1 to 1,000. By default, all of them.
            offset: The number of datasets to skip.

        Returns:
            The metadata of each dataset, newest first.

        Examples:
            >>> dataset = client.upload([0, 1], keep_seconds=3600)
            >>> client.datasets()[0].id == dataset.id
            True
        """
        body = yield from self._get_json("datasets", limit=limit, offset=offset)
        return [DatasetInfo(**fields) for fields in body["datasets"]]

    @ClientMethod
    def collection(self, collection: str) -> IOGenerator[CollectionInfo]:
        """Get a collection's metadata.

        Args:
            collection: The collection ID.

        Returns:
            The collection's size, and the options of its sliced distance.

        Raises:
            SlicewiseError: If the collection does not exist.

        Examples:
            >>> created = client.create_collection([{"id": "a", "measure": [0, 1]}])
            >>> client.collection(created.id).size
            1
        """
        return CollectionInfo(**(yield from self._get_json(build_path("collections", collection))))

    @ClientMethod
    def collections(
        self, *, limit: int | None = None, offset: int = 0
    ) -> IOGenerator[list[CollectionInfo]]:
        """List the tenant's collections.

        Args:
            limit: The maximum number of collections, from 1 to 1,000. By default, all of them.
            offset: The number of collections to skip.

        Returns:
            The metadata of each collection, newest first.

        Examples:
            >>> created = client.create_collection([{"id": "a", "measure": [0, 1]}])
            >>> client.collections()[0].id == created.id
            True
        """
        body = yield from self._get_json("collections", limit=limit, offset=offset)
        return [CollectionInfo(**fields) for fields in body["collections"]]

    @ClientMethod
    def documents(
        self, collection: str, *, limit: int = 100, offset: int = 0
    ) -> IOGenerator[list[types.DocumentInfo]]:
        """List the documents of a collection.

        Args:
            collection: The collection ID.
            limit: The maximum number of documents, from 1 to 1,000.
            offset: The number of documents to skip.

        Returns:
            Each document's ID, label and number of points, in insertion order.

        Raises:
            InputError: If `limit` or `offset` is out of range.
            SlicewiseError: If the collection does not exist.

        Examples:
            >>> created = client.create_collection([{"id": "a", "measure": [0, 1]}])
            >>> [(document.id, document.n_points) for document in client.documents(created.id)]
            [('a', 2)]
        """
        path = build_path("collections", collection, "documents")
        body = yield from self._get_json(path, limit=limit, offset=offset)
        return types.DocumentList(**body).documents

    @ClientMethod
    def get_document(
        self, collection: str, document: str | int
    ) -> IOGenerator[types.StoredDocument]:
        """Get a stored document.

        Args:
            collection: The collection ID.
            document: The document ID.

        Returns:
            Its label, its metadata, and its points and weights or its text, if that is stored.

        Raises:
            SlicewiseError: If the collection or the document does not exist.

        Examples:
            >>> document = {"id": "a", "measure": [0, 1], "metadata": {"year": 2024}}
            >>> client.get_document(client.create_collection([document]).id, "a").metadata
            {'year': 2024}
        """
        path = build_path("collections", collection, "documents", document)
        return types.StoredDocument(**(yield from self._get_json(path, arrays="base64")))

    @ClientMethod
    def model(self, model: str) -> IOGenerator[ModelInfo]:
        """Get a trained model's metadata.

        Args:
            model: The model ID, from the `model` field of a training result.

        Returns:
            The operation and job that trained the model, and the actions that it supports.

        Raises:
            SlicewiseError: If the model does not exist.

        Examples:
            >>> result = client.pca([[0, 1], [0, 2], [1, 5]])
            >>> client.model(result.model).actions
            ['transform']
        """
        return ModelInfo(**(yield from self._get_json(build_path("models", model))))

    @ClientMethod
    def models(self, *, limit: int | None = None, offset: int = 0) -> IOGenerator[list[ModelInfo]]:
        """List the tenant's trained models.

        Args:
            limit: The maximum number of models, from 1 to 1,000. By default, all of them.
            offset: The number of models to skip.

        Returns:
            The metadata of each model, newest first.

        Examples:
            >>> result = client.pca([[0, 1], [0, 2], [1, 5]])
            >>> client.models()[0].id == result.model
            True
        """
        body = yield from self._get_json("models", limit=limit, offset=offset)
        return [ModelInfo(**fields) for fields in body["models"]]

    @ClientMethod
    def download(self, model: str) -> IOGenerator[bytes]:
        """Download a trained model.

        Args:
            model: The model ID.

        Returns:
            The content of a safetensors file, which `slicewise.load_model` reads.

        Raises:
            SlicewiseError: If the model does not exist.

        Examples:
            >>> result = client.pca([[0, 1], [0, 2], [1, 5]])
            >>> type(client.download(result.model))
            <class 'bytes'>
        """
        response = yield from self._send_request("GET", build_path("models", model, "download"))
        return bytes(response.content)

    @ClientMethod
    def delete(
        self, kind: Literal["job", "dataset", "collection", "model"], name: str
    ) -> IOGenerator[None]:
        """Delete a stored resource. An unfinished job is cancelled first.

        Args:
            kind: The resource type.
            name: The resource ID.

        Raises:
            SlicewiseError: If the resource does not exist.

        Examples:
            >>> client.delete("dataset", client.upload([0, 1]).id)
        """
        yield from self._send_request("DELETE", build_path(f"{kind}s", name))

    @ClientMethod
    def info(self) -> IOGenerator[types.Info]:
        """Get the service's capabilities.

        Returns:
            The service's version, operations, spaces, text models, devices and limits.

        Examples:
            >>> "distance" in client.info().operations
            True
        """
        return types.Info(**(yield from self._get_json("info")))

    @ClientMethod
    def usage(self) -> IOGenerator[types.Usage]:
        """Get what the tenant stores, and its number of open jobs.

        Returns:
            The size of the tenant's datasets, models, collections and jobs, and its limits.

        Examples:
            >>> usage = client.usage()
            >>> usage.storage_bytes < usage.max_storage_bytes
            True
        """
        return types.Usage(**(yield from self._get_json("usage")))


class Client(BlockingDriver, BaseClient):
    """A blocking client of a slicewise service.

    Each operation is a method that blocks until its result is available. Ctrl-C cancels the job
    that the method is waiting for. Failed requests are retried with an idempotency key, so a retry
    never creates a second job or dataset.

    Args:
        url: The service's URL. Defaults to `SLICEWISE_URL`, or else to http://localhost:8000.
        key: The API key. Defaults to `SLICEWISE_API_KEY`, if that is set.
        progress: Whether to show a progress bar while waiting for a job, or a function to call
            with the `Job` after each poll.
        retry_seconds: How long to retry while the service is unavailable or overloaded.
        **http_options: Options of `httpx.Client`, such as `verify`.

    Raises:
        ValueError: If `key` is not printable ASCII.

    Examples:
        >>> with Client() as client:
        ...     client.distance([0, 1], [3, 4]).distance
        3.0
    """

    _http: httpx.Client
    _http_type = httpx.Client

    def close(self) -> None:
        """Delete the temporary uploads, and close the connections.

        Examples:
            >>> Client().close()
        """
        self._run_generator(self._delete_temporary_uploads())
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(AsyncDriver, BaseClient):
    """An asyncio client of a slicewise service.

    It has the methods of `Client`, as coroutines. Cancelling a task cancels the job that it is
    waiting for.

    Args:
        url: The service's URL. Defaults to `SLICEWISE_URL`, or else to http://localhost:8000.
        key: The API key. Defaults to `SLICEWISE_API_KEY`, if that is set.
        progress: Whether to show a progress bar while waiting for a job, or a function to call
            with the `Job` after each poll.
        retry_seconds: How long to retry while the service is unavailable or overloaded.
        **http_options: Options of `httpx.AsyncClient`, such as `verify`.

    Raises:
        ValueError: If `key` is not printable ASCII.

    Examples:
        >>> import asyncio
        >>> async def main():
        ...     async with AsyncClient() as client:
        ...         return await client.distance([0, 1], [3, 4])
        >>> asyncio.run(main()).distance
        3.0
    """

    _http: httpx.AsyncClient
    _http_type = httpx.AsyncClient

    async def close(self) -> None:
        """Delete the temporary uploads, and close the connections.

        Examples:
            >>> import asyncio
            >>> asyncio.run(AsyncClient().close())
        """
        await self._run_generator(self._delete_temporary_uploads())
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
