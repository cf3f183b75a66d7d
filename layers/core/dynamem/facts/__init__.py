"""Distilling messages into facts, each checked against the user's own words."""
