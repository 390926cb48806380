# A TurtleBot3 that follows the paths of a Nav2 stack. docs/nav2.md has what to change in Nav2.
/**:
  ros__parameters:
    model: turtlebot  # Trained in the simulator. For a real robot, train one on its own bag.
    control_rate: 10.0
    nav2: true  # The obstacles and the footprint come from Nav2's local costmap.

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
      topic: cmd_vel_nav  # Nav2's velocity smoother and collision monitor stay after it.
      type: geometry_msgs/msg/TwistStamped  # Twist on Jazzy, unless enable_stamped_cmd_vel is set.
      frame_id: base_link
      signals:
        forward: linear.x
        turn: angular.z
    action: [forward, turn]

    path_x: pos_x
    path_y: pos_y
    path_heading: heading
    path_frame: odom

    fallback: 0.0
    action_min: [-0.1, -1.0]
    action_max: [0.22, 1.0]
