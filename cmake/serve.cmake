# The server: a library of its own, which libheadrace.so loads when it is asked to serve.
embed_page(status_page src/serve/page hr::serve kStatusPage)

# The tests link these objects directly, beside the core's.
file(GLOB serve_sources CONFIGURE_DEPENDS src/serve/*/*.cc)
add_library(headrace_serve_objects OBJECT ${serve_sources} ${status_page})
target_include_directories(headrace_serve_objects PUBLIC include src)
target_compile_definitions(headrace_serve_objects PRIVATE HEADRACE_VERSION="${PROJECT_VERSION}" BOOST_ASIO_NO_DEPRECATED)
target_link_libraries(headrace_serve_objects PUBLIC headrace_serve_dependencies PRIVATE headrace_warnings)
compile_by_folder(headrace_serve_objects)

add_library(headrace_serve MODULE)
target_link_libraries(headrace_serve PRIVATE headrace_serve_objects headrace)
# It shows one function, so its copies of Asio and the rest meet no other copy in the process.
target_link_options(headrace_serve PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports_serve.map)
if(NOT HEADRACE_SANITIZER)
  target_link_options(headrace_serve PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(headrace_serve PROPERTIES
  LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports_serve.map INSTALL_RPATH "$ORIGIN" INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS headrace_serve LIBRARY DESTINATION lib)
