"""Sharing threads, processes and models between scopes, so that none waits for another's heavy work."""
