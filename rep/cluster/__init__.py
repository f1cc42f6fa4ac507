"""Puts the parts together, and serves the JSON API."""
