"""A closed test mesh with one mirror symmetry and no other, like a human body."""

import numpy as np
from scipy.spatial import ConvexHull
from scipy.stats import special_ortho_group


def generate_symmetric_mesh(rng, size=150):
    """Return points and faces. The mesh is longest from left to right, as is its Fiedler vector."""
    half = rng.normal(size=(size, 3)) * [0.4, 1, 1] + [1.2, 0, 0]
    half[:, 0] = np.abs(half[:, 0]) + 0.5
    angles = np.sort(rng.uniform(0, 2 * np.pi, 1) + np.linspace(0, 2 * np.pi, 9)[1:])
    hemisphere = np.vstack([np.column_stack([0 * angles, np.cos(angles), np.sin(angles)]), half])
    hemisphere /= np.linalg.norm(hemisphere, axis=1, keepdims=True)
    faces = ConvexHull(hemisphere).simplices
    faces = faces[(faces >= 8).any(1)]
    faces = np.where(np.linalg.det(hemisphere[faces])[:, None] > 0, faces, faces[:, ::-1])
    mirrored = np.where(faces < 8, faces, faces + size)[:, ::-1]
    return np.vstack([hemisphere, hemisphere[8:] * [-1, 1, 1]]) * [3, 1, 1], np.vstack(
        [faces, mirrored]
    )


def shuffle_mesh(rng, points, faces):
    """Permute and rotate a mesh. Also return the original index of each new vertex."""
    order = rng.permutation(len(points))
    rotated = points[order] @ special_ortho_group.rvs(3, random_state=rng)
    return rotated, np.roll(np.argsort(order)[rng.permutation(faces)], 1, 1), order
