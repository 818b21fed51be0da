"""How is a ranking computed? Pure code: no Ray, no Lance, no I/O."""
