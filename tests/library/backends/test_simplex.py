import numpy as np
import ot
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slicewise.backends.cpu.simplex import solve_transport


@settings(max_examples=400)
@given(
    n=st.integers(1, 70),
    m=st.integers(1, 70),
    cost_level_count=st.sampled_from([1, 2, 5, 10**6]),
    max_weight=st.sampled_from([1, 3, 10**7]),
    seed=st.integers(0, 99),
)
def test_simplex_matches_pot_with_tied_costs(n, m, cost_level_count, max_weight, seed):
    rng = np.random.default_rng(seed)
    table = (rng.integers(0, cost_level_count, (n, 90)) * 2 / cost_level_count).astype(np.float32)
    column_indices = rng.integers(0, 90, m).astype(np.int32)
    a, b = (np.ceil(max_weight ** rng.random(size)) for size in (n, m))
    cost, plan = solve_transport(table, column_indices, a, b)
    costs, a, b = table[:, column_indices].astype(float), a / a.sum(), b / b.sum()
    assert cost == pytest.approx(ot.emd2(a, b, costs), abs=1e-11)
    assert plan.masses.min() >= 0
    assert np.bincount(plan.rows, plan.masses) == pytest.approx(a, abs=1e-12)
    assert np.bincount(plan.columns, plan.masses) == pytest.approx(b, abs=1e-12)
    assert plan.masses @ costs[plan.rows, plan.columns] == pytest.approx(cost)
