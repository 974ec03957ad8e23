"""Stored collections, which every process can read and write."""
