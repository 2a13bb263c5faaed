"""Reading and writing sound. PyAV is imported where it is used, so that work on arrays and units runs without it."""

from speechlm.audio.reading import AudioSource, read_audio, read_blocks, rereadable
from speechlm.audio.tape import Tape
from speechlm.audio.waveform import FORMATS, Audio, Samples, audio_format

__all__ = [
    "FORMATS",
    "Audio",
    "AudioSource",
    "Samples",
    "Tape",
    "audio_format",
    "read_audio",
    "read_blocks",
    "rereadable",
]
