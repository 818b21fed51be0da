"""Adapters for agent frameworks, one module each. Like the client, they import nothing of the server."""
