"""From users' inputs to results: cutting, batching, checking and joining, around any engine."""
