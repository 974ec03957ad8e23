import inspect
from dataclasses import fields

import slicewise as sw
from slicewise.sliced.options import OPTION_DESCRIPTIONS, SlicedOptions, document_shared_options
from slicewise_service.operations.distance import DistanceRequest


def test_library_and_service_expose_every_shared_option_with_its_default():
    parameters = inspect.signature(sw.distance).parameters
    for field in fields(SlicedOptions):
        request_field = DistanceRequest.model_fields[field.name]
        assert request_field.description == OPTION_DESCRIPTIONS[field.name]
        if field.name != "space":
            assert parameters[field.name].default == request_field.default == field.default


def test_document_shared_options_adds_only_undocumented_options():
    @document_shared_options
    def run_operation(x, seed, n_projections):
        """Summary.

        Args:
            x: Points.
            seed: A specific description.

        Returns:
            Nothing.
        """

    assert run_operation.__doc__.splitlines()[3:] == [
        "    x: Points.",
        "    seed: A specific description.",
        f"    n_projections: {OPTION_DESCRIPTIONS['n_projections']}",
        "",
        "Returns:",
        "    Nothing.",
    ]
