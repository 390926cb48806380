# A three-joint ros2_control arm that imitates demonstrations, through a
# forward_command_controller on the position interface.
# The same file reads bags (`beamplan train BAG --config FILE`) and configures the node.
/**:
  ros__parameters:
    model: arm  # Trained in the simulator. For a real robot, train one on its own bag.
    control_rate: 20.0
    objective: likelihood

    inputs:
      joints:
        topic: joint_states
        type: sensor_msgs/msg/JointState
        signals:
          pan: position[shoulder_pan_joint]
          lift: position[shoulder_lift_joint]
          elbow: position[elbow_joint]
          pan_speed: velocity[shoulder_pan_joint]
          lift_speed: velocity[shoulder_lift_joint]
          elbow_speed: velocity[elbow_joint]
    state: [pan, lift, elbow, pan_speed, lift_speed, elbow_speed]

    command:
      topic: forward_position_controller/commands
      type: std_msgs/msg/Float64MultiArray
    # The array carries no names, so this must be the order of the controller's own `joints`.
    action: [shoulder_pan_joint, shoulder_lift_joint, elbow_joint]

    autostart: false  # It starts in shadow mode, and commands only once it is activated.
    fallback: hold  # Zero would throw the arm to its zero pose.
    action_rate_limit: 0.5  # Radians a second.
    state_timeout: 0.2
    outside_training: fallback

    env: beamplan/Arm-v0  # For simulate:=true.
