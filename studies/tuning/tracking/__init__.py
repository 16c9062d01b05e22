"""Scoring the multi-person tracker, and comparing its configs."""
