"""Render results for the terminal, as figures, as a web page, as table files and in the dashboard."""
