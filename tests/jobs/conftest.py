import pytest

from slicewise_service.jobs.lifecycle import open_job_manager
from slicewise_service.settings import Settings
from tests.support.processes import RedisServer


@pytest.fixture(params=["sqlite", "redis"])
def jobs(request, tmp_path):
    redis = RedisServer(tmp_path) if request.param == "redis" else None
    yield open_job_manager(Settings(data_dir=tmp_path / "data", redis_url=redis and redis.url))
    if redis:
        redis.kill()
