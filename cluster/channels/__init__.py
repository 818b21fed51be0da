"""The lexical and the vector channel, and the indexes that they cache for each scope."""
