"""Tuning studies, ablations, deployment, and their reports."""
