"""Files, imports, trust, logging and timing."""
