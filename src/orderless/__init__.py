"""Classify, find and compress images with visual words.

Each public name is imported on first use, so `import orderless` loads no other library.
"""

from orderless._runtime.version import __version__ as __version__
lazy from orderless._runtime.errors import (
    BadImagesError,
    ClusterError,
    CompressedFileError,
    DataError,
    ImageError,
    IndexFolderError,
    ModelFileError,
    OrderlessError,
    SettingError,
)
lazy from orderless._runtime.parallel import using
lazy from orderless.compression.image_codec import ImageCodec, psnr
lazy from orderless.encoding.bad_images import find_bad_images
lazy from orderless.encoding.channel import Channel
lazy from orderless.encoding.image_encoder import ImageEncoder
lazy from orderless.encoding.significance_maps import SignificanceMaps
lazy from orderless.evaluation.comparison import Evaluation, compare, evaluate
lazy from orderless.evaluation.dataset import Dataset
lazy from orderless.evaluation.defects import DefectEvaluation, evaluate_defects
lazy from orderless.evaluation.regression import RegressionEvaluation
lazy from orderless.evaluation.segmentation import SegmentationEvaluation, evaluate_segmenter
lazy from orderless.evaluation.splits import folds, given_split, per_class_splits
lazy from orderless.evaluation.vocabulary_selection import VocabularySelection
lazy from orderless.io.datasets.dataset import read_dataset, read_groups
lazy from orderless.io.datasets.directories import find_images
lazy from orderless.io.images.mask_files import add_masks
lazy from orderless.io.images.reader import ImageReader, read_image
lazy from orderless.io.model_file.serialization import load, save
lazy from orderless.io.video import read_video
lazy from orderless.models.adaptive_encoder import AdaptiveEncoder
lazy from orderless.models.anomaly.detector import AnomalyDetector
lazy from orderless.models.anomaly.explanation import DefectExplanation
lazy from orderless.models.classifier import ImageClassifier
lazy from orderless.models.explanation import Explanation, explain
lazy from orderless.models.recipes import recipe, regression_recipe
lazy from orderless.models.regressor import ImageRegressor
lazy from orderless.models.segmentation.segmenter import ImageSegmenter
lazy from orderless.reporting.class_maps import ClassAreas, write_class_map
lazy from orderless.reporting.duplicates import write_duplicates_report
lazy from orderless.reporting.html import write_report, write_search_report
lazy from orderless.reporting.plots import (
    plot_confusion,
    plot_explanation,
    plot_mistakes,
    plot_scatter,
    plot_words,
)
lazy from orderless.reporting.prediction_table import write_predictions
lazy from orderless.reporting.view_graph import write_match_report
lazy from orderless.retrieval.copies.grouping import group_copies
lazy from orderless.retrieval.duplicates import Duplicate, describe_duplicates, find_duplicates
lazy from orderless.retrieval.index import ImageIndex
lazy from orderless.retrieval.match import Match
lazy from orderless.retrieval.matching.colmap import match_images
lazy from orderless.retrieval.matching.image_pair import match_pair
lazy from orderless.retrieval.pairs import find_pairs
lazy from orderless.retrieval.sequence import SequenceSearch
lazy from orderless.stages.classifiers.kernel_svm import KernelSVM
lazy from orderless.stages.classifiers.least_squares import LeastSquaresSVM
lazy from orderless.stages.classifiers.linear_svm import LinearSVM
lazy from orderless.stages.classifiers.naive_bayes import NaiveBayes
lazy from orderless.stages.classifiers.novelty import NoveltyDetector
lazy from orderless.stages.classifiers.ridge import CalibratedRidge
lazy from orderless.stages.classifiers.ridge_regressor import RidgeRegressor
lazy from orderless.stages.coding.coder import Codes
lazy from orderless.stages.coding.feed_forward import NetworkCoder, SoftThresholdCoder
lazy from orderless.stages.coding.hard import HardCoder
lazy from orderless.stages.coding.lasso import LassoCoder
lazy from orderless.stages.coding.llc import LLCCoder
lazy from orderless.stages.coding.residual import FisherCoder, VLADCoder
lazy from orderless.stages.coding.tree import PyramidMatchCoder, TreeCoder
lazy from orderless.stages.cooccurrence.classifier import GroupClassifier
lazy from orderless.stages.cooccurrence.experiments import bits_without_model, random_digits
lazy from orderless.stages.cooccurrence.grid import square_groups
lazy from orderless.stages.cooccurrence.groups import CooccurrenceGroups
lazy from orderless.stages.features.colour import LocalColour
lazy from orderless.stages.features.dense_sift import DenseSIFT
lazy from orderless.stages.features.edges import EdgePoints, edge_words
lazy from orderless.stages.features.energies import FilterEnergies
lazy from orderless.stages.features.gradient_cells import GradientCells
lazy from orderless.stages.features.keypoints import ORB, KeypointSIFT
lazy from orderless.stages.features.local import LocalFeatures
lazy from orderless.stages.features.multiscale import MultiscaleSIFT
lazy from orderless.stages.features.patches import ColourPatches, GreyPatches
lazy from orderless.stages.features.quick_sift import QuickSIFT
lazy from orderless.stages.features.random_sift import RandomSIFT
lazy from orderless.stages.features.spots import Spots
lazy from orderless.stages.features.transforms import PCA, Positions, RootSIFT
lazy from orderless.stages.kernels.intersection import IntersectionKernel
lazy from orderless.stages.kernels.pyramid_match import PyramidMatchKernel
lazy from orderless.stages.pooling.pyramid import SpatialPyramid
lazy from orderless.stages.pooling.weighting import WordWeighting
lazy from orderless.stages.vocabulary.dbow import read_dbow_vocabulary
lazy from orderless.stages.vocabulary.dictionary import SparseDictionary
lazy from orderless.stages.vocabulary.kmeans import KMeansVocabulary
lazy from orderless.stages.vocabulary.mixture import GaussianMixture
lazy from orderless.stages.vocabulary.networks import SparseAutoencoder, SparseRBM
lazy from orderless.stages.vocabulary.random_words import RandomVocabulary
lazy from orderless.stages.vocabulary.tree import VocabularyTree

__all__ = [
    "ORB",
    "PCA",
    "AdaptiveEncoder",
    "AnomalyDetector",
    "BadImagesError",
    "CalibratedRidge",
    "Channel",
    "ClassAreas",
    "ClusterError",
    "Codes",
    "ColourPatches",
    "CompressedFileError",
    "CooccurrenceGroups",
    "DataError",
    "Dataset",
    "DefectEvaluation",
    "DefectExplanation",
    "DenseSIFT",
    "Duplicate",
    "EdgePoints",
    "Evaluation",
    "Explanation",
    "FilterEnergies",
    "FisherCoder",
    "GaussianMixture",
    "GradientCells",
    "GreyPatches",
    "GroupClassifier",
    "HardCoder",
    "ImageClassifier",
    "ImageCodec",
    "ImageEncoder",
    "ImageError",
    "ImageIndex",
    "ImageReader",
    "ImageRegressor",
    "ImageSegmenter",
    "IndexFolderError",
    "IntersectionKernel",
    "KMeansVocabulary",
    "KernelSVM",
    "KeypointSIFT",
    "LLCCoder",
    "LassoCoder",
    "LeastSquaresSVM",
    "LinearSVM",
    "LocalColour",
    "LocalFeatures",
    "Match",
    "ModelFileError",
    "MultiscaleSIFT",
    "NaiveBayes",
    "NetworkCoder",
    "NoveltyDetector",
    "OrderlessError",
    "Positions",
    "PyramidMatchCoder",
    "PyramidMatchKernel",
    "QuickSIFT",
    "RandomSIFT",
    "RandomVocabulary",
    "RegressionEvaluation",
    "RidgeRegressor",
    "RootSIFT",
    "SegmentationEvaluation",
    "SequenceSearch",
    "SettingError",
    "SignificanceMaps",
    "SoftThresholdCoder",
    "SparseAutoencoder",
    "SparseDictionary",
    "SparseRBM",
    "SpatialPyramid",
    "Spots",
    "TreeCoder",
    "VLADCoder",
    "VocabularySelection",
    "VocabularyTree",
    "WordWeighting",
    "add_masks",
    "bits_without_model",
    "compare",
    "describe_duplicates",
    "edge_words",
    "evaluate",
    "evaluate_defects",
    "evaluate_segmenter",
    "explain",
    "find_bad_images",
    "find_duplicates",
    "find_images",
    "find_pairs",
    "folds",
    "given_split",
    "group_copies",
    "load",
    "match_images",
    "match_pair",
    "per_class_splits",
    "plot_confusion",
    "plot_explanation",
    "plot_mistakes",
    "plot_scatter",
    "plot_words",
    "psnr",
    "random_digits",
    "read_dataset",
    "read_dbow_vocabulary",
    "read_groups",
    "read_image",
    "read_video",
    "recipe",
    "regression_recipe",
    "save",
    "square_groups",
    "using",
    "write_class_map",
    "write_duplicates_report",
    "write_match_report",
    "write_predictions",
    "write_report",
    "write_search_report",
]
