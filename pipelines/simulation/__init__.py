"""Synthetic data: the radar simulator, perturbations of real samples, and multi-person overlays."""
