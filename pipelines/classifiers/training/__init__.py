"""The training loop of the networks, with its schedules, optimizer and data augmentation."""
