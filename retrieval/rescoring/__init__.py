"""The second stage: a closer look at the best candidates, for their order, their relevance and their repeats."""
