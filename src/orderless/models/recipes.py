"""Named configurations of the pipeline: the only home of their settings.

The stages are imported lazily, so the command line can list the names without loading them.
"""

from collections.abc import Callable, Sequence

lazy from orderless._runtime.errors import SettingError
lazy from orderless.encoding.base import VectorEncoder
lazy from orderless.encoding.image_encoder import ImageEncoder
lazy from orderless.encoding.significance_maps import SignificanceMaps
lazy from orderless.io.images.reader import ImageReader
lazy from orderless.models.adaptive_encoder import AdaptiveEncoder, make_default_reader
lazy from orderless.models.anomaly.defaults import (
    make_anomaly_reader,
    make_anomaly_transform,
    make_anomaly_vocabulary,
)
lazy from orderless.models.anomaly.detector import AnomalyDetector
lazy from orderless.models.candidates import make_default_channels
lazy from orderless.models.classifier import ImageClassifier
lazy from orderless.models.regressor import ImageRegressor
lazy from orderless.stages.classifiers.kernel_svm import KernelSVM
lazy from orderless.stages.classifiers.least_squares import LeastSquaresSVM
lazy from orderless.stages.classifiers.linear_svm import LinearSVM
lazy from orderless.stages.classifiers.naive_bayes import NaiveBayes
lazy from orderless.stages.classifiers.ridge import CalibratedRidge
lazy from orderless.stages.classifiers.ridge_regressor import RidgeRegressor
lazy from orderless.stages.coding.hard import HardCoder
lazy from orderless.stages.coding.lasso import LassoCoder
lazy from orderless.stages.coding.llc import LLCCoder
lazy from orderless.stages.coding.residual import FisherCoder, VLADCoder
lazy from orderless.stages.coding.tree import PyramidMatchCoder
lazy from orderless.stages.cooccurrence.classifier import GroupClassifier
lazy from orderless.stages.features.dense_sift import DenseSIFT
lazy from orderless.stages.features.edges import EdgePoints, edge_words
lazy from orderless.stages.features.energies import FilterEnergies
lazy from orderless.stages.features.multiscale import MultiscaleSIFT
lazy from orderless.stages.features.quick_sift import QuickSIFT
lazy from orderless.stages.features.transforms import PCA, Positions, RootSIFT
lazy from orderless.stages.kernels.intersection import IntersectionKernel
lazy from orderless.stages.pooling.pyramid import SpatialPyramid
lazy from orderless.stages.pooling.weighting import WordWeighting
lazy from orderless.stages.protocols import (
    Classifier,
    Coder,
    DescriptorTransform,
    Extractor,
    Pooling,
    Stage,
    Weighting,
)
lazy from orderless.stages.settings import apply_settings
lazy from orderless.stages.vocabulary.dictionary import SparseDictionary
lazy from orderless.stages.vocabulary.kmeans import KMeansVocabulary
lazy from orderless.stages.vocabulary.mixture import GaussianMixture
lazy from orderless.stages.vocabulary.tree import VocabularyTree


def _make_model(
    *,
    extractor: Extractor,
    transforms: Sequence[DescriptorTransform] = (),
    coder: Coder,
    pooling: Pooling,
    weighting: Weighting | None = None,
    classifier: Classifier,
    n_samples: int = 50_000,
) -> ImageClassifier:
    """Return a one-channel model in which every stage exists, so that its settings have names."""
    encoder = ImageEncoder(
        extractor=extractor,
        transforms=transforms,
        coder=coder,
        pooling=pooling,
        weighting=weighting or WordWeighting(),
        reader=ImageReader(),
        n_samples=n_samples,
    )
    return ImageClassifier(encoder, classifier)


def _make_auto() -> ImageClassifier:
    """Fisher vectors of several features, configured by cross-validation."""
    encoder = AdaptiveEncoder(
        reader=make_default_reader(), feature_channels=make_default_channels()
    )
    return ImageClassifier(encoder, CalibratedRidge())


def _make_residual_model(coder: Coder, position_weight: float) -> ImageClassifier:
    return _make_model(
        extractor=MultiscaleSIFT(patch_size=24, step=4, n_scales=4, low_contrast=0.3),
        transforms=(RootSIFT(), PCA(n_components=78), Positions(weight=position_weight)),
        coder=coder,
        pooling=SpatialPyramid(levels=1),
        classifier=CalibratedRidge(),
        n_samples=150_000,
    )


def _make_fisher() -> ImageClassifier:
    """Improved Fisher vectors with positions (Sánchez, Perronnin, Mensink and Verbeek 2013)."""
    coder = FisherCoder(GaussianMixture(n_words=128), counts=0.4)
    return _make_residual_model(coder, position_weight=2.0)


def _make_vlad() -> ImageClassifier:
    """VLAD (Jégou, Douze, Schmid and Pérez 2010). k-means needs a lower weight on positions."""
    coder = VLADCoder(KMeansVocabulary(n_words=256), counts=0.4)
    return _make_residual_model(coder, position_weight=0.5)


def _make_llc() -> ImageClassifier:
    """Locality-constrained linear coding (Wang and others 2010)."""
    return _make_model(
        extractor=MultiscaleSIFT(patch_size=16, step=6, n_scales=3),
        transforms=[RootSIFT()],
        coder=LLCCoder(KMeansVocabulary(n_words=2048)),
        pooling=SpatialPyramid(levels=2, statistic="max"),
        weighting=WordWeighting(norm="l2"),
        classifier=CalibratedRidge(),
        n_samples=200_000,
    )


def _make_keypoint_model(pooling: Pooling, classifier: Classifier) -> ImageClassifier:
    return _make_model(
        extractor=QuickSIFT(max_features=1500, zoom=1.3),
        coder=HardCoder(KMeansVocabulary(n_words=1000)),
        pooling=pooling,
        classifier=classifier,
        n_samples=100_000,
    )


def _make_bovw_bayes() -> ImageClassifier:
    """Bags of keypoints with Naive Bayes (Csurka and others 2004)."""
    return _make_keypoint_model(SpatialPyramid(levels=0, statistic="sum"), NaiveBayes())


def _make_bovw_svm() -> ImageClassifier:
    """Bags of keypoints with an SVM."""
    return _make_keypoint_model(SpatialPyramid(levels=0), KernelSVM(IntersectionKernel()))


def _make_pmk() -> ImageClassifier:
    """The pyramid match kernel (Grauman and Darrell 2007), with a tree's nodes as its bins."""
    return _make_model(
        extractor=DenseSIFT(patch_size=16, step=8, overhang=4),
        coder=PyramidMatchCoder(VocabularyTree(branching=10, depth=4)),
        pooling=SpatialPyramid(levels=0, statistic="sum"),
        classifier=KernelSVM(IntersectionKernel(normalise=True)),
        n_samples=200_000,
    )


def _make_spm() -> ImageClassifier:
    """Spatial pyramid matching (Lazebnik, Schmid and Ponce 2006)."""
    return _make_model(
        extractor=DenseSIFT(patch_size=16, step=8, overhang=4),
        coder=HardCoder(KMeansVocabulary(n_words=200)),
        pooling=SpatialPyramid(levels=2),
        classifier=KernelSVM(IntersectionKernel()),
    )


def _make_spm_weak() -> ImageClassifier:
    """Spatial pyramid matching with that paper's weak features."""
    return _make_model(
        extractor=EdgePoints(),
        coder=HardCoder(edge_words()),
        pooling=SpatialPyramid(levels=3),
        classifier=KernelSVM(IntersectionKernel()),
    )


def _make_linear_pyramid_model(coder: Coder, pooling: Pooling) -> ImageClassifier:
    return _make_model(
        extractor=DenseSIFT(patch_size=16, step=6),
        coder=coder,
        pooling=pooling,
        weighting=WordWeighting(norm="l2"),
        classifier=LinearSVM(),
        n_samples=200_000,
    )


def _make_lspm() -> ImageClassifier:
    """The spatial pyramid's histograms with a linear SVM (Yang, Yu, Gong and Huang 2009)."""
    coder = HardCoder(KMeansVocabulary(n_words=1024))
    return _make_linear_pyramid_model(coder, SpatialPyramid(levels=2))


def _make_scspm() -> ImageClassifier:
    """Sparse codes and max pooling (Yang, Yu, Gong and Huang 2009)."""
    coder = LassoCoder(SparseDictionary(n_words=1024))
    return _make_linear_pyramid_model(coder, SpatialPyramid(levels=2, statistic="max"))


def _make_groups() -> ImageClassifier:
    """Co-occurrence groups (Bruna and Mallat), on the pixels that differ most from the median."""
    encoder = SignificanceMaps(wavelet=None, density=0.2, offset="median", max_pixels=64 * 64)
    return ImageClassifier(encoder, GroupClassifier(svm=LeastSquaresSVM()))


def _make_anomaly() -> AnomalyDetector:
    """Defect detection from good images alone."""
    return AnomalyDetector(
        reader=make_anomaly_reader(),
        extractor=FilterEnergies(),
        transforms=[make_anomaly_transform()],
        vocabulary=make_anomaly_vocabulary(),
    )


RECIPES: dict[str, Callable[[], ImageClassifier]] = {
    "auto": _make_auto,
    "fisher": _make_fisher,
    "vlad": _make_vlad,
    "llc": _make_llc,
    "spm": _make_spm,
    "scspm": _make_scspm,
    "lspm": _make_lspm,
    "spm-weak": _make_spm_weak,
    "pmk": _make_pmk,
    "bovw-svm": _make_bovw_svm,
    "bovw-bayes": _make_bovw_bayes,
    "groups": _make_groups,
}
"""The recipes that classify."""
ANOMALY_RECIPE = "anomaly"
RECIPE_NAMES = *RECIPES, ANOMALY_RECIPE
DEFAULT_RECIPE = "auto"
VOCABULARY_RECIPE = "spm"
"""The default for learning a single vocabulary without labels."""


def recipe(name: str | None = None, /, **settings: object) -> ImageClassifier | AnomalyDetector:
    """Build an unfitted model from a named recipe.

    Parameters
    ----------
    name : str, optional
        The recipe. The default is "auto".
    **settings : values, stage names or stages
        A setting is named by the end of its path in `get_params()`, with `.` or `__` between
        parts: `n_words`, `vocabulary.n_words` and `encoder__coder__vocabulary__n_words` are the
        same. A stage is replaced by an estimator or by a name. `random_state` seeds every stage.

    Returns
    -------
    ImageClassifier, or AnomalyDetector for "anomaly"
        The configured model.

    Examples
    --------
    >>> recipe("spm", n_words=400, coder="lasso").encoder.coder
    LassoCoder(vocabulary=KMeansVocabulary(n_words=400))
    """
    name = DEFAULT_RECIPE if name is None else name
    return _configure_model(_make_recipe(name), name, settings)


def regression_recipe(name: str | None = None, /, **settings: object) -> ImageRegressor:
    """Build an unfitted model for a numeric target, from the encoder of a named recipe.

    Parameters
    ----------
    name : str, optional
        A recipe whose encoder gives vectors. The default is "auto".
    **settings : values, stage names or stages
        As for `recipe`. Those of `RidgeRegressor` replace those of the classifier.

    Returns
    -------
    ImageRegressor
        The configured model.

    Examples
    --------
    >>> regression_recipe("fisher", coverage=0.95).regressor
    RidgeRegressor(coverage=0.95)
    """
    name = DEFAULT_RECIPE if name is None else name
    model = _make_recipe(name)
    if not (isinstance(model, ImageClassifier) and isinstance(model.encoder, VectorEncoder)):
        raise SettingError(f"recipe {name} cannot predict a numeric target; use auto")
    return _configure_model(ImageRegressor(model.encoder, RidgeRegressor()), name, settings)


def _make_recipe(name: str) -> ImageClassifier | AnomalyDetector:
    if name == ANOMALY_RECIPE:
        return _make_anomaly()
    if name not in RECIPES:
        raise SettingError(f"there is no recipe {name!r}; choose from: {', '.join(RECIPE_NAMES)}")
    return RECIPES[name]()


def _configure_model[Model: Stage](model: Model, name: str, settings: dict[str, object]) -> Model:
    try:
        apply_settings(model, settings)
    except SettingError as error:
        raise SettingError(f"recipe {name}: {error}") from None
    return model
