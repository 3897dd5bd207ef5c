# A user's project that builds dtf from the git URL in SOURCE_URL.
cmake_minimum_required(VERSION 3.18)
project(consumer C CXX)
enable_testing()

include(FetchContent)
FetchContent_Declare(dtf GIT_REPOSITORY ${SOURCE_URL} GIT_TAG origin/main)
FetchContent_MakeAvailable(dtf)

add_executable(consumer_c ../consumer.c)
add_executable(consumer_cc ../consumer.cc)
target_link_libraries(consumer_c PRIVATE dtf::dtf)
target_link_libraries(consumer_cc PRIVATE dtf::dtf)
