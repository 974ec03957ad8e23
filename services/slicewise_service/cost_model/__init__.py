"""Estimates of the time and memory that a request needs, computed before it runs."""
