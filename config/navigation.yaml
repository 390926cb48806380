# A TurtleBot3 that drives to the pose on `goal_pose`, and keeps clear of what its laser sees.
/**:
  ros__parameters:
    model: turtlebot  # Trained in the simulator. For a real robot, train one on its own bag.
    control_rate: 10.0
    objective: goal
    constraints: ["clearance(pos_x, pos_y) > margin"]
    variables:
      margin: 0.18  # Metres from the robot's centre. Its radius is 0.105.
    on_infeasible: least_violation  # If it finds itself too near something, it backs away.

    inputs:
      odom:
        topic: odom
        type: nav_msgs/msg/Odometry
        signals:
          pos_x: pose.pose.position.x
          pos_y: pose.pose.position.y
          heading: yaw(pose.pose.orientation)
          speed: twist.twist.linear.x
          turn_rate: twist.twist.angular.z
      wheels:
        topic: joint_states
        type: sensor_msgs/msg/JointState
        signals:
          left_wheel: velocity[wheel_left_joint]
          right_wheel: velocity[wheel_right_joint]
    state: [pos_x, pos_y, cos(heading), sin(heading), speed, turn_rate, left_wheel, right_wheel]

    command:
      topic: cmd_vel
      type: geometry_msgs/msg/TwistStamped  # Twist on Humble. Bags of either type are read.
      frame_id: base_link
      signals:
        forward: linear.x
        turn: angular.z
    action: [forward, turn]

    path_x: pos_x
    path_y: pos_y
    path_heading: heading
    path_frame: odom
    scan_topic: scan
    # A TurtleBot3 Burger's laser: x, y and yaw. It serves only where /tf lacks the scans' frame.
    scan_mount: [-0.032, 0.0, 0.0]

    autostart: false  # It starts in shadow mode, and commands only once it is activated.
    fallback: 0.0
    action_min: [-0.1, -1.0]
    action_max: [0.22, 1.0]
    outside_training: fallback

    env: beamplan/Navigation-v0  # For simulate:=true.
