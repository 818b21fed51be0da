"""The other spellings by which `standard-2` finds a word: what a document stores, and what a query asks for."""
