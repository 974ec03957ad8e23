import asyncio

import pytest

from slicewise_service.errors import RequestTimeoutError, UnavailableError
from slicewise_service.gateway import admission
from slicewise_service.gateway.admission import AdmissionController, MemoryReservation
from slicewise_service.settings import Settings

MIB = 1 << 20


async def stream_body(mebibytes, *, stall=False):
    for _ in range(mebibytes):
        yield bytes(MIB)
    if stall:
        await asyncio.Event().wait()


def receive_body(reservation, mebibytes):
    return reservation.receive_body(stream_body(mebibytes), mebibytes * MIB)


@pytest.fixture
def controller():
    return AdmissionController(Settings(max_body_bytes=8 * MIB, max_held_bytes=4 * MIB))


def test_large_body_waits_for_budget_and_small_body_does_not(controller):
    async def run_scenario():
        with MemoryReservation(controller, "lab") as reservation:
            await receive_body(reservation, 6)
            large_request = asyncio.create_task(
                receive_body(MemoryReservation(controller, "lab"), 3)
            )
            assert len(await receive_body(MemoryReservation(controller, "lab"), 1)) == MIB
            await asyncio.sleep(0.01)
            assert not large_request.done()
        assert len(await large_request) == 3 * MIB

    asyncio.run(run_scenario())


@pytest.mark.parametrize(
    ("is_full", "expected_error"), [(True, UnavailableError), (False, RequestTimeoutError)]
)
def test_waits_time_out_and_release_reservations(controller, monkeypatch, is_full, expected_error):
    monkeypatch.setattr(admission, "_ADMISSION_TIMEOUT_SECONDS", 0.01)
    monkeypatch.setattr(admission, "_MAX_LAG_SECONDS", 0.01)

    async def run_scenario():
        with (
            MemoryReservation(controller, "lab") as other,
            MemoryReservation(controller, "lab") as reservation,
        ):
            other.reserve_bytes(4 * MIB * is_full)
            await reservation.receive_body(stream_body(2, stall=True), 0)

    with pytest.raises(expected_error):
        asyncio.run(run_scenario())
    assert controller.held_bytes.total() == 0


def test_body_below_the_minimum_rate_times_out(monkeypatch):
    monkeypatch.setattr(admission, "_MAX_LAG_SECONDS", 0.2)

    async def trickle_bytes():
        yield bytes(4 * MIB)  # a fast start earns no credit
        for _ in range(100):
            await asyncio.sleep(0.05)
            yield b"0"

    reservation = MemoryReservation(AdmissionController(Settings()), "lab")
    with pytest.raises(RequestTimeoutError, match="min_upload_rate"):
        asyncio.run(reservation.receive_body(trickle_bytes(), 0))


def test_second_budget_bounds_the_requests_of_many_tenants(controller):
    for tenant in "ab":
        MemoryReservation(controller, tenant).reserve_bytes(8 * MIB)
    with pytest.raises(UnavailableError):
        MemoryReservation(controller, "c").reserve_bytes(2 * MIB)


def test_downloads_are_limited_by_tenant(controller, monkeypatch):
    monkeypatch.setattr(admission, "_ADMISSION_TIMEOUT_SECONDS", 0.01)
    monkeypatch.setattr(admission, "_MAX_DOWNLOADS", 1)

    async def start_download(tenant):
        async with controller.admit_download(tenant):
            return tenant

    async def run_scenario():
        async with controller.admit_download("lab"):
            assert await start_download("shop") == "shop"
            with pytest.raises(UnavailableError, match="downloads in progress"):
                await start_download("lab")
        assert await start_download("lab") == "lab"

    asyncio.run(run_scenario())
