"""What an ablation shows: intervals, differences from raw input, stage effects and a recommendation."""
