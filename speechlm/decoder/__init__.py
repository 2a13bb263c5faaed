"""A text LLM with one more embedding row for each unit, and the search that writes with it."""
