"""optuna-dashboard: its server, and the notes and images that it shows beside the trials."""
