"""A recognizer, a translator and a synthesizer in a row, behind the same tags as a speechlm model."""
