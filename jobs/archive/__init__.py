"""Exporting scopes to a file, and restoring them from it. docs/export-format.md describes the file."""
