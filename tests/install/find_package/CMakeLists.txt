# A user's project that builds against an installed dtf.
cmake_minimum_required(VERSION 3.18)
project(consumer C CXX)

find_package(dtf 0.1 REQUIRED)

add_executable(consumer_c ../consumer.c)
add_executable(consumer_cc ../consumer.cc)
target_link_libraries(consumer_c PRIVATE dtf::dtf)
target_link_libraries(consumer_cc PRIVATE dtf::dtf)
