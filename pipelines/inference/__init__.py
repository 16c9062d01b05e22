"""Running a trained pipeline on recordings or on a live radar. `predict` and `live` work in the small install."""
