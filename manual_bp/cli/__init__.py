"""Thin commands. Each imports torch only when it runs."""
