# Compiles each folder of a target as one file. Most of a file's time goes to templates that its neighbours
# need too, so this is several times as fast. The price: private names must differ within a folder.
function(compile_by_folder target)
  get_target_property(sources ${target} SOURCES)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    if(NOT name IN_LIST ARGN AND NOT folder STREQUAL PROJECT_BINARY_DIR)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${name})
    endif()
  endforeach()
endfunction()
