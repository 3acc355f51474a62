"""Coders that descend a vocabulary tree."""

import numpy as np

from orderless._numerics.panels import cache_per_array
from orderless._numerics.pyramid import compute_level_weights
from orderless._numerics.sparse import SparseRows
from orderless._runtime.arrays import Descriptors, Integers
from orderless._runtime.errors import SettingError
from orderless.stages.coding.coder import BaseCoder, make_one_hot_rows
from orderless.stages.protocols import VocabularySource
from orderless.stages.vocabulary.tree import VocabularyTree, descend_tree


@cache_per_array
def _get_word_by_node(leaves: Integers) -> Integers:
    """Return the lookup table from a leaf's node index to its word index."""
    word_by_node = np.zeros(leaves.max() + 1, np.int32)
    word_by_node[leaves] = np.arange(len(leaves))
    return word_by_node


class TreeCoder(BaseCoder):
    """Assigns each descriptor to the leaf that it reaches through the nearest child at each level.

    Parameters
    ----------
    vocabulary : VocabularyTree, FrozenEstimator of one, or None
        The tree. None is `VocabularyTree()`.
    """

    _default_vocabulary = VocabularyTree
    _accepts_binary = True

    vocabulary_: VocabularyTree

    def _check_parameters(self, vocabulary: VocabularySource) -> None:
        if not isinstance(vocabulary, VocabularyTree):
            raise SettingError(
                f"{type(self).__name__} needs a VocabularyTree; "
                "use vocabulary=tree, or another coder"
            )

    def _compute_codes(self, descriptors: Descriptors) -> SparseRows:
        leaves = descend_tree(self.vocabulary_, descriptors)[:, -1]
        word_by_node = _get_word_by_node(self.vocabulary_.leaves_)
        return make_one_hot_rows(word_by_node[leaves])


class PyramidMatchCoder(TreeCoder):
    """Weights each node on a descriptor's path with the pyramid match kernel's level weight.

    The intersection of two images' summed codes is then the pyramid match of their descriptors,
    with the tree's nodes as bins (Grauman and Darrell 2007). Codes have a column for each node.

    Parameters
    ----------
    vocabulary : VocabularyTree, FrozenEstimator of one, or None
        The tree. None is `VocabularyTree()`.
    """

    def get_code_count(self) -> int:
        """Return the number of columns of the codes.

        Returns
        -------
        int
            The number of nodes in the tree.
        """
        return len(self.vocabulary_.centres_)

    def _compute_codes(self, descriptors: Descriptors) -> SparseRows:
        paths = descend_tree(self.vocabulary_, descriptors)
        descriptor_count, level_count = paths.shape
        starts = np.arange(descriptor_count + 1, dtype=np.int32) * np.int32(level_count)
        weights = np.tile(compute_level_weights(level_count - 1), descriptor_count)
        return starts, paths.ravel(), weights
