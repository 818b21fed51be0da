"""The routes that only scopefuse has."""
