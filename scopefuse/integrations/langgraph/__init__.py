"""LangGraph's long-term memory, kept in scopefuse."""

from scopefuse.integrations.langgraph.store import ScopefuseStore

__all__ = ["ScopefuseStore"]
