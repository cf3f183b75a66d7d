"""Embedding and chat models, and the limit on how often they are called."""
