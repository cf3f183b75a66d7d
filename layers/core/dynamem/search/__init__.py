"""Finding the memories that answer a query, and presenting them."""
