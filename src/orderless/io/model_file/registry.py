"""Every stage that a file can hold, by its stable format name.

Format names and field names are part of the stored formats, and never change. To rename a class,
change its `class_name`; to rename a parameter or attribute, add it to `renamed`. A format name is
`role/choice`, and for `SELECTABLE_ROLES` the choice is also the value in `--set role=choice`.
"""

import pkgutil
from collections.abc import Mapping
from typing import Any, NamedTuple

SELECTABLE_ROLES = ("extractor", "vocabulary", "coder", "classifier", "selection")


class StageFormat(NamedTuple):
    """How one class of stage is stored."""

    class_name: str
    """A public name of `orderless`, or `module:name`. It is imported on first use."""
    parameter_fields: str
    """Separated by spaces. The field `x` holds the constructor's parameter `x`."""
    state_fields: str = ""
    """Separated by spaces. The field `x` holds the fitted attribute `x_`."""
    renamed: Mapping[str, str] = frozendict()
    """Today's Python name for each `x` or `x_` that has been renamed."""

    def get_parameter_names(self) -> dict[str, str]:
        """Return the constructor's parameter name for each field."""
        return {field: self.renamed.get(field, field) for field in self.parameter_fields.split()}

    def get_attribute_names(self) -> dict[str, str]:
        """Return the attribute name for each field. Any stage may store `n_features_in_`."""
        fields = [*self.state_fields.split(), "n_features_in"]
        return {field: self.renamed.get(f"{field}_", f"{field}_") for field in fields}


STAGE_FORMATS = {
    "extractor/dense": StageFormat("DenseSIFT", "patch_size step overhang low_contrast"),
    "extractor/multiscale": StageFormat(
        "MultiscaleSIFT", "patch_size step n_scales low_contrast oriented"
    ),
    "extractor/colour": StageFormat("LocalColour", "step mirror absolute"),
    "extractor/grey-patches": StageFormat(
        "GreyPatches", "step first_level n_scales low_contrast oriented mirror"
    ),
    "extractor/colour-patches": StageFormat(
        "ColourPatches", "step first_level n_scales low_contrast oriented mirror"
    ),
    "extractor/spots": StageFormat("Spots", "step"),
    "extractor/random": StageFormat("RandomSIFT", "n_patches patch_size low_contrast random_state"),
    "extractor/keypoints": StageFormat("KeypointSIFT", "max_features contrast_threshold"),
    "extractor/quick": StageFormat("QuickSIFT", "max_features contrast_threshold zoom"),
    "extractor/orb": StageFormat("ORB", "max_features"),
    "extractor/cells": StageFormat("GradientCells", ""),
    "extractor/edges": StageFormat("EdgePoints", "edge_threshold"),
    "extractor/energies": StageFormat("FilterEnergies", "noise_level"),
    "transform/root-sift": StageFormat("RootSIFT", "signed mirror"),
    "transform/pca": StageFormat(
        "PCA", "n_components whiten unit_length min_variance", "components origin"
    ),
    "transform/positions": StageFormat("Positions", "weight"),
    "vocabulary/kmeans": StageFormat("KMeansVocabulary", "n_words n_passes random_state", "words"),
    "vocabulary/mixture": StageFormat(
        "GaussianMixture", "n_words n_steps random_state", "weights words variances"
    ),
    "vocabulary/tree": StageFormat(
        "VocabularyTree", "branching depth random_state", "centres first_child depth leaves"
    ),
    "vocabulary/dictionary": StageFormat(
        "SparseDictionary", "n_words alpha n_steps random_state", "words"
    ),
    "vocabulary/rbm": StageFormat(
        "SparseRBM", "n_words sparsity n_steps random_state", "gains words biases"
    ),
    "vocabulary/autoencoder": StageFormat(
        "SparseAutoencoder", "n_words sparsity n_steps random_state", "gains words biases"
    ),
    "vocabulary/random": StageFormat("RandomVocabulary", "n_words random_state", "words"),
    "coder/hard": StageFormat("HardCoder", "vocabulary", "vocabulary words"),
    "coder/tree": StageFormat("TreeCoder", "vocabulary", "vocabulary words"),
    "coder/pyramid-match": StageFormat("PyramidMatchCoder", "vocabulary", "vocabulary words"),
    "coder/soft-threshold": StageFormat(
        "SoftThresholdCoder", "vocabulary threshold", "vocabulary words threshold"
    ),
    "coder/lasso": StageFormat("LassoCoder", "vocabulary alpha", "vocabulary words"),
    "coder/network": StageFormat("NetworkCoder", "vocabulary", "vocabulary words"),
    "coder/llc": StageFormat("LLCCoder", "vocabulary n_neighbours beta", "vocabulary words"),
    "coder/fisher": StageFormat(
        "FisherCoder",
        "vocabulary root word_norm region_norm counts cutoff",
        "vocabulary words gaussians",
    ),
    "coder/vlad": StageFormat(
        "VLADCoder", "vocabulary root word_norm region_norm counts", "vocabulary words"
    ),
    "pooling/pyramid": StageFormat("SpatialPyramid", "levels statistic single_level"),
    "weighting/words": StageFormat("WordWeighting", "scheme norm", "idf"),
    "kernel/intersection": StageFormat("IntersectionKernel", "normalise", "vectors"),
    "kernel/pyramid-match": StageFormat(
        "PyramidMatchKernel",
        "levels n_components normalise",
        "axes corner side bins starts set_indices counts sizes",
    ),
    "classifier/kernel-svm": StageFormat(
        "KernelSVM", "kernel C", "classes kernel dual_coef intercept"
    ),
    "classifier/linear-svm": StageFormat("LinearSVM", "C random_state", "classes coef intercept"),
    "classifier/least-squares": StageFormat(
        "LeastSquaresSVM",
        "C gamma n_landmarks random_state",
        "classes mean scale landmarks dual_coef intercept",
    ),
    "classifier/ridge": StageFormat(
        "CalibratedRidge",
        "penalty random_state",
        "classes coef intercept penalty held_out_accuracy margin_quantiles",
    ),
    "classifier/bayes": StageFormat("NaiveBayes", "smoothing", "classes coef intercept"),
    "regressor/ridge": StageFormat(
        "RidgeRegressor",
        "penalty coverage log_target random_state",
        "coef intercept penalty log_target held_out_r2 held_out_error interval_radius",
    ),
    "novelty/neighbours": StageFormat(
        "NoveltyDetector",
        "novel_fraction n_references random_state",
        "references radii signs is_histogram centres scales limit_scores has_threshold summary",
    ),
    "cooccurrence/groups": StageFormat(
        "CooccurrenceGroups",
        "group_size partition neighbours n_bins smoothing block_groups max_iter random_state "
        "binarize",
        "groups sizes group_size held_out_scores objective log_probabilities",
    ),
    "cooccurrence/classifier": StageFormat(
        "GroupClassifier",
        "group_size rule form svm random_state binarize",
        "classes models shift_axes components svm",
    ),
    "selection/csurka": StageFormat(
        "VocabularySelection", "sizes restarts random_state", "sizes errors vocabulary"
    ),
    "reader/image": StageFormat(
        "ImageReader",
        "min_pixels max_pixels channels projection",
        "max_pixels reduced_pixels median_area n_channels band_scales",
    ),
    "encoder/channel": StageFormat(
        "Channel",
        "extractor transforms coder pooling weighting n_samples weight band focus full_size",
        "extractor transforms coder pooling weighting length",
    ),
    "encoder/image": StageFormat(
        "ImageEncoder",
        "extractor transforms coder pooling weighting reader n_samples random_state "
        "feature_channels max_sample_images",
        "reader channels source_indices",
    ),
    "encoder/adaptive": StageFormat(
        "AdaptiveEncoder",
        "layout mirror colour n_words megabytes reader random_state rotation focus brightness "
        "spots feature_channels detect_copies",
        "best_encoder layout mirror rotation focus colour n_words band_weights trials "
        "scale_detector zooms",
    ),
    "encoder/significance-maps": StageFormat(
        "SignificanceMaps",
        "wavelet levels threshold density offset max_pixels channels projection",
        "reader image_shape",
    ),
    "model/classifier": StageFormat(
        "ImageClassifier",
        "encoder classifier selection detect_copies novel_fraction",
        "encoder classifier selection classes novelty",
    ),
    "model/regressor": StageFormat(
        "ImageRegressor",
        "encoder regressor novel_fraction detect_copies",
        "encoder regressor novelty target_range",
    ),
    "model/anomaly": StageFormat(
        "AnomalyDetector",
        "false_alarm_rate layout reader extractor transforms vocabulary max_images "
        "n_synthetic_images n_steps detect_copies random_state",
        "reader extractor transforms frame statistics gaussians networks calibration "
        "held_out_scores",
    ),
    "model/segmenter": StageFormat(
        "ImageSegmenter",
        "window n_words channels projection random_state",
        "encoder classifier classes window trials",
    ),
    "model/codec": StageFormat(
        "ImageCodec",
        "group_size contexts random_state",
        "image_shape probability_table uses_neighbours weights priors fingerprint",
    ),
    "sklearn/pipeline": StageFormat(
        "sklearn.pipeline:Pipeline", "steps memory verbose transform_input"
    ),
    "sklearn/frozen": StageFormat("sklearn.frozen:FrozenEstimator", "estimator"),
}


def get_stage_class(format_name: str) -> type[Any]:
    """Import and return the class of a key of `STAGE_FORMATS`."""
    class_name = STAGE_FORMATS[format_name].class_name
    qualified_name = class_name if ":" in class_name else f"orderless:{class_name}"
    stage_class: type[Any] = pkgutil.resolve_name(qualified_name)
    return stage_class


def find_format_name(stage: object) -> str | None:
    """Return the format name of exactly the class of `stage`, or None if it is not registered."""
    for format_name, stage_format in STAGE_FORMATS.items():
        # The names are compared first, so that no other stage is imported.
        is_same_name = stage_format.class_name.rpartition(":")[2] == type(stage).__name__
        if is_same_name and get_stage_class(format_name) is type(stage):
            return format_name
    return None


def get_choices(role: str) -> list[str]:
    """Return the names that select a stage of `role`."""
    prefix = f"{role}/"
    return [name.removeprefix(prefix) for name in STAGE_FORMATS if name.startswith(prefix)]
