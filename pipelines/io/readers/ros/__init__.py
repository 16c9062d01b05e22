"""Readers of ROS bags and `rostopic echo` dumps."""
