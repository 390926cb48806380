"""What to send at each tick. Nothing here imports ROS or reads a clock of its own."""
