"""Figures and charts, all drawn with Matplotlib."""
