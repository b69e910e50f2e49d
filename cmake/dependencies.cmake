# The C and C++ libraries. tools/local_sources.sh names the same versions.
include(cmake/libraries.cmake)
find_package(Threads REQUIRED)

# The Makefile fetches a current Highway, which knows more instructions than Debian 12's.
set(HEADRACE_HIGHWAY "" CACHE PATH "A folder with include/hwy of Highway 1.4 or later, to use in place of the system's")
if(HEADRACE_HIGHWAY)
  add_library(lib::highway INTERFACE IMPORTED GLOBAL)
  target_include_directories(lib::highway INTERFACE ${HEADRACE_HIGHWAY}/include)
  target_compile_definitions(lib::highway INTERFACE HWY_HEADER_ONLY)
else()
  library(highway HEADER hwy/per_target.h LINK hwy DEBIAN libhwy-dev DEFINE_FETCHED HWY_HEADER_ONLY
    URL https://github.com/google/highway/archive/refs/tags/1.4.0.tar.gz
    SHA256 e72241ac9524bb653ae52ced768b508045d4438726a303f10181a38f764a453c)
endif()
library(fmt HEADER fmt/std.h DEBIAN libfmt-dev INCLUDE include DEFINE FMT_HEADER_ONLY
  URL https://github.com/fmtlib/fmt/archive/10.1.1.tar.gz
  SHA256 78b8c0a72b1c35e4443a7e308df52498252d1cefc2b08c9a97bc9ee6cfe61f8b)
library(json HEADER nlohmann/detail/abi_macros.hpp DEBIAN nlohmann-json3-dev INCLUDE include
  URL https://github.com/nlohmann/json/archive/refs/tags/v3.11.3.tar.gz
  SHA256 0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406)
library(cli11 HEADER CLI/Version.hpp HAS "CLI11_VERSION_MAJOR 2" DEBIAN libcli11-dev INCLUDE include
  URL https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.4.1.tar.gz
  SHA256 73b7ec52261ce8fe980a29df6b4ceb66243bb0b779451dbd3d014cfec9fdbb58)
library(protozero HEADER protozero/basic_pbf_writer.hpp DEBIAN libprotozero-dev INCLUDE include
  URL https://github.com/mapbox/protozero/archive/refs/tags/v1.8.1.tar.gz
  SHA256 6c7a896f1dc08435e8cd4f3780ff688cd0bfce6890599b755f6f3cb36398dc25)
library(xxhash HEADER xxhash.h HAS "XXH_VERSION_MINOR +[89]" DEBIAN libxxhash-dev
  URL https://github.com/Cyan4973/xxHash/archive/refs/tags/v0.8.3.tar.gz
  SHA256 aae608dfe8213dfd05d909a57718ef82f30722c392344583d3f39050c7f29a80)
library(utf8cpp HEADER utf8/cpp17.h DEBIAN libutfcpp-dev INCLUDE source
  URL https://github.com/nemtrif/utfcpp/archive/refs/tags/v4.0.5.tar.gz
  SHA256 ffc668a310e77607d393f3c18b32715f223da1eac4c4d6e0579a11df8e6b59cf)
# The macro spares its binary, which only parses numbers in text.
library(flatbuffers HEADER flatbuffers/flexbuffers.h HAS VerifyBuffer DEBIAN libflatbuffers-dev INCLUDE include
  DEFINE FLATBUFFERS_LOCALE_INDEPENDENT=0
  URL https://github.com/google/flatbuffers/archive/v23.5.26.tar.gz
  SHA256 1cce06b17cddd896b6d73cc047e36a254fb8df4d7ea18a46acf16c4c0cd3f3f3)
library(gemmlowp HEADER fixedpoint/fixedpoint.h DEBIAN libgemmlowp-dev
  URL https://github.com/google/gemmlowp/archive/e844ffd17118c1e17d94e1ba4354c075a4577b88.zip
  SHA256 522b7a82d920ebd0c4408a5365866a40b81d1c0d60b2369011d315cca03c6476)
library(zlib HEADER zlib.h LINK z DEBIAN zlib1g-dev COMPILE adler32.c compress.c crc32.c deflate.c inf*.c trees.c zutil.c
  URL https://github.com/madler/zlib/releases/download/v1.3.1/zlib-1.3.1.tar.gz
  SHA256 9a93b2b7dfdac77ceba5a558a580e74667dd6fede4585b91eefb60f03b72df23)
get_target_property(zlib_includes lib::zlib INTERFACE_INCLUDE_DIRECTORIES)
library(libzip HEADER zip.h LINK zip DEBIAN libzip-dev USES zlib
  CMAKE -DENABLE_COMMONCRYPTO=OFF -DENABLE_GNUTLS=OFF -DENABLE_MBEDTLS=OFF -DENABLE_OPENSSL=OFF -DENABLE_BZIP2=OFF
    -DENABLE_LZMA=OFF -DENABLE_ZSTD=OFF -DBUILD_TOOLS=OFF -DBUILD_REGRESS=OFF -DBUILD_OSSFUZZ=OFF -DBUILD_EXAMPLES=OFF
    -DBUILD_DOC=OFF -DZLIB_INCLUDE_DIR=${zlib_includes} -DZLIB_LIBRARY=z
  URL https://github.com/nih-at/libzip/releases/download/v1.11.3/libzip-1.11.3.tar.xz
  SHA256 9509d878ba788271c8b5abca9cfde1720f075335686237b7e9a9e7210fe67c1b)
# Shared, so that users can replace it as the LGPL asks.
library(libcsv HEADER csv.h HAS CSV_REPALL_NL LINK csv DEBIAN libcsv-dev COMPILE libcsv.c SHARED
  URL https://downloads.sourceforge.net/project/libcsv/libcsv/libcsv-3.0.3/libcsv-3.0.3.tar.gz
  SHA256 d9c0431cb803ceb9896ce74f683e6e5a0954e96ae1d9e4028d6e0f967bebd7e4)
library(libspng HEADER spng.h LINK spng DEBIAN libspng-dev USES zlib INCLUDE spng COMPILE spng/spng.c
  URL https://github.com/randy408/libspng/archive/refs/tags/v0.7.4.tar.gz
  SHA256 47ec02be6c0a6323044600a9221b049f63e1953faf816903e7383d4dc4234487)
library(libjpeg HEADER jpeglib.h HAS jpeg_skip_scanlines LINK jpeg DEBIAN libjpeg62-turbo-dev
  CMAKE -DENABLE_SHARED=OFF -DWITH_TURBOJPEG=OFF
  URL https://github.com/libjpeg-turbo/libjpeg-turbo/archive/refs/tags/2.1.5.tar.gz
  SHA256 254f3642b04e309fee775123133c6464181addc150499561020312ec61c1bf7c)
library(oniguruma HEADER oniguruma.h HAS onig_set_retry_limit_in_search LINK onig DEBIAN libonig-dev
  CMAKE -DBUILD_TEST=OFF -DINSTALL_DOCUMENTATION=OFF
  URL https://github.com/kkos/oniguruma/archive/refs/tags/v6.9.9.tar.gz
  SHA256 001aa1202e78448f4c0bf1a48c76e556876b36f16d92ce3207eccfd61d99f2a0)
library(utf8proc HEADER utf8proc.h LINK utf8proc DEBIAN libutf8proc-dev COMPILE utf8proc.c
  URL https://github.com/JuliaStrings/utf8proc/archive/refs/tags/v2.9.0.tar.gz
  SHA256 18c1626e9fc5a2e192311e36b3010bfc698078f692888940f1fa150547abb0c1)
# Later versions need Abseil, which takes minutes to build.
library(re2 HEADER re2/re2.h LINK re2 DEBIAN libre2-dev COMPILE re2/*.cc util/rune.cc util/strutil.cc
  URL https://github.com/google/re2/archive/refs/tags/2022-06-01.tar.gz
  SHA256 f89c61410a072e5cbcf8c27e3a778da7d6fd2f2b5b1445cd4f4508bee946ab0f)

add_library(headrace_dependencies INTERFACE)
target_link_libraries(headrace_dependencies INTERFACE
  lib::highway lib::fmt lib::json lib::cli11 lib::protozero lib::xxhash lib::utf8cpp lib::flatbuffers lib::gemmlowp
  lib::libzip lib::libcsv lib::libspng lib::libjpeg lib::oniguruma lib::utf8proc lib::re2 Threads::Threads ${CMAKE_DL_LIBS})
# Only the targets that have kernels of their own, which keeps the build short. Others get the scalar ones.
set(vector_targets "HWY_AVX3|HWY_AVX2|HWY_NEON|")
if(HEADRACE_SANITIZER STREQUAL thread)
  # Threads share their work in the same way on every target.
  set(vector_targets "")
endif()
target_compile_definitions(headrace_dependencies INTERFACE "HWY_DISABLED_TARGETS=~(${vector_targets}HWY_EMU128|HWY_SCALAR)")

if(HEADRACE_CORE_ONLY)
  return()
endif()
library(boost HEADER boost/url.hpp DEBIAN libboost1.81-dev
  URL https://archives.boost.io/release/1.83.0/source/boost_1_83_0.tar.bz2
  SHA256 6478edfe2f3305127cffe8caf73ea0176c53769f4bf1585be237eb30798c3b8e)
library(nghttp2 HEADER nghttp2/nghttp2.h LINK nghttp2 DEBIAN libnghttp2-dev
  CMAKE -DENABLE_LIB_ONLY=ON -DBUILD_STATIC_LIBS=ON -DENABLE_DOC=OFF -DBUILD_TESTING=OFF
  URL https://github.com/nghttp2/nghttp2/archive/refs/tags/v1.64.0.tar.gz
  SHA256 b452dc69a1fcbc9375389b8b154175d8b7b125cdd713fc426774c2b79a1ebd77)
library(simdjson HEADER simdjson.h HAS icelake LINK simdjson DEBIAN libsimdjson-dev INCLUDE singleheader
  COMPILE singleheader/simdjson.cpp
  URL https://github.com/simdjson/simdjson/archive/refs/tags/v3.12.3.tar.gz
  SHA256 d0af071f2f4187d8b26b556e83ef832b634bd5feb4e2f537b9dabbd334d4e334)

add_library(headrace_serve_dependencies INTERFACE)
target_link_libraries(headrace_serve_dependencies INTERFACE
  lib::fmt lib::json lib::protozero lib::boost lib::nghttp2 lib::simdjson lib::zlib Threads::Threads)
