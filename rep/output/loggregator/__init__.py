"""Sends a cell's output and metrics to the Loggregator agent on its machine.

`lines` and `metrics` put parcels in the `outbox`. `sender` takes them out, has `wire` turn them
into batches, and sends those through `ingress`. `rep.agent.loggregator` puts it together.
"""
