# A TurtleBot3 that drives to the goal on `goal_pose`, as RViz sends it, and stops there.
# The same file reads bags (`beamplan train BAG --config FILE`) and configures the node.
/**:
  ros__parameters:
    model: turtlebot  # Trained in the simulator. For a real robot, train one on its own bag.
    control_rate: 10.0
    objective: goal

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

    reward:  # Only `objective: reward` needs this: drive on, straight and fast, in a 5 m square.
      expression: speed - 0.1 * abs(turn) - (1 if max(abs(pos_x), abs(pos_y)) > 2.5 else 0)

    autostart: false  # It starts in shadow mode, and commands only once it is activated.
    fallback: 0.0  # Silence would not stop it: the base keeps its last command.
    action_min: [-0.1, -1.0]
    action_max: [0.22, 1.0]
    outside_training: fallback

    path_x: pos_x  # Where a goal's position goes in the state. RViz gets the plans too.
    path_y: pos_y
    path_frame: odom

    env: beamplan/Turtlebot-v0  # For simulate:=true.
