"""Place recognition by VLAD over DINOv2-small's patch tokens, as in AnyLoc. See `workers.py`."""

import statistics
import time

import numpy as np
import torch
from dinov2_worker import BATCH_SIZE, compute_tokens, load_model
from workers import measure_call, serve_request

WORD_COUNT = 32
KMEANS_ITERATIONS = 20


def extract_patch_tokens(model, paths):
    """Return unit vectors of shape (len(paths), 256, 384)."""
    starts = range(0, len(paths), BATCH_SIZE)
    tokens = np.concatenate([compute_tokens(model, paths[i : i + BATCH_SIZE]) for i in starts])
    return torch.nn.functional.normalize(torch.from_numpy(tokens[:, 1:]), dim=2)


def assign_words(tokens, words):
    return torch.nn.functional.one_hot(torch.cdist(tokens, words).argmin(dim=1), WORD_COUNT).float()


def learn_words(tokens):
    points = tokens.flatten(0, 1)
    words = points[np.random.default_rng(0).permutation(len(points))[:WORD_COUNT]]
    for _ in range(KMEANS_ITERATIONS):
        assignments = assign_words(points, words)
        words = assignments.T @ points / assignments.sum(dim=0).clamp(min=1)[:, None]
    return words


def encode_vlad(tokens, words):
    """Return one image's intra-normalised VLAD vector."""
    assignments = assign_words(tokens, words)
    residuals = assignments.T @ tokens - assignments.sum(dim=0)[:, None] * words
    normalise = torch.nn.functional.normalize
    return normalise(normalise(residuals, dim=1).flatten(), dim=0)


def compute_similarities(database_paths, query_paths_by_name):
    """Return each query set's cosines, of shape (queries, database images)."""
    model = load_model(thread_count=1)
    database_tokens = extract_patch_tokens(model, database_paths)
    words = learn_words(database_tokens)
    database = torch.stack([encode_vlad(tokens, words) for tokens in database_tokens])
    similarities = {}
    for name, paths in query_paths_by_name.items():
        queries = [encode_vlad(tokens, words) for tokens in extract_patch_tokens(model, paths)]
        similarities[name] = (torch.stack(queries) @ database.T).tolist()
    return similarities


def time_queries(paths, database_size):
    """Return the median wall and mean CPU seconds from a file to its best match, on one thread."""
    model = load_model(thread_count=1)
    tokens = extract_patch_tokens(model, paths[:1])
    words = learn_words(tokens)
    database = encode_vlad(tokens[0], words).repeat(database_size, 1)

    def search_file(path):
        return (database @ encode_vlad(extract_patch_tokens(model, [path])[0], words)).argmax()

    start = time.process_time()
    wall_seconds = statistics.median(measure_call(search_file, path)[0] for path in paths)
    return wall_seconds, (time.process_time() - start) / len(paths)


if __name__ == "__main__":
    serve_request(compute_similarities, time_queries)
