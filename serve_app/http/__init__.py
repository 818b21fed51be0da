"""What happens to a request before and after its route: keys, limits, bodies and paging."""
