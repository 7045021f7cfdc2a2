"""TorchRL collectors, their jobs and their watchdog. No Lightning, so workers start light."""
