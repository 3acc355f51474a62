"""Converts the tree of a model file from format 1 to format 2.

Format 1 named stages and fields by the Python names of release 0.1.0, and kept a fitted encoder's
stages in the encoder instead of in channels. The names here are data: never rename them.
"""

from collections.abc import Mapping

from orderless.io.model_file.tree import Arrays, MalformedTreeError, Node

_FORMAT_NAMES = {
    "DenseSIFT": "extractor/dense",
    "MultiscaleSIFT": "extractor/multiscale",
    "LocalColour": "extractor/colour",
    "RandomSIFT": "extractor/random",
    "KeypointSIFT": "extractor/keypoints",
    "QuickSIFT": "extractor/quick",
    "ORB": "extractor/orb",
    "EdgePoints": "extractor/edges",
    "RootSIFT": "transform/root-sift",
    "PCA": "transform/pca",
    "Positions": "transform/positions",
    "KMeansVocabulary": "vocabulary/kmeans",
    "GaussianMixture": "vocabulary/mixture",
    "VocabularyTree": "vocabulary/tree",
    "SparseDictionary": "vocabulary/dictionary",
    "SparseRBM": "vocabulary/rbm",
    "SparseAutoencoder": "vocabulary/autoencoder",
    "RandomVocabulary": "vocabulary/random",
    "HardCoder": "coder/hard",
    "TreeCoder": "coder/tree",
    "PyramidMatchCoder": "coder/pyramid-match",
    "SoftThresholdCoder": "coder/soft-threshold",
    "LassoCoder": "coder/lasso",
    "NetworkCoder": "coder/network",
    "LLCCoder": "coder/llc",
    "FisherCoder": "coder/fisher",
    "VLADCoder": "coder/vlad",
    "SpatialPyramid": "pooling/pyramid",
    "WordWeighting": "weighting/words",
    "IntersectionKernel": "kernel/intersection",
    "PyramidMatchKernel": "kernel/pyramid-match",
    "KernelSVM": "classifier/kernel-svm",
    "LinearSVM": "classifier/linear-svm",
    "LeastSquaresSVM": "classifier/least-squares",
    "CalibratedRidge": "classifier/ridge",
    "NaiveBayes": "classifier/bayes",
    "CooccurrenceGroups": "cooccurrence/groups",
    "GroupClassifier": "cooccurrence/classifier",
    "VocabularySelection": "selection/csurka",
    "ImageReader": "reader/image",
    "ImageEncoder": "encoder/image",
    "AdaptiveEncoder": "encoder/adaptive",
    "SignificanceMaps": "encoder/significance-maps",
    "ImageClassifier": "model/classifier",
    "ImageCodec": "model/codec",
    "Pipeline": "sklearn/pipeline",
    "FrozenEstimator": "sklearn/frozen",
}
_RENAMED_STATE_FIELDS = {
    "chances": "probability_table",
    "linked": "uses_neighbours",
    "moving_axes": "shift_axes",
    "owners": "set_indices",
}
_CHANNEL_PARAMETERS = ("extractor", "transforms", "coder", "pooling", "weighting", "n_samples")
_CHANNEL_STATE = ("extractor", "transforms", "coder", "pooling", "weighting", "length")
_ADAPTIVE_CHANNEL_NAMES = ("fine", "coarse", "unsigned", "local_colour")

type _Fields = dict[str, Node]


def migrate_format_1(node: Node, arrays: Arrays) -> Node:
    """Return the format 2 equivalent of `node`. It refers to the same `arrays`."""
    match node:
        case list(items):
            return [migrate_format_1(item, arrays) for item in items]
        case {"tuple": list(items)}:
            return {"tuple": migrate_format_1(items, arrays)}
        case {"class": str(class_name), "params": dict(params), "learned": dict(learned)}:
            parameters = {name: migrate_format_1(item, arrays) for name, item in params.items()}
            state = {
                _rename_attribute(name): migrate_format_1(item, arrays)
                for name, item in learned.items()
            }
            if state and class_name == "ImageEncoder":
                state = _migrate_image_encoder(parameters, state)
            elif state and class_name == "AdaptiveEncoder":
                state = _migrate_adaptive_encoder(parameters, state, arrays)
            return _make_stage(_FORMAT_NAMES.get(class_name, class_name), parameters, state)
    return node


def _rename_attribute(attribute_name: str) -> str:
    field = attribute_name.removesuffix("_")
    return _RENAMED_STATE_FIELDS.get(field, field)


def _make_stage(format_name: str, parameters: _Fields, state: _Fields) -> Node:
    return {"stage": format_name, "parameters": parameters, "state": state}


def _select_fields(fields: Mapping[str, Node], *names: str) -> _Fields:
    if missing_names := set(names) - fields.keys():
        raise MalformedTreeError(f"an encoder lacks the field {min(missing_names)!r}")
    return {name: fields[name] for name in names}


def _migrate_image_encoder(parameters: _Fields, state: _Fields) -> _Fields:
    """Move the fitted stages into one channel."""
    channel = _make_stage(
        "encoder/channel",
        _select_fields(parameters, *_CHANNEL_PARAMETERS),
        _select_fields(state, *_CHANNEL_STATE),
    )
    return _select_fields(state, "reader") | {"channels": [channel], "source_indices": [0]}


def _migrate_adaptive_encoder(parameters: _Fields, state: _Fields, arrays: Arrays) -> _Fields:
    """Merge the list of one-channel encoders, which are already migrated, into one encoder."""
    match state:
        case {"channels": list(encoders), "gains": {"array": str(name)}} if name in arrays:
            gains = arrays[name].ravel().tolist()
        case _:
            raise MalformedTreeError("an adaptive encoder lacks its channels or gains")
    if not len(encoders) == len(gains) <= len(_ADAPTIVE_CHANNEL_NAMES):
        raise MalformedTreeError(f"{len(encoders)} channels have {len(gains)} gains")

    unfitted_channels: _Fields = {}
    fitted_channels: list[Node] = []
    extractors: list[Node] = []
    for name, encoder, gain in zip(_ADAPTIVE_CHANNEL_NAMES, encoders, gains, strict=False):
        channel_parameters, channel_state = _get_only_channel(encoder)
        weighted_parameters = channel_parameters | {"weight": gain**2}
        unfitted_channels[name] = _make_stage("encoder/channel", weighted_parameters, {})
        fitted_channels.append(_make_stage("encoder/channel", weighted_parameters, channel_state))
        extractors.append(channel_state["extractor"])

    encoder_parameters = _select_fields(parameters, "reader", "random_state")
    encoder_parameters["feature_channels"] = {"mapping": unfitted_channels}
    encoder_state = _select_fields(state, "reader")
    encoder_state["channels"] = fitted_channels
    encoder_state["source_indices"] = [extractors.index(extractor) for extractor in extractors]
    new_state = _select_fields(state, "layout", "mirror", "colour", "n_words", "trials")
    new_state["band_weights"] = []
    new_state["best_encoder"] = _make_stage("encoder/image", encoder_parameters, encoder_state)
    return new_state


def _get_only_channel(encoder: Node) -> tuple[_Fields, _Fields]:
    """Return the parameters and the state of a migrated `ImageEncoder`'s channel."""
    match encoder:
        case {"state": {"channels": [{"parameters": dict(parameters), "state": dict(state)}]}}:
            return parameters, state
    raise MalformedTreeError("a channel is not a fitted encoder")
