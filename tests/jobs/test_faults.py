import pytest

from tests.faults import run_jobs_with_faults


@pytest.mark.parametrize(
    ("mode", "mode_specific_fault"), [("embedded", "kill_gateway"), ("distributed", "kill_worker")]
)
@pytest.mark.slow
def test_results_are_unchanged_by_injected_faults(tmp_path, mode, mode_specific_fault):
    recovery_seconds = run_jobs_with_faults(
        tmp_path, mode, seed=1, job_count=24, round_count=1, lease_seconds=4
    )
    assert {"kill_child", "pause_worker", mode_specific_fault} <= recovery_seconds.keys()
