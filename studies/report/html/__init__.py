"""The ablation report as one self-contained web page."""
