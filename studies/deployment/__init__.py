"""From an ablation or a config to deployable outputs: exported models, cleaned recordings and tracks."""
