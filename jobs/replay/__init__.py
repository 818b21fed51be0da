"""Asking past or labelled queries again under other rankings, and comparing the answers."""
