# Finds the C++ libraries, or prints the one line that installs them.
find_package(Threads REQUIRED)
find_package(fmt CONFIG QUIET)
find_package(nlohmann_json CONFIG QUIET)
find_package(CLI11 CONFIG QUIET)
find_path(PROTOZERO_INCLUDE protozero/pbf_reader.hpp)
find_path(XXHASH_INCLUDE xxhash.h)
find_path(UTFCPP_INCLUDE utf8cpp/utf8.h)
find_path(FLATBUFFERS_INCLUDE flatbuffers/flexbuffers.h)
find_library(FLATBUFFERS_LIBRARY flatbuffers)
find_path(GEMMLOWP_INCLUDE fixedpoint/fixedpoint.h PATH_SUFFIXES gemmlowp)
find_path(ZIP_INCLUDE zip.h)
find_library(ZIP_LIBRARY zip)
find_path(CSV_INCLUDE csv.h)
find_library(CSV_LIBRARY csv)
find_path(SPNG_INCLUDE spng.h)
find_library(SPNG_LIBRARY spng)
find_path(JPEG_INCLUDE jpeglib.h)
# Debian keeps this header in a folder for each architecture.
find_path(JPEG_CONFIG_INCLUDE jconfig.h)
find_library(JPEG_LIBRARY jpeg)
find_path(ONIG_INCLUDE oniguruma.h)
find_library(ONIG_LIBRARY onig)
find_path(UTF8PROC_INCLUDE utf8proc.h)
find_library(UTF8PROC_LIBRARY utf8proc)
find_path(RE2_INCLUDE re2/re2.h)
find_library(RE2_LIBRARY re2)
find_path(BOOST_INCLUDE boost/beast/http/basic_parser.hpp)
find_path(NGHTTP2_INCLUDE nghttp2/nghttp2.h)
find_library(NGHTTP2_LIBRARY nghttp2)
find_path(SIMDJSON_INCLUDE simdjson.h)
find_library(SIMDJSON_LIBRARY simdjson)
find_path(ZLIB_INCLUDE zlib.h)
find_library(ZLIB_LIBRARY z)

# The Makefile fetches a current Highway, which knows more instructions than Debian 12's.
set(HEADRACE_HIGHWAY "" CACHE PATH "A folder with include/hwy of Highway 1.4 or later. Without one, the system's is used")
if(HEADRACE_HIGHWAY)
  add_library(hwy::hwy INTERFACE IMPORTED)
  target_include_directories(hwy::hwy INTERFACE ${HEADRACE_HIGHWAY}/include)
  target_compile_definitions(hwy::hwy INTERFACE HWY_HEADER_ONLY)
  set(hwy_FOUND TRUE)
else()
  find_package(hwy CONFIG QUIET)
endif()

foreach(needed hwy_FOUND fmt_FOUND nlohmann_json_FOUND CLI11_FOUND PROTOZERO_INCLUDE XXHASH_INCLUDE UTFCPP_INCLUDE
    FLATBUFFERS_INCLUDE FLATBUFFERS_LIBRARY GEMMLOWP_INCLUDE ZIP_INCLUDE ZIP_LIBRARY CSV_INCLUDE CSV_LIBRARY
    SPNG_INCLUDE SPNG_LIBRARY JPEG_INCLUDE JPEG_CONFIG_INCLUDE JPEG_LIBRARY
    ONIG_INCLUDE ONIG_LIBRARY UTF8PROC_INCLUDE UTF8PROC_LIBRARY RE2_INCLUDE RE2_LIBRARY
    BOOST_INCLUDE NGHTTP2_INCLUDE NGHTTP2_LIBRARY SIMDJSON_INCLUDE SIMDJSON_LIBRARY ZLIB_INCLUDE ZLIB_LIBRARY)
  if(NOT ${needed})
    message(FATAL_ERROR "A C++ library is missing (${needed}). On Debian or Ubuntu, run:\n"
      "  sudo apt-get install libhwy-dev libfmt-dev nlohmann-json3-dev libcli11-dev libprotozero-dev libxxhash-dev"
      " libutfcpp-dev libflatbuffers-dev libgemmlowp-dev libzip-dev libcsv-dev libspng-dev libjpeg-dev"
      " libonig-dev libutf8proc-dev libre2-dev libboost1.81-dev libnghttp2-dev libsimdjson-dev zlib1g-dev\n"
      "A newer system has libboost-dev in place of libboost1.81-dev.")
  endif()
endforeach()

add_library(headrace_dependencies INTERFACE)
target_include_directories(headrace_dependencies SYSTEM INTERFACE ${PROTOZERO_INCLUDE} ${XXHASH_INCLUDE} ${UTFCPP_INCLUDE}
  ${FLATBUFFERS_INCLUDE} ${GEMMLOWP_INCLUDE} ${ZIP_INCLUDE} ${CSV_INCLUDE} ${SPNG_INCLUDE} ${JPEG_INCLUDE} ${JPEG_CONFIG_INCLUDE}
  ${ONIG_INCLUDE} ${UTF8PROC_INCLUDE} ${RE2_INCLUDE})
target_link_libraries(headrace_dependencies INTERFACE
  hwy::hwy fmt::fmt-header-only nlohmann_json::nlohmann_json CLI11::CLI11
  ${FLATBUFFERS_LIBRARY} ${ZIP_LIBRARY} ${CSV_LIBRARY} ${SPNG_LIBRARY} ${JPEG_LIBRARY} ${ONIG_LIBRARY} ${UTF8PROC_LIBRARY}
  ${RE2_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})
# Only the targets that have kernels of their own, which keeps the build short. Others get the scalar ones.
set(vector_targets "HWY_AVX3|HWY_AVX2|HWY_NEON|")
if(HEADRACE_SANITIZER STREQUAL thread)
  # Threads share their work in the same way on every target.
  set(vector_targets "")
endif()
target_compile_definitions(headrace_dependencies INTERFACE "HWY_DISABLED_TARGETS=~(${vector_targets}HWY_EMU128|HWY_SCALAR)")

add_library(headrace_serve_dependencies INTERFACE)
target_include_directories(headrace_serve_dependencies SYSTEM INTERFACE ${PROTOZERO_INCLUDE} ${BOOST_INCLUDE} ${NGHTTP2_INCLUDE}
  ${SIMDJSON_INCLUDE} ${ZLIB_INCLUDE})
target_link_libraries(headrace_serve_dependencies INTERFACE fmt::fmt-header-only nlohmann_json::nlohmann_json
  ${NGHTTP2_LIBRARY} ${SIMDJSON_LIBRARY} ${ZLIB_LIBRARY} Threads::Threads)
