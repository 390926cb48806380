# Generates the including project's messages and actions from the ROS wheels alone.
# The Makefile installs each into .venv.
find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
foreach(dependency ${DEPENDENCIES})
  find_package(${dependency} REQUIRED)
endforeach()

# rclpy needs no C++ type support, which would take most of the time.
list(FILTER AMENT_EXTENSIONS_rosidl_generate_idl_interfaces EXCLUDE REGEX "_cpp:")
# The wheels name include folders of the machine that built them.
get_property(imported DIRECTORY PROPERTY IMPORTED_TARGETS)
list(FILTER imported INCLUDE REGEX "__rosidl_generator_py$")
set_target_properties(${imported} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "")

file(GLOB definitions RELATIVE ${PROJECT_SOURCE_DIR} msg/*.msg action/*.action)
rosidl_generate_interfaces(${PROJECT_NAME} ${definitions} DEPENDENCIES ${DEPENDENCIES})
ament_package()
