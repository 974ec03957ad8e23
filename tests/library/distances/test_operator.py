"""The distance and the loss under torch's transforms, compiler and training utilities."""

import copy
import pickle
from functools import partial

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import slicewise as sw
from slicewise.distances import operator
from tests.support.geometries import GEOMETRIES


@pytest.fixture
def clouds(rng):
    return torch.tensor(rng.normal(size=(3, 6, 2))), torch.tensor(rng.normal(size=(3, 5, 2)))


def compute_cost(x, y, **options):
    return sw.distance(x, y, n_projections=5, **options).cost


def compute_gradient(function, x, *others):
    leaf = x.detach().requires_grad_()
    return torch.autograd.grad(function(leaf, *others), leaf)[0]


def create_losses(count=2, **options):
    return [sw.SlicedWassersteinLoss(n_projections=3, **options) for _ in range(count)]


@pytest.mark.parametrize("with_weights", [False, True])
def test_operators_pass_opcheck(clouds, with_weights):
    (loss,), (x, y) = create_losses(1), clouds
    absent = x.new_empty(3, 0)
    weights = x[..., 0].exp().requires_grad_() if with_weights else absent
    inputs = [x.requires_grad_(), y, weights, absent, absent]
    arguments = torch.tensor(4), loss._handle, [tensor.requires_grad for tensor in inputs]
    torch.library.opcheck(operator.compare_pairs, (inputs, *arguments))
    tensors = [tensor.detach().clone() for tensor in inputs + inputs]
    torch.library.opcheck(operator.multiply_hessian, (tensors, *arguments))


@pytest.mark.parametrize("name", GEOMETRIES)
def test_vmap_of_grad_matches_loop_in_every_space(rng, name):
    geometry = GEOMETRIES[name]
    xs, y = (torch.tensor(geometry.sample_points(rng, count)) for count in (8, 3))
    xs, function = xs.unflatten(0, (2, 4)), partial(compute_cost, space=geometry.space)
    gradients, costs = torch.vmap(func.grad_and_value(function), (0, None))(xs, y)
    assert_close(costs, torch.stack([function(x, y) for x in xs]))
    assert_close(gradients, torch.stack([compute_gradient(function, x, y) for x in xs]))


@pytest.mark.parametrize(
    "options", [{}, {"standardize": True}, {"unbalanced": sw.Unbalanced()}], ids=str
)
def test_vmap_treats_each_pair_separately_and_backpropagates(clouds, options):
    function = partial(compute_cost, **options)

    def sum_mapped(x, y):
        return torch.vmap(function, 1)(x.transpose(0, 1), y.transpose(0, 1)).square().sum()

    def sum_loop(x, y):
        return sum(function(*pair) ** 2 for pair in zip(x, y, strict=True))

    assert_close(compute_gradient(sum_mapped, *clouds), compute_gradient(sum_loop, *clouds))


def test_forward_mode_matches_the_gradient(clouds):
    (x, tangent, _), y = clouds[0], clouds[1][0]
    expected = (compute_gradient(compute_cost, x, y) * tangent).sum()
    assert_close(func.jvp(lambda x: compute_cost(x, y), (x,), (tangent,))[1], expected)
    with forward_ad.dual_level():
        cost = compute_cost(forward_ad.make_dual(x, tangent), y)
        assert_close(forward_ad.unpack_dual(cost).tangent, expected)


def test_hessian_transforms_match_autograd(clouds):
    x, function = clouds[0][0], partial(compute_cost, y=clouds[1][0], p=3)
    expected = torch.autograd.functional.hessian(function, x)
    assert_close(func.hessian(function)(x), expected)
    assert_close(func.jacrev(func.jacrev(function))(x), expected)
    assert_close(func.jacrev(func.jacfwd(function))(x), expected)
    with pytest.raises(NotImplementedError, match="nested"):
        func.jacfwd(func.jacfwd(function))(x)
    with pytest.raises(NotImplementedError, match="third"):
        func.jacrev(func.hessian(function))(x)


def test_func_grad_reaches_weights_directions_and_batches(clouds):
    x, y = clouds
    functions = [
        (lambda weights: compute_cost(x[0], y[0], x_weights=weights), x[1, :, 0].exp()),
        (lambda directions: compute_cost(x[0], y[0], directions=directions), x[1]),
        (lambda x: sw.compare_pairs(x, y).distances.sum(), x),
        (lambda x: sw.compare_pairs([x[0], x[1, :2]], y[:2]).distances.sum(), x),
    ]
    for function, argument in functions:
        assert_close(func.grad(function)(argument), compute_gradient(function, argument))


def test_distance_under_vmap_raises_for_invalid_values(clouds):
    clouds[0][1, 2, 0] = torch.nan
    with pytest.raises(sw.InputError, match=r"xs\[1\]\[2\]\[0\] is nan"):
        torch.vmap(compute_cost)(*clouds)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_batched_loss_reduces_its_pairs(clouds, reduction):
    expected = sw.compare_pairs(*clouds, n_projections=3).costs
    expected = {"mean": expected.mean(), "sum": expected.sum(), "none": expected}[reduction]
    (loss,) = create_losses(1, reduction=reduction)
    assert_close(loss.eval()(*clouds), expected)
    assert_close(loss(*map(list, clouds)), expected)


def test_loss_tells_a_batch_of_matrices_from_one_cloud(rng):
    x, y = torch.tensor(GEOMETRIES["log-euclidean"].sample_points(rng, 12)).view(2, 2, 3, 3, 3)
    loss = create_losses(1, space="spd", reduction="none")[0].eval()
    assert_close(loss(x, y), torch.stack([loss(x[0], y[0]), loss(x[1], y[1])]))


@pytest.mark.parametrize("is_batch", [False, True])
def test_compiled_loss_matches_eager_steps_without_recompiling(clouds, is_batch):
    x, y = clouds if is_batch else (clouds[0][0], clouds[1][0])
    eager, loss = create_losses()
    torch.compiler.reset()
    compiled = torch.compile(
        lambda x, y: loss(x, y) * loss(y, x), fullgraph=True, backend="aot_eager"
    )
    for stance in ("default", "fail_on_recompile", "fail_on_recompile"):
        expected = compute_gradient(lambda x, y: eager(x, y) * eager(y, x), x, y)
        with torch.compiler.set_stance(stance):
            assert_close(compute_gradient(compiled, x, y), expected)
    assert loss.call_count == 6


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_checkpointed_loss_has_the_same_gradient(clouds, use_reentrant, is_compiled):
    (x, y), (plain, loss), gradients = clouds, create_losses(), []
    torch.compiler.reset()
    module = torch.compile(loss, fullgraph=True, backend="aot_eager") if is_compiled else loss

    def compute_product(loss, x):
        return loss(x, y).sqrt() * loss(x[0], y[1])

    for run in (
        partial(compute_product, plain),
        partial(checkpoint, partial(compute_product, module), use_reentrant=use_reentrant),
    ):
        leaf = x.clone().requires_grad_()
        (run(leaf) + 2 * run(leaf)).backward()
        gradients.append(leaf.grad)
    assert_close(*gradients)
    assert loss.call_count == plain.call_count == 4


def test_loss_leaves_the_global_generator_alone_and_needs_it_for_checkpoints(clouds):
    (loss,), state = create_losses(1), torch.get_rng_state()
    with torch.no_grad():
        loss(*clouds)
    compute_gradient(loss, *clouds)
    assert torch.equal(torch.get_rng_state(), state)
    x = clouds[0].requires_grad_()
    value = checkpoint(loss, x, clouds[1], use_reentrant=True, preserve_rng_state=False)
    with pytest.raises(RuntimeError, match="preserve_rng_state"):
        value.backward()


def test_copies_and_released_state_continue_the_sequence(clouds):
    loss, resumed = create_losses()
    for _ in range(2):
        loss(*clouds)
    resumed.load_state_dict({"_extra_state": torch.tensor(2)})  # as 0.3.0 saves it
    copies = [resumed, copy.deepcopy(loss), pickle.loads(pickle.dumps(loss))]
    expected = compute_gradient(loss, *clouds)
    for other in copies:
        assert_close(func.grad(other)(*clouds), expected)
        assert other.call_count == loss.call_count == 3


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_non_finite_input_gives_non_finite_loss_for_its_pair_only(clouds, value):
    (x, y), loss = clouds, create_losses(1, reduction="none")[0].eval()
    expected = loss(x, y)
    y[1, 0, 0], expected[1] = value, torch.nan
    assert_close(loss(x, y), expected, equal_nan=True)
    assert compute_gradient(loss, x[1], y[1]).isnan().all()
    with pytest.raises(sw.InputError, match="must be a finite number"):
        sw.distance(x[1], y[1])
    with pytest.raises(sw.InputError, match="negative"):
        loss(x[0], y[0], -torch.ones(6))


def test_grad_scaler_skips_a_step_whose_activations_overflow(clouds):
    network, (loss,) = torch.nn.Linear(2, 2), create_losses(1)
    optimizer, scaler = torch.optim.SGD(network.parameters(), 0.1), torch.amp.GradScaler("cpu", 8)
    for scale in (1e30, 1):
        weight = network.weight.detach().clone()
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            value = loss(network(scale * clouds[0].float()), clouds[1].float())
        scaler.scale(value).backward()
        scaler.step(optimizer)
        scaler.update()
        assert torch.equal(network.weight, weight) == (scale > 1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_unit_vectors_are_accepted_on_the_sphere(rng, dtype):
    x, y = torch.nn.functional.normalize(torch.tensor(rng.normal(size=(2, 200, 3))), dim=2).to(
        dtype
    )
    expected = sw.distance(
        *torch.nn.functional.normalize(torch.stack([x, y]).float(), dim=2), space="sphere"
    )
    assert_close(sw.distance(x, y, space="sphere").cost, expected.cost)
    assert_close(sw.compare_pairs([x], y[None], space="sphere").costs[0], expected.cost)
    assert compute_gradient(sw.SlicedWassersteinLoss(space="sphere"), x, y).isfinite().all()
    with pytest.raises(sw.InputError, match="norm"):
        sw.distance(1.1 * x, y, space="sphere")


def test_loss_inside_distributed_data_parallel_has_the_same_gradient(clouds, tmp_path):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.shift, (self.loss,) = torch.nn.Parameter(torch.ones(2)), create_losses(1)

        def forward(self, x, y):
            return self.loss(x + self.shift, y)

    plain, wrapped = Model(), Model()
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        for model in (plain, torch.nn.parallel.DistributedDataParallel(wrapped)):
            for _ in range(2):
                model(*clouds).backward()
    finally:
        torch.distributed.destroy_process_group()
    assert_close(wrapped.shift.grad, plain.shift.grad)


@pytest.mark.parametrize(
    ("options", "count"), [({"n_projections": 7}, 7), ({"method": "exact"}, 0)]
)
def test_n_projections_under_transform_is_the_count_that_was_used(options, count):
    counts = []

    def compute_cost(x):
        result = sw.distance(x, torch.ones(2, 3), **options)
        counts.append(result.n_projections)
        return result.cost

    func.grad(compute_cost)(torch.eye(3))
    assert counts == [count]
