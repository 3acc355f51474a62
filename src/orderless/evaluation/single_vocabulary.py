"""Identifies the encoders that have exactly one vocabulary, which can be saved or selected."""

from collections.abc import Mapping
from typing import TypeGuard

from orderless._runtime.errors import SettingError
from orderless.encoding.image_encoder import ImageEncoder
from orderless.encoding.protocols import Encoder
from orderless.models.classifier import ImageClassifier
from orderless.models.recipes import VOCABULARY_RECIPE, recipe


def has_single_vocabulary(encoder: Encoder | None) -> TypeGuard[ImageEncoder]:
    """Return whether the parameter `coder` of `encoder` determines its only vocabulary."""
    return isinstance(encoder, ImageEncoder) and encoder.feature_channels is None


def make_vocabulary_encoder(
    recipe_name: str | None, settings: Mapping[str, object]
) -> ImageEncoder:
    """Return the unfitted encoder of a recipe, for learning one vocabulary without labels."""
    model = recipe(recipe_name or VOCABULARY_RECIPE, **settings)
    if not isinstance(model, ImageClassifier):
        raise SettingError(f"recipe {recipe_name} has no single vocabulary")
    if model.selection is not None:
        raise SettingError("the setting selection needs labels; use it with train")
    if not has_single_vocabulary(model.encoder):
        raise SettingError(f"recipe {recipe_name} has no single vocabulary")
    return model.encoder
