"""Uploaded arrays and tables, which requests name by id."""
