"""Readers of tables with one row per point, and the parsing that they share."""
