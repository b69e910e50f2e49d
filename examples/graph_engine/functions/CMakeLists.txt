# Headrace runs this, and supplies its headers and the two variables.
cmake_minimum_required(VERSION 3.20)
project(energy CXX)

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${RELEASE_DIR})
add_library(${UDF_TARGET_LIB} SHARED energy.cc)
target_compile_options(${UDF_TARGET_LIB} PRIVATE -O2)
