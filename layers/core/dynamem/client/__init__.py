"""The API from Python: over HTTP, by direct invoke, or in this process."""
