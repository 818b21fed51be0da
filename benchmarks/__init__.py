"""How well scopefuse ranks (`python -m benchmarks.quality`) and how fast (`python -m benchmarks.speed`)."""
