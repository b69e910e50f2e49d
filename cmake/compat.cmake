# The Graph Engine API: a library of its own on top of libheadrace.so.

# The tests link these objects directly, beside the core's.
file(GLOB_RECURSE ge_sources CONFIGURE_DEPENDS src/compat/*.cc)
add_library(headrace_ge_objects OBJECT ${ge_sources})
target_include_directories(headrace_ge_objects PUBLIC include include/compat src)
target_link_libraries(headrace_ge_objects PRIVATE lib::json Threads::Threads ${CMAKE_DL_LIBS} headrace_warnings)
compile_by_folder(headrace_ge_objects)

add_library(headrace_ge SHARED)
add_library(headrace::headrace_ge ALIAS headrace_ge)
target_link_libraries(headrace_ge PRIVATE headrace_ge_objects PUBLIC headrace)
target_include_directories(headrace_ge PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include/compat>)
# The library's own calls must not land in a real Graph Engine that the process has loaded too.
target_link_options(headrace_ge PRIVATE LINKER:-Bsymbolic-functions)
target_link_options(headrace_ge PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports_ge.map)
# An internal that exports.map lacks should fail the link. A sanitizer's own symbols come only with the program.
if(NOT HEADRACE_SANITIZER)
  target_link_options(headrace_ge PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(headrace_ge PROPERTIES LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports_ge.map INSTALL_RPATH "$ORIGIN")
install(TARGETS headrace_ge EXPORT headrace LIBRARY DESTINATION lib)

# Its headers and libraries, under the other names that the Graph Engine's programs use.
set(folder ${PROJECT_BINARY_DIR}/compat)

function(add_other_names header)
  foreach(name ${ARGN})
    cmake_path(GET name PARENT_PATH parent)
    cmake_path(RELATIVE_PATH header BASE_DIRECTORY "${parent}" OUTPUT_VARIABLE relative)
    file(CONFIGURE OUTPUT ${folder}/include/${name} CONTENT "#include \"${relative}\"\n")
  endforeach()
endfunction()
add_other_names(acl/acl.h acl/acl_base.h acl/acl_rt.h)
add_other_names(ge/ge_api_error_codes.h ge/ge_error_codes.h graph/ge_error_codes.h)
add_other_names(graph/ops.h all_ops.h ops_proto_legacy.h graph/operator_factory.h)
add_other_names(exe_graph/runtime/tensor.h exe_graph/runtime/runtime_tensor.h)
add_other_names(flow_graph/flow_graph.h flow_graph/data_flow.h)
add_other_names(flow_func/meta_context.h flow_func/meta_params.h flow_func/meta_run_context.h flow_func/attr_value.h)
add_other_names(flow_func/flow_msg.h flow_func/flow_func_defines.h flow_func/tensor_data_type.h flow_func/flow_msg_queue.h)

# Linker scripts, so that a process has one engine whichever of them it names. A wheel cannot hold links.
set(libraries acl_rt ascendcl dflow_runner flow_graph fmk_onnx_parser fmk_parser ge_common ge_common_base ge_compiler ge_runner ge_runner_v2
              graph graph_base)
foreach(place lib lib64 devlib)
  foreach(name ${libraries})
    file(CONFIGURE OUTPUT ${folder}/${place}/lib${name}.so
         CONTENT "/* GNU ld script */\nINPUT(../lib/libheadrace_ge.so ../lib/libheadrace.so)\n")
  endforeach()
endforeach()
foreach(place lib lib64 devlib devlib/linux/x86_64 devlib/linux/aarch64)
  file(CONFIGURE OUTPUT ${folder}/${place}/libflow_func.so CONTENT "/* GNU ld script: a function needs only its headers */\n")
endforeach()

install(DIRECTORY include/compat/ ${folder}/include/ DESTINATION include)
install(DIRECTORY ${folder}/lib ${folder}/lib64 ${folder}/devlib DESTINATION .)
install(FILES src/compat/toolkit/set_env.sh DESTINATION .)
if(HEADRACE_PYTHON)
  install(FILES src/compat/toolkit/dataflow.py DESTINATION python/site-packages)
endif()
