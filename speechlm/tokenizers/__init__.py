"""Speech to units: an encoder, an optional learned projection, and a k-means or RVQ codebook."""
