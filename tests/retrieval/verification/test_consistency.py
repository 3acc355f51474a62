import numpy as np
from views import make_features

from orderless.retrieval.frames import compute_frames
from orderless.retrieval.verification import consistency


def test_support_matches_naive_pairwise_count():
    rng = np.random.default_rng(0)
    query_frames, _ = compute_frames(make_features(1, count=150))
    noise = rng.integers(4000, size=(150, 3), dtype=np.uint16)
    database_frames = query_frames // np.uint16([2, 2, 1]) + noise
    code_changes = -256 * rng.integers(8, 24, size=150) + rng.integers(-25, 25, size=150)
    database_frames[:, 2] = query_frames[:, 2] + code_changes

    query_points = query_frames[:, :2] @ [1, 1j]
    database_points = database_frames[:, :2] @ [1, 1j]
    query_codes = np.divmod(query_frames[:, 2].astype(int), 256)
    database_codes = np.divmod(database_frames[:, 2].astype(int), 256)
    log_scales, rotations = np.subtract(database_codes, query_codes)
    similarities = 2 ** (log_scales / 16) * np.exp(2j * np.pi * rotations / 256)
    displacements = database_points - database_points[:, None]
    mean_similarities = (similarities + similarities[:, None]) / 2
    predictions = mean_similarities * (query_points - query_points[:, None])
    rotation_differences = abs((rotations - rotations[:, None] + 128) % 256 - 128)
    is_consistent = abs(displacements - predictions) < 0.3 * abs(displacements)
    is_consistent &= rotation_differences <= consistency._MAX_ROTATION_DIFFERENCE
    is_consistent &= abs(log_scales - log_scales[:, None]) <= consistency._MAX_LOG_SCALE_DIFFERENCE

    assert 0.05 < is_consistent.mean() < 0.8
    support = consistency._count_support(query_frames, database_frames)
    assert support.tolist() == is_consistent.sum(axis=1).tolist()
