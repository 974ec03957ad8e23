"""Jobs. The job store is the source of truth, and notifications only wake workers."""
