"""Logging. Job metrics are in `jobs.metrics`, because they read the job store."""
