"""Describes an evaluation's copies and a model's chosen settings, in sentences."""

lazy from orderless.evaluation.image_counts import ImageCounts
lazy from orderless.reporting.summary import get_chosen_settings

_CHOICE_DESCRIPTIONS = {
    "layout": (
        "The positions of features in the image are ignored.",
        "The position of each feature is used, but the image is pooled as a whole.",
        "The position of each feature is used, and each quadrant is also pooled separately.",
    ),
    "mirror": (
        "An image is distinguished from its mirror image.",
        "An image and its mirror image are treated as nearly the same.",
    ),
    "rotation": (
        "Orientation is used, so images must be oriented as the training images are.",
        "An image and a rotated copy are treated as nearly the same.",
    ),
    "focus": (
        "All parts of the image count equally.",
        "The centre of the image counts most.",
        "Central colours that differ from the image's borders count most.",
    ),
    "brightness": (
        "The result does not depend on exposure, gain or bit depth.",
        "Absolute pixel values are used, so exposure, gain and bit depth must be as in training.",
    ),
    "spots": (
        "Rare small spots get no weight of their own.",
        "The brightest and darkest small spots are measured at the image's full resolution.",
    ),
}
"""A sentence for each value of a setting, where False is 0 and True is 1."""


def describe_copies(counts: ImageCounts) -> list[str]:
    """Return a sentence for each nonzero count of copies or of excluded training images."""
    sentences = []
    if counts.copy_groups:
        sentences.append(
            f"Found {_format_count(counts.copy_groups, 'group')} of copies, with "
            f"{counts.images_in_copy_groups:,} of the {counts.images:,} images; "
            "each stayed on one side of every split."
        )
    if counts.conflicting_copy_groups:
        group_count = _format_count(counts.conflicting_copy_groups, "group")
        sentences.append(f"The labels conflict in {group_count} of copies.")
    if counts.excluded_copies:
        image_count = _format_count(counts.excluded_copies, "training image")
        sentences.append(f"Excluded {image_count} with a copy in the test set.")
    if counts.excluded_by_group:
        image_count = _format_count(counts.excluded_by_group, "training image")
        sentences.append(f"Excluded {image_count} in the group of a test image.")
    return sentences


def describe_chosen_settings(model: object) -> dict[str, str]:
    """Return an explanation of each setting that a fitted `model` chose, by `name=value`."""
    summary = get_chosen_settings(model)
    settings = dict(summary.get("chosen", {}))
    if "chosen_size" in summary:
        settings["n_words"] = summary["chosen_size"]
    return {
        f"{name}={str(value).lower()}": _describe_setting(name, value)
        for name, value in settings.items()
    }


def _describe_setting(name: str, value: float) -> str:
    match name:
        case _ if name in _CHOICE_DESCRIPTIONS:
            return _CHOICE_DESCRIPTIONS[name][int(value)]
        case "colour" if value == 0:
            return "Colour is ignored; only shape and texture are used."
        case "colour":
            return f"Colour has {value:.0%} of the weight; shape and texture have {1 - value:.0%}."
        case "band_weights":
            return "The weight of each image channel's shape and texture, in the channels' order."
        case "n_words":
            return f"Each type of feature is described by {value:,} learned patterns (words)."
        case "log_target" if value:
            return "The logarithm of the target is fitted, so errors grow with the target."
        case "log_target":
            return "The target is fitted on its own scale, not as a logarithm."
        case "penalty":
            return (
                "The strength of regularisation. The search runs from 0.003, which fits the "
                "training images closely, to 3, which suits noisy labels or weak evidence."
            )
    return ""


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
