"""TorchRL collectors, their jobs and their retries. No Lightning, so workers start light."""
