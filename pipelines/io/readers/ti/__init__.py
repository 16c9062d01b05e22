"""Readers of the output of Texas Instruments' mmWave demos."""
