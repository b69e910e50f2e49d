# Nothing here is built by default, so that a build for the demo stays short.
find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

function(add_test_program name)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  list(FILTER sources EXCLUDE REGEX /tests/fuzz/)
  add_executable(${name} EXCLUDE_FROM_ALL ${sources})
  target_include_directories(${name} PRIVATE .)
  target_compile_options(${name} PRIVATE -O1)
  compile_by_folder(${name})
  target_link_libraries(${name} PRIVATE headrace_core headrace_warnings GTest::gmock_main)
endfunction()

if(HEADRACE_SANITIZER STREQUAL "thread")
  add_test_program(headrace_thread_tests base/thread_pool_test.cc base/trace_test.cc plan/order_test.cc engine/*.cc flow/*.cc compat/*.cc)
  return()
endif()
if(CMAKE_CROSSCOMPILING)
  add_test_program(headrace_kernel_tests base/*.cc cpu/*.cc passes/*.cc)
  return()
endif()
file(GLOB emulator_sources CONFIGURE_DEPENDS cuda/emulator/*.cc)
add_library(headrace_cuda_emulator MODULE EXCLUDE_FROM_ALL ${emulator_sources})
target_include_directories(headrace_cuda_emulator PRIVATE . ../include ../src)
target_link_libraries(headrace_cuda_emulator PRIVATE headrace_warnings)
target_compile_definitions(headrace_cuda_emulator PRIVATE
  HOST_CUDA="${CMAKE_CURRENT_SOURCE_DIR}/cuda/emulator/host_cuda.h")
# Where there is CUDA, every kernel that the tests run is also compiled for a GPU.
if(TARGET headrace_cuda)
  target_sources(headrace_cuda_emulator PRIVATE ../src/cuda/module/compiler.cc)
  target_include_directories(headrace_cuda_emulator SYSTEM PRIVATE ${cuda_includes})
  target_link_libraries(headrace_cuda_emulator PRIVATE ${CUDA_libnvrtc.so.13})
  target_compile_definitions(headrace_cuda_emulator PRIVATE HAS_NVRTC)
  target_link_options(headrace_cuda_emulator PRIVATE LINKER:--disable-new-dtags)
endif()

add_test_program(headrace_tests */*.cc)
target_compile_definitions(headrace_tests PRIVATE EMULATOR="$<TARGET_FILE:headrace_cuda_emulator>")
add_dependencies(headrace_tests headrace_cuda_emulator)
gtest_discover_tests(headrace_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 240)

# Under a sanitizer libFuzzer drives the targets. In the build that users get, fuzz/replay does.
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.cc)
add_executable(headrace_fuzz EXCLUDE_FROM_ALL ${fuzz_sources})
compile_by_folder(headrace_fuzz)
target_include_directories(headrace_fuzz PRIVATE .)
target_link_libraries(headrace_fuzz PRIVATE headrace_core headrace_warnings)
if(HEADRACE_SANITIZER)
  target_compile_options(headrace_fuzz PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=fuzzer-no-link>)
  target_link_libraries(headrace_fuzz PRIVATE -fsanitize=fuzzer)
  return()
endif()
target_sources(headrace_fuzz PRIVATE fuzz/replay/main.cc)
target_compile_options(headrace_fuzz PRIVATE -O1)

# It replaces malloc, as a sanitizer does.
add_test_program(headrace_allocation_test allocation_test.cc)
add_dependencies(headrace_tests headrace_allocation_test)
gtest_discover_tests(headrace_allocation_test DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)

find_package(TBB CONFIG REQUIRED)
add_executable(flow_bench EXCLUDE_FROM_ALL ../bench/flow_bench.cc)
target_link_libraries(flow_bench PRIVATE headrace TBB::tbb)

add_executable(graph_engine_bench EXCLUDE_FROM_ALL ../bench/graph_engine_bench.cc)
target_link_libraries(graph_engine_bench PRIVATE headrace)

# For the linter. The Python tests build the examples on their own, against the installed package.
add_subdirectory(../examples/cpp examples EXCLUDE_FROM_ALL)
file(GLOB_RECURSE graph_engine_programs compat/programs/*.cc ../examples/graph_engine/*.cc)
add_library(graph_engine_programs OBJECT EXCLUDE_FROM_ALL ${graph_engine_programs})
target_link_libraries(graph_engine_programs PRIVATE headrace)
target_include_directories(graph_engine_programs PRIVATE ${PROJECT_BINARY_DIR}/compat/include ../include/compat/flow_graph)
