cmake_minimum_required(VERSION 3.25)
project(headrace VERSION 0.1.0 LANGUAGES C CXX)

option(HEADRACE_TESTS "Build the C++ tests and examples" OFF)
option(HEADRACE_PYTHON "Build the Python extension" OFF)
option(HEADRACE_CORE_ONLY "Leave out the server, the Graph Engine API and the CUDA module" OFF)
set(HEADRACE_SANITIZER "" CACHE STRING "A value for -fsanitize=, such as thread")
# Optimising instrumented code takes far longer than the tests gain by it. A long run of the fuzzers asks for more.
set(HEADRACE_SANITIZER_OPTIMISATION -O0 CACHE STRING "How a build with a sanitizer is optimised")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# The kernels say how they are unrolled, and nothing else gains from -O3 but build time.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
endif()
if(HEADRACE_SANITIZER)
  add_compile_options(-fsanitize=${HEADRACE_SANITIZER} -fno-sanitize-recover=all ${HEADRACE_SANITIZER_OPTIMISATION} -g1)
  add_link_options(-fsanitize=${HEADRACE_SANITIZER})
  # A vector's spare room hides an index past its end from AddressSanitizer.
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
endif()

include(cmake/dependencies.cmake)
include(cmake/unity.cmake)

add_library(headrace_warnings INTERFACE)
target_compile_options(headrace_warnings INTERFACE -Wall -Wextra -Wno-missing-field-initializers
  # Clang blames g++ 12's own stable_sort.
  $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>
  $<$<CXX_COMPILER_ID:Clang>:-Wcomma>)

# The tests link these objects directly, to reach what the library hides.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cc)
list(FILTER core_sources EXCLUDE REGEX "/src/cli/main.cc$|/src/cuda/module/|/src/compat/|/src/serve/.*/")
if(HEADRACE_SANITIZER STREQUAL thread)
  # The tests of threads do not reach these.
  list(FILTER core_sources EXCLUDE REGEX "/src/(cli|train|quantise)/")
endif()
include(cmake/pages.cmake)
embed_page(report_page src/profile/report hr::profile kReportPage)
include(cmake/cuda.cmake)
# The inner loops take longest to compile, so they come first and wait for no precompiled header. Highway
# includes each of these files once for each target, so none can be joined with another.
set(simd_sources src/cpu/simd/products.cc src/cpu/simd/windows.cc src/cpu/simd/arrays.cc src/cpu/simd/blocks.cc)
set_source_files_properties(${simd_sources} PROPERTIES SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
add_library(headrace_core OBJECT ${simd_sources} ${core_sources} ${report_page} ${cuda_kernels})
target_include_directories(headrace_core PUBLIC include src)
target_compile_definitions(headrace_core PRIVATE HEADRACE_VERSION="${PROJECT_VERSION}")
target_link_libraries(headrace_core PUBLIC headrace_dependencies PRIVATE headrace_warnings)
# cmake/exports.map decides what the library exports, and it can only choose among visible symbols.
set_target_properties(headrace_core PROPERTIES CXX_VISIBILITY_PRESET default)
target_compile_options(headrace_core PRIVATE -fno-semantic-interposition)
compile_by_folder(headrace_core)
# Reading these is most of the time that a typical file takes to compile.
target_precompile_headers(headrace_core PRIVATE
  <algorithm> <chrono> <cmath> <deque> <filesystem> <functional> <map> <memory> <mutex> <optional> <set> <span>
  <string> <thread> <unordered_map> <variant> <vector> <nlohmann/json.hpp>)
# These rely on the compiler to vectorise plain loops.
set_source_files_properties(src/base/element.cc
  src/cpu/kernels/formula.cc src/cpu/kernels/typed.cc src/cpu/kernels/forest.cc src/cpu/kernels/strided_copy.cc
  src/quantise/recipe/feedback.cc src/quantise/recipe/rounding.cc
  PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)

if(HEADRACE_SANITIZER MATCHES address)
  # With every check, all inlining and all unrolling, the kernels take many minutes to compile.
  set(checked_loops -O1 -fno-sanitize=all -fsanitize=address -fno-sanitize-address-use-after-scope -Dalways_inline=unused)
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    list(APPEND checked_loops -fsanitize-address-outline-instrumentation -mllvm=-pragma-unroll-threshold=0
      -mllvm=-unroll-runtime=false -Wno-pass-failed)
  endif()
  set_source_files_properties(${simd_sources} PROPERTIES COMPILE_OPTIONS "${checked_loops}")
endif()

# The compile cache tells builds apart by this.
target_link_options(headrace_core INTERFACE LINKER:--build-id=sha1)

add_library(headrace SHARED)
add_library(headrace::headrace ALIAS headrace)
target_link_libraries(headrace PRIVATE headrace_core)
target_include_directories(headrace PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
# The library's calls of its own functions need no look-up.
target_link_options(headrace PRIVATE LINKER:-Bsymbolic-functions)
target_link_options(headrace PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(headrace PROPERTIES LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map
  INSTALL_RPATH "$ORIGIN" INSTALL_RPATH_USE_LINK_PATH ON)
target_compile_features(headrace PUBLIC cxx_std_20)

add_executable(headrace_command src/cli/main.cc)
target_include_directories(headrace_command PRIVATE src)
target_link_libraries(headrace_command PRIVATE headrace)
set_target_properties(headrace_command PROPERTIES OUTPUT_NAME headrace INSTALL_RPATH "$ORIGIN/../lib")

install(TARGETS headrace EXPORT headrace LIBRARY DESTINATION lib)
install(DIRECTORY include/headrace DESTINATION include)
if(NOT HEADRACE_CORE_ONLY)
  include(cmake/compat.cmake)
  include(cmake/serve.cmake)
endif()
install(EXPORT headrace NAMESPACE headrace:: FILE headrace-config.cmake DESTINATION lib/cmake/headrace)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(headrace-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/headrace-config-version.cmake DESTINATION lib/cmake/headrace)
install(FILES LICENSE DESTINATION ${notices_folder})

if(HEADRACE_PYTHON)
  add_subdirectory(python)
else()
  install(TARGETS headrace_command DESTINATION bin)
endif()
if(HEADRACE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
