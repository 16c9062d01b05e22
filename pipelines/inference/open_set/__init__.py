"""Open-set recognition: distinguishing the trained classes from other movement and from an empty scene."""
