"""Cutting an artifact into the passages that are indexed, and into snippets."""
