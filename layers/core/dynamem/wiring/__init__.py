"""Building the features from their parts: for a stack, or for a store in the user's process."""
