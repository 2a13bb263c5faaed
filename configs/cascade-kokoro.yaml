# The default cascade, speaking through Kokoro: pip install ".[kokoro]"
synthesizer: kokoro
