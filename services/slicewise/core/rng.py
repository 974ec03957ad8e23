"""Independent random number generators derived from one seed, one for each purpose."""

from enum import IntEnum, unique

import numpy as np

# Without a salt, data that a user generates from the same seed would correlate with the directions.
_SALT = int.from_bytes(b"slicewise")


@unique
class RngPurpose(IntEnum):
    """Substream ids. The results for a seed depend on these values, so they must never change."""

    FRAMES = 1  # the components of a direction other than its unit vector
    FACTORS = 2
    PERMUTATIONS = 3
    SAMPLE = 4
    RESAMPLED_DIRECTIONS = 5
    FLOW_POINTS = 6
    LANGEVIN_NOISE = 7
    GRID_POINTS = 8
    LATENTS = 9
    GENERATOR = 10
    SWEEPS = 11
    POINT_ORDER = 12
    MODE_JUMPS = 19
    LOSS = 20
    VALIDATION = 30
    TRAINING_STEP = 31
    MODEL_SAMPLE = 32
    ROTATIONS = 33
    EVALUATION = 34
    PROTOTYPES = 35
    IMPORTANCE = 40
    DRIFT_SPLIT = 50
    DRIFT_SLICES = 51
    DRIFT_NULL = 52
    DRIFT_BASELINE = 53
    DRIFT_BATCH = 54


def create_direction_rng(seed: int) -> np.random.Generator:
    return np.random.default_rng([_SALT, seed])


def create_substream_rng(seed: int, purpose: RngPurpose, *indices: int) -> np.random.Generator:
    return np.random.default_rng(
        np.random.SeedSequence([_SALT, seed], spawn_key=(purpose, *indices))
    )
