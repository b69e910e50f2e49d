# Compiles each part of a target, such as src/flow with its subfolders, as one file. Most of a file's time goes
# to templates that its neighbours need too, so this is several times as fast. The price: private names must
# differ within a part. `make check-includes` checks that each file also compiles alone.
function(compile_by_folder target)
  get_target_property(sources ${target} SOURCES)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source OUTPUT_VARIABLE path)
    cmake_path(RELATIVE_PATH path BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    if(path MATCHES "^(src|tests|python)/([^/]+)/" AND NOT CMAKE_MATCH_2 IN_LIST ARGN)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${CMAKE_MATCH_2})
    endif()
  endforeach()
endfunction()
