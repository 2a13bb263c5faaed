"""Units and a voice prompt to sound: SoundStorm's masked decoding over a neural codec."""
