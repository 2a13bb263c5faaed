"""Making training data with teachers: the missing fields of a manifest, or units straight from text."""
