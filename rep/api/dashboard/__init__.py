"""The dashboard: static files, and the paged views under `/ui` that only they read."""
