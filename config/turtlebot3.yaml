# A TurtleBot3 that learns to drive on, straight and fast, inside a 5 m square.
# The same file reads bags (`beamplan train BAG --config FILE`) and configures the node.
/**:
  ros__parameters:
    model: turtlebot3.safetensors
    control_rate: 10.0
    objective: reward

    inputs:
      odom:
        topic: /odom
        type: nav_msgs/msg/Odometry
        signals:
          pos_x: pose.pose.position.x
          pos_y: pose.pose.position.y
          heading: yaw(pose.pose.orientation)
          speed: twist.twist.linear.x
          turn_rate: twist.twist.angular.z
      wheels:
        topic: /joint_states
        type: sensor_msgs/msg/JointState
        signals:
          left_wheel: velocity[wheel_left_joint]
          right_wheel: velocity[wheel_right_joint]
    state: [pos_x, pos_y, cos(heading), sin(heading), speed, turn_rate, left_wheel, right_wheel]

    command:
      topic: /cmd_vel
      type: geometry_msgs/msg/TwistStamped  # Twist on Humble. Bags of either type are read.
      frame_id: base_link
      signals:
        forward: linear.x
        turn: angular.z
    action: [forward, turn]

    reward:
      expression: speed - 0.1 * abs(turn) - (1 if max(abs(pos_x), abs(pos_y)) > 2.5 else 0)

    autostart: false  # It starts in shadow mode, and commands only once it is activated.
    fallback: 0.0  # Silence would not stop it: the base keeps its last command.
    action_min: [0.0, -1.0]
    action_max: [0.22, 1.0]

    path_x: pos_x  # The plan as a nav_msgs/Path on /beamplan/plan/path, for RViz.
    path_y: pos_y
    path_frame: odom
