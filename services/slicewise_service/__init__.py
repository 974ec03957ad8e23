"""The service behind every protocol: operations, datasets, jobs and their storage."""
