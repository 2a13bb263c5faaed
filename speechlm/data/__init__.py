"""Manifests, importers, token sets, the task mixture and packing."""
