import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import slicewise as sw
from slicewise_service.operations.operation import prepare_task
from slicewise_service.operations.registry import OPERATIONS
from slicewise_service.plots.coastlines import load_coastlines
from slicewise_service.plots.projections import create_view
from slicewise_service.plots.rendering import render_plot
from slicewise_service.schemas.resolver import ReferenceResolver
from slicewise_service.settings import Limits
from slicewise_service.tasks.task import ExecutionContext, StepContext, run_in_process
from tests.support.geometries import GEOMETRIES

EXAMPLES = {
    f"{operation.name}: {title}": (operation.name, example)
    for operation in OPERATIONS.values()
    if operation.plot
    for title, example in operation.examples.items()
}


def run_operation(name, payload):
    """Return the validated request and the serialized result, as a plot function takes them."""
    context, resolver = ExecutionContext(Limits(), "cpu", None), ReferenceResolver(1e9, *[None] * 3)
    request, task = prepare_task(OPERATIONS[name], payload, context, resolver)
    extra_fields = {}
    result = run_in_process(
        task, StepContext(save_model=lambda model: extra_fields.update(stored_model=model) or "id")
    )
    return request, result.model_dump() | extra_fields | {"inputs": {}}


def create_figure(name, **payload):
    OPERATIONS[name].plot(figure := Figure(), *run_operation(name, payload))
    return figure


def test_every_operation_without_side_effects_has_plot():
    for operation in OPERATIONS.values():
        assert (operation.plot is None) == operation.has_side_effects, operation.name


@pytest.mark.parametrize("title", EXAMPLES)
def test_example_plot_has_data(title):
    name, payload = EXAMPLES[title]
    assert any(axes.has_data() for axes in create_figure(name, **payload).axes)


@pytest.mark.parametrize("name", ["distance", "flow", "cohort", "pca"])
def test_narrow_plot_fits_a_phone(name):
    arguments = run_operation(name, next(iter(OPERATIONS[name].examples.values())))
    image = render_plot(OPERATIONS[name].plot, *arguments, "png", is_narrow=True)
    assert Image.open(io.BytesIO(image)).width == 792


def test_flow_frames_are_spaced_by_movement():
    """Nearly all the movement is between the first two snapshots."""
    term = {"kind": "sliced_wasserstein", "target": [[39, 0]]}
    payload = {
        "initial": [[0, 0]],
        "functional": [term],
        "steps": 100,
        "step_size": 1,
        "snapshot_every": 10,
    }
    frames = OPERATIONS["flow"].plot(Figure(), *run_operation("flow", payload)).list_frames()
    assert [frame["points"][0, 0] for frame in frames] == pytest.approx(range(40), abs=1e-3)


def test_coastlines_pass_known_capes():
    positions = np.rad2deg(load_coastlines())
    for point, is_coast in {(20, -34.8): True, (77.5, 8.1): True, (-140, 0): False}.items():
        assert (np.nanmin(np.hypot(*(positions - point).T)) < 1) == is_coast


@pytest.mark.parametrize("name", GEOMETRIES)
def test_view_maps_distinct_points_to_distinct_positions(name, rng):
    points = GEOMETRIES[name].sample_points(rng, 9)
    positions = create_view([points], GEOMETRIES[name].space).project_points(points)
    assert positions.shape == (9, 2)
    assert len(np.unique(positions, axis=0)) == 9


@pytest.mark.parametrize(
    ("space", "point", "expected"),
    [
        (sw.Sphere(), [0, 0.5**0.5, 0.5**0.5], [np.pi / 2, np.pi / 4]),
        (sw.Lorentz(), [np.cosh(2), 0, np.sinh(2)], [0, np.tanh(1)]),
    ],
)
def test_view_position_matches_closed_form(space, point, expected):
    points = np.array([point])
    np.testing.assert_allclose(create_view([points], space).project_points(points), [expected])


def test_unbalanced_plot_gives_outlier_lowest_value():
    x, y = [[0, 0], [40, 40], [1, 1]], [[0, 1], [1, 0]]
    (markers,) = create_figure("distance", x=x, y=y, unbalanced={"rho": 1}).axes[0].collections
    assert markers.get_offsets()[markers.get_array().argmin()].tolist() == [40, 40]


def test_heat_map_shows_matrix_and_escapes_labels():
    name = "distance-matrix"
    payload = {"x": {"labels": ["$\\bad{$", "<b>\n日本"], "measures": [[0], [3]]}}
    (image,) = create_figure(name, **payload).axes[0].images
    assert image.get_array().tolist() == [[0, 3], [3, 0]]
    arguments = OPERATIONS[name].plot, *run_operation(name, payload)
    assert Image.open(io.BytesIO(render_plot(*arguments, "png"))).size == (960, 816)
    assert b"<b>" not in render_plot(*arguments, "svg")


@pytest.mark.parametrize(
    "title", ["flow: Heat on a grid", "barycenter: Unbalanced, on the inputs' support"]
)
def test_snapshot_without_points_is_plotted_on_support(title):
    name, payload = EXAMPLES[title]
    plot, (request, result) = OPERATIONS[name].plot, run_operation(name, payload)
    expected = render_plot(plot, request, result, "png")
    assert render_plot(plot, request, result | {"points": None}, "png") == expected
