"""Memories as the documents that retrieval frameworks know: an id, a content and one dictionary of metadata."""
