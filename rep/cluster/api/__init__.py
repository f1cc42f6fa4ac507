"""`/api`, as `openapi.yaml` describes it."""
