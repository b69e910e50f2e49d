# Cross-building for arm64, against what tools/arm64_libraries.sh has put in the build's folder.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_FIND_ROOT_PATH ${CMAKE_BINARY_DIR}/root)
foreach(kind LIBRARY INCLUDE PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
# Unlike a run path, the older kind is also searched for what those libraries need.
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,--disable-new-dtags)
