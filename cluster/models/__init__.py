"""Embedding models and rerankers, in this process or behind an endpoint."""
