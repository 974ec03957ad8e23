"""Monitor 30 daily batches of orders on a running service, and find the faults planted in them.

    python examples/drift_monitoring.py OUTPUT.png [--url http://127.0.0.1:8000]

The orders are simulated. On one day, some amounts are recorded in cents instead of dollars.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from slicewise_client import Client

FAULTY_DAY, FAULTY_ROW_COUNT = "2027-03-18", 15


def sample_orders(rng: np.random.Generator, day: np.datetime64, count: int) -> dict[str, Any]:
    item_counts = 1 + rng.poisson(2, count)
    return {
        "order_id": rng.integers(10**12, size=count),
        "day": np.full(count, str(day)),
        "items": item_counts,
        "amount": (item_counts * rng.lognormal(2.5, 0.4, count)).round(2),
        "age": np.where(rng.random(count) < 0.1, np.nan, rng.normal(42, 13, count).round()),
        "country": rng.choice(["US", "DE", "JP", "BR"], count, p=[0.5, 0.25, 0.15, 0.1]),
        "is_mobile": rng.random(count) < 0.6,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="URL of the service")
    arguments = parser.parse_args()
    rng, dates = np.random.default_rng(0), np.arange("2027-02-28", "2027-03-31", dtype="M8[D]")
    history = sample_orders(rng, dates[0], 20_000)
    days = [sample_orders(rng, date, rng.integers(200, 1500)) for date in dates[1:]]
    orders = {name: np.concatenate([day[name] for day in days]) for name in history}
    planted_rows = rng.choice(
        np.flatnonzero(orders["day"] == FAULTY_DAY), FAULTY_ROW_COUNT, replace=False
    )
    orders["amount"][planted_rows] *= 100

    with Client(arguments.url) as client:
        reference = client.fit_reference(history)
        job = client.submit(
            "detect-drift", model=reference.model, x=orders, group_by="day", row_scores=True
        )
        drift = client.wait(job)
        arguments.output.write_bytes(client.plot(job))

    print("columns:", ", ".join(f"{column.name} ({column.kind})" for column in reference.columns))
    print(f"drift: {drift.drift_detected}, on {drift.label}, p = {drift.p_value:.1g} over 30 days")
    print("drifted columns:", *(column.name for column in drift.columns if column.drift_detected))
    if drift.row_scores is not None:
        rows = np.flatnonzero((orders["day"] == drift.label) & (drift.row_scores > 0.9))
        match_count = len(np.intersect1d(rows, planted_rows))
        print(f"{len(rows)} rows score above 0.9, with {match_count} of {FAULTY_ROW_COUNT} planted")
        print("their order ids:", *orders["order_id"][rows])


if __name__ == "__main__":
    main()
