"""Changing the store: edits are drafted against a scope's heads, then committed in groups."""
