# The Graph Engine's headers and libraries, under the names that its programs use.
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
foreach(name ge_runner ge_runner_v2 graph graph_base ascendcl acl_rt fmk_onnx_parser flow_graph)
  file(CONFIGURE OUTPUT ${folder}/lib/lib${name}.so CONTENT "/* GNU ld script */\nINPUT(libheadrace.so)\n")
endforeach()
file(CONFIGURE OUTPUT ${folder}/lib/libflow_func.so CONTENT "/* GNU ld script: a function needs only its headers */\n")

install(DIRECTORY include/compat/ ${folder}/include/ DESTINATION include)
install(DIRECTORY ${folder}/lib/ DESTINATION lib)
