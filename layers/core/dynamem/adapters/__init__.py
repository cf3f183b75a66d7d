"""Agent frameworks and MCP, each a thin file on `MemoryClient`."""
