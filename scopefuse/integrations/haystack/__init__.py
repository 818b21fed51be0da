"""A scope as a Haystack document store, with a retriever for pipelines."""

from scopefuse.integrations.haystack.document_store import ScopefuseDocumentStore
from scopefuse.integrations.haystack.retriever import ScopefuseRetriever

__all__ = ["ScopefuseDocumentStore", "ScopefuseRetriever"]
