from typing import NamedTuple

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from views import make_textured_image

import orderless


class Node(NamedTuple):
    parent_id: int
    is_leaf: bool
    descriptor: np.ndarray


def make_unbalanced_tree():
    """Return nodes by id in DBoW2's order: a node's children, then each child's descendants."""
    rng = np.random.default_rng(0)
    nodes = {}

    def add_children(parent_id, level):
        first_id = len(nodes) + 1
        child_ids = range(first_id, first_id + rng.integers(3, 6))
        for child_id in child_ids:
            is_leaf = level == 4 or rng.random() < 0.2
            nodes[child_id] = Node(parent_id, is_leaf, rng.integers(256, size=32, dtype=np.uint8))
        for child_id in child_ids:
            if not nodes[child_id].is_leaf:
                add_children(child_id, level + 1)

    add_children(parent_id=0, level=1)
    return nodes


def write_dbow_file(path, nodes, line_ending):
    lines = ["5 4  0 0"]
    for node in nodes.values():
        descriptor_text = " ".join(map(str, node.descriptor))
        weight = 1.5 * node.is_leaf
        lines.append(f"{node.parent_id} {node.is_leaf:d} {descriptor_text}  {weight}")
    path.write_text(line_ending.join([*lines, "", ""]), newline="")


def find_word_naively(nodes, point):
    current_id = 0
    while distances := {
        node_id: np.bitwise_count(node.descriptor ^ point).sum()
        for node_id, node in nodes.items()
        if node.parent_id == current_id
    }:
        current_id = min(distances, key=distances.get)
    leaf_ids = [node_id for node_id, node in nodes.items() if node.is_leaf]
    return leaf_ids.index(current_id)


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_word_ids_follow_line_order_of_leaves(tmp_path, line_ending):
    nodes = make_unbalanced_tree()
    write_dbow_file(tmp_path / "voc.txt", nodes, line_ending)
    points = np.random.default_rng(1).integers(256, size=(200, 32), dtype=np.uint8)
    expected = [find_word_naively(nodes, point) for point in points]

    vocabulary = orderless.read_dbow_vocabulary(tmp_path / "voc.txt")
    assert isinstance(vocabulary, FrozenEstimator)
    orderless.save(vocabulary, tmp_path / "voc.model")
    loaded_vocabulary = orderless.load(tmp_path / "voc.model")
    index = orderless.ImageIndex(tmp_path / "index", tmp_path / "voc.txt")
    for tree in vocabulary, loaded_vocabulary, FrozenEstimator(index.vocabulary):
        assert orderless.TreeCoder(tree).fit_transform(points).indices.tolist() == expected

    index.add([make_textured_image(seed) for seed in range(3)])
    matches = index.search(np.rot90(make_textured_image(1)))
    assert [match.id for match in matches] == [1]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("", id="empty"),
        pytest.param("hello", id="no header"),
        pytest.param("2 1 0 0\n0 1 7 0\n0 1 3", id="truncated"),
        pytest.param("2 1 0 0\n1 1 7 0\n", id="cycle"),
        pytest.param("2 1 0 0\n0 0 7 0\n", id="internal node without children"),
        pytest.param("2 1 0 0\n0 1 700 0\n", id="byte out of range"),
    ],
)
def test_malformed_file_raises_error_with_path(tmp_path, text):
    (tmp_path / "voc.txt").write_text(text)
    with pytest.raises(orderless.ModelFileError, match=r"voc\.txt: not a valid DBoW2"):
        orderless.read_dbow_vocabulary(tmp_path / "voc.txt")


@pytest.mark.parametrize(
    "node_lines",
    [
        "0 1 0.25 -0.5 1",
        f"0 1 {'7 ' * 65}1",
        "".join(f"{parent_id} {int(parent_id == 11)} 7 1\n" for parent_id in range(12)),
    ],
    ids=["float descriptors", "65 bytes", "12 levels"],
)
def test_unsupported_vocabulary_is_not_reported_as_malformed(tmp_path, node_lines):
    (tmp_path / "voc.txt").write_text(f"2 1 0 0\n{node_lines}")
    with pytest.raises(orderless.ModelFileError, match=r"voc\.txt: unsupported DBoW2"):
        orderless.read_dbow_vocabulary(tmp_path / "voc.txt")


def test_internal_error_is_not_wrapped_as_file_error(tmp_path, monkeypatch):
    (tmp_path / "voc.txt").write_text("2 1 0 0\n0 1 7 1\n")
    monkeypatch.setattr("orderless.stages.vocabulary.dbow.build_tree", lambda *arrays: int("bug"))
    with pytest.raises(ValueError, match=r"^invalid literal"):
        orderless.read_dbow_vocabulary(tmp_path / "voc.txt")
