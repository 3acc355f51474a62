"""Finds the channels of recipe `auto` that a user added or changed, and reports unused ones."""

import logging
from collections.abc import Collection, Mapping
from typing import NamedTuple, Self

lazy import joblib

from orderless.encoding.channel import Channel
from orderless.models.candidates import get_template_name, make_default_channels
from orderless.stages.base import clone_stage


class RequestedChannels(NamedTuple):
    """The names of the channels of positive weight that differ from the default channels."""

    added: set[str]
    reweighted: set[str]
    modified: set[str]
    """A setting that changes all the default channels counts for none of them."""

    @classmethod
    def from_templates(cls, templates: Mapping[str, Channel]) -> Self:
        """Compare `templates` with the default channels."""
        defaults = make_default_channels()
        names = {name for name, template in templates.items() if template.weight}
        modified = {
            name
            for name in templates.keys() & defaults.keys()
            if _hash_parameters(templates[name]) != _hash_parameters(defaults[name])
        }
        return cls(
            added=names - defaults.keys(),
            reweighted={
                name
                for name in names
                if templates[name].weight != defaults.get(name, Channel()).weight
            },
            modified=set() if modified == defaults.keys() else modified & names,
        )

    @property
    def required(self) -> set[str]:
        """The channels that cross-validation must not drop."""
        return self.added | self.reweighted

    def log_unused_channels(self, channel_names: Collection[str]) -> None:
        """Log a warning for each requested channel that is not among the final `channel_names`."""
        used_names = {*channel_names, *map(get_template_name, channel_names)}
        for name in sorted((self.required | self.modified) - used_names):
            cause = (
                "The images are grey, or the setting colour excludes it."
                if name in self.required
                else f"It did not help in cross-validation; change {name}.weight to keep it."
            )
            logging.getLogger(__name__).warning("The channel %s is not used. %s", name, cause)


def _hash_parameters(channel: Channel) -> str:
    return str(joblib.hash(clone_stage(channel)))
