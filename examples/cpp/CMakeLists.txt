# Against the Python package:
#   cmake -S . -B build -Dheadrace_DIR="$(python -c 'import headrace; print(headrace.get_library_dir())')/cmake/headrace"
cmake_minimum_required(VERSION 3.25)
project(headrace_examples CXX)

if(NOT TARGET headrace::headrace)
  find_package(headrace REQUIRED)
endif()

add_executable(pipeline pipeline.cc)
target_link_libraries(pipeline PRIVATE headrace::headrace)

# Functions that a pipeline loads by name.
add_library(text_functions MODULE text_functions.cc)
target_link_libraries(text_functions PRIVATE headrace::headrace)

add_executable(training training.cc)
target_link_libraries(training PRIVATE headrace::headrace)
