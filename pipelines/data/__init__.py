"""Datasets in memory: their assembly from recordings, their samples and their splits."""
