"""One scope's memories as tools of the Model Context Protocol, for `S/mcp` and for `scopefuse mcp`."""
