"""The ablation: every row of stages with every model, scored by cross-validation."""
