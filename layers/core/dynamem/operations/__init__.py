"""For whoever runs dynamem: preparing tables, and checking its health."""
