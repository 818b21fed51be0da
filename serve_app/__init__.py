"""How is it served? Ray Serve deployments, routes and access."""
