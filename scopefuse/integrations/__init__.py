"""Other systems that scopefuse works with."""
