"""rosbag2 recordings, in sqlite3 or MCAP."""
