# A project of its own, which builds against an installed symcache.
cmake_minimum_required(VERSION 3.18)
project(symcache_examples LANGUAGES C)

find_package(symcache 0.1 REQUIRED)

add_executable(name_exited_child name_exited_child.c)
target_link_libraries(name_exited_child symcache::symcache)

add_executable(name_exited_child_static name_exited_child.c)
target_link_libraries(name_exited_child_static symcache::static)
