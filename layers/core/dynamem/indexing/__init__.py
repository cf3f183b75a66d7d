"""Giving memories their vectors: during a write, or afterwards in the pipeline."""
