"""Sharing memory, threads and processes between scopes, so that none waits for another's heavy work."""
