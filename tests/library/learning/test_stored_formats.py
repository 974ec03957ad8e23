"""The stored keys of models and checkpoints, which earlier releases have written."""

from dataclasses import fields

import pytest

import slicewise as sw
from slicewise.barycenters.fixed_support import FixedSupportState
from slicewise.barycenters.quantile_1d import QuantileState
from slicewise.flows.euler import EulerState
from slicewise.flows.jko import ParticleJkoState
from slicewise.flows.jko_grid import GridJkoState
from slicewise.flows.jko_neural import NeuralJkoState
from slicewise.learning.regression import RegressionState
from slicewise.learning.training import TrainingState

RELEASED_KEYS = {
    sw.AdaptationModel: "space start base unit motion anchors shifts column_factors affine_map",
    sw.AutoencoderModel: "latent_space shape widths mean scale bounds parameters",
    sw.DensityModel: "space rotations parameters",
    sw.NeuralModel: "space architecture base mean root parameters",
    sw.PCAModel: "gaussian origin directions",
    sw.PrototypesModel: "classes shape widths mean scale prototypes parameters",
    sw.RegressionModel: "space n_projections n_quantiles seed sampling shapes classes middles "
    "medians features width coefficients offset",
    EulerState: "value objective points gradient momentum limit speed swings",
    ParticleJkoState: "value objective size points",
    GridJkoState: "value objective size weights moved",
    NeuralJkoState: "value objective size base mean root parameters",
    QuantileState: "value points weights",
    FixedSupportState: "value weights logs here mass f g pulls size longest behind run stalled",
    TrainingState: "value best lowest stages parameters mean square",
    RegressionState: "value medians width ridge coefficients shift errors",
}
FIELDS_WITHOUT_KEY = {
    EulerState: {"pending_statistics"},
    RegressionState: {"feature_medians", "features"},
}


@pytest.mark.parametrize("stored_type", RELEASED_KEYS)
def test_fields_map_to_released_keys_in_order(stored_type):
    excluded_names = FIELDS_WITHOUT_KEY.get(stored_type, ())
    names = [field.name for field in fields(stored_type) if field.name not in excluded_names]
    expected = dict(zip(RELEASED_KEYS[stored_type].split(), names, strict=True))
    instance = stored_type(**{name: name for name in names})
    if isinstance(instance, sw.Model):
        metadata = {"kind": instance.model_kind, "actions": instance.actions}
        assert instance.to_dict() == metadata | expected
    else:
        assert instance.to_checkpoint() == expected
