"""Blob storage, serialization and per-tenant repositories."""
