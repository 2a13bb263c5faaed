"""Translated speech on the timeline of its source."""

from speechlm.inference.dubbing.dub import Dub

__all__ = ["Dub"]
