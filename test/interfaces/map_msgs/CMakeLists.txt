cmake_minimum_required(VERSION 3.20)
project(map_msgs)
set(DEPENDENCIES std_msgs)
include(../generate.cmake)
