"""Process pools, the fork server, Ray, and DDP's collectives."""
