"""Writing, reading, listing, counting, erasing and refreshing memories."""
