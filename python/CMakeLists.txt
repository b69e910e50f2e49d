find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS bindings/*.cc)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
compile_by_folder(_core)
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_core PRIVATE headrace headrace_warnings)
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
install(TARGETS _core LIBRARY DESTINATION .)

# headrace.dataflow has an extension of its own, so that `import headrace` does not load the Graph Engine's library.
file(GLOB dataflow_sources CONFIGURE_DEPENDS bindings/dataflow/*.cc)
nanobind_add_module(_bindings NOMINSIZE NB_SUPPRESS_WARNINGS ${dataflow_sources})
compile_by_folder(_bindings)
target_include_directories(_bindings PRIVATE bindings ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_bindings PRIVATE headrace_ge headrace_warnings)
# It uses _core for the GIL and for arrays. CMake does not link a module as a target, so it is named as a file.
target_link_directories(_bindings PRIVATE $<TARGET_FILE_DIR:_core>)
target_link_libraries(_bindings PRIVATE -l:$<TARGET_FILE_NAME:_core>)
add_dependencies(_bindings _core)
set_target_properties(_bindings PROPERTIES INSTALL_RPATH "$ORIGIN/..;$ORIGIN/../lib")
install(TARGETS _bindings LIBRARY DESTINATION dataflow)

file(GLOB nanobind_licence ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE)
if(nanobind_licence)
  install(FILES ${nanobind_licence} DESTINATION share/licenses/headrace RENAME nanobind.txt)
endif()
