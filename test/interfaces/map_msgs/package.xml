<?xml version="1.0"?>
<package format="3">
  <name>map_msgs</name>
  <version>0.0.0</version>
  <description>The type of a map's updates, for tests on the ROS wheels, which lack it.</description>
  <maintainer email="maintainers@users.noreply.beamplanros.example">beamplan_ros maintainers</maintainer>
  <license>Apache-2.0</license>
  <buildtool_depend>ament_cmake</buildtool_depend>
  <depend>std_msgs</depend>
  <member_of_group>rosidl_interface_packages</member_of_group>
</package>
