"""Text as the decoder reads it, in training and in inference alike."""
