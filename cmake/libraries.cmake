# library(NAME ...) makes the target lib::NAME from the system's copy of a library, or else from its sources.
#
#   HEADER    a header by which the system's copy is found, and which versions that are too old lack
#   HAS       some text that this header must hold, where no header's name tells the versions apart
#   LINK      the name of its binary. Without one, it has only headers
#   URL       its sources, and SHA256 their checksum
#   INCLUDE   the folder of its headers among the sources
#   COMPILE   the sources to compile. SHARED makes them a library of their own, which is installed too
#   CMAKE     instead of COMPILE: the options for the library's own build
#   USES      other libraries that it needs
#   DEFINE    macros for all that include it, and DEFINE_FETCHED more of them for a fetched copy
#   DEBIAN    the package whose notice is installed with the system's copy

function(setting_from_environment name type default help)
  if(DEFINED ENV{${name}})
    set(default $ENV{${name}})
  endif()
  set(${name} "${default}" CACHE ${type} "${help}")
endfunction()
setting_from_environment(HEADRACE_SYSTEM_LIBRARIES BOOL ON "Use the system's libraries where it has them")
setting_from_environment(HEADRACE_SOURCES PATH "" "A folder with the libraries' sources, for a build without a network")

set(libraries_folder ${PROJECT_BINARY_DIR}/libraries)
set(notices_folder share/licenses/headrace)

# Sets `includes` and `binary` if the system has the library.
function(find_in_system name)
  unset(includes PARENT_SCOPE)
  find_path(folder ${library_HEADER} PATH_SUFFIXES ${name} NO_CACHE)
  if(NOT folder)
    return()
  endif()
  if(library_HAS)
    file(STRINGS ${folder}/${library_HEADER} lines REGEX ${library_HAS} LIMIT_COUNT 1)
    if(NOT lines)
      return()
    endif()
  endif()
  if(library_LINK)
    find_library(file ${library_LINK} NO_CACHE)
    if(NOT file)
      return()
    endif()
  endif()
  set(includes ${folder} PARENT_SCOPE)
  set(binary ${file} PARENT_SCOPE)
endfunction()

function(download_sources name archive)
  message(STATUS "Downloading ${library_URL}")
  file(DOWNLOAD ${library_URL} ${archive}.part STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 60)
  list(POP_FRONT status code reason)
  if(NOT code EQUAL 0)
    cmake_path(GET archive FILENAME file)
    message(FATAL_ERROR "The system lacks ${name}, and ${library_URL} could not be downloaded: ${reason}\n"
      "Install the library (on Debian, tools/system_packages.sh installs all of them), or save that file as "
      "${file} in a folder and set HEADRACE_SOURCES to the folder.")
  endif()
  file(RENAME ${archive}.part ${archive})
endfunction()

# Sets `sources` to the folder of the unpacked sources.
function(fetch_sources name)
  if(HEADRACE_SOURCES AND IS_DIRECTORY ${HEADRACE_SOURCES}/${name})
    set(sources ${HEADRACE_SOURCES}/${name} PARENT_SCOPE)
    return()
  endif()
  # Named by the checksum, so that a new version is never taken for the old one.
  string(SUBSTRING ${library_SHA256} 0 8 version)
  set(folder ${libraries_folder}/${name}-${version})
  set(sources ${folder} PARENT_SCOPE)
  if(EXISTS ${folder})
    return()
  endif()

  string(REGEX MATCH "\\.(tar\\.[a-z0-9]+|zip)$" suffix ${library_URL})
  set(archive ${HEADRACE_SOURCES}/${name}${suffix})
  if(NOT HEADRACE_SOURCES OR NOT EXISTS ${archive})
    set(archive ${libraries_folder}/${name}${suffix})
    download_sources(${name} ${archive})
  endif()
  file(SHA256 ${archive} checksum)
  if(NOT checksum STREQUAL library_SHA256)
    message(FATAL_ERROR "${archive} has the SHA-256 ${checksum}, but ${library_URL} should have ${library_SHA256}")
  endif()
  file(REMOVE_RECURSE ${folder}.part)
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${folder}.part)
  file(GLOB top_folder ${folder}.part/*)
  file(RENAME ${top_folder} ${folder})
endfunction()

# Apart from this project, so that its options, targets and installed files stay its own.
function(run_own_build name sources)
  set(build ${libraries_folder}/${name}-build)
  set(prefix ${libraries_folder}/prefix)
  message(STATUS "Building ${name}")
  execute_process(COMMAND_ERROR_IS_FATAL ANY OUTPUT_QUIET COMMAND
    ${CMAKE_COMMAND} -S ${sources} -B ${build} -G ${CMAKE_GENERATOR} -Wno-dev -Wno-deprecated --no-warn-unused-cli
    -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM} -DCMAKE_TOOLCHAIN_FILE=${CMAKE_TOOLCHAIN_FILE}
    -DCMAKE_C_COMPILER=${CMAKE_C_COMPILER} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
    -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=OFF -DCMAKE_POSITION_INDEPENDENT_CODE=ON
    -DCMAKE_INSTALL_PREFIX=${prefix} -DCMAKE_INSTALL_LIBDIR:PATH=${prefix}/lib
    # Some are older than CMake 4 and C23.
    -DCMAKE_POLICY_VERSION_MINIMUM=3.5 -DCMAKE_C_STANDARD=11
    ${library_CMAKE})
  execute_process(COMMAND_ERROR_IS_FATAL ANY OUTPUT_QUIET COMMAND ${CMAKE_COMMAND} --build ${build} --target install)
  set(includes ${prefix}/include PARENT_SCOPE)
  set(binary ${prefix}/lib/lib${library_LINK}.a PARENT_SCOPE)
endfunction()

function(compile_sources target sources)
  list(TRANSFORM library_COMPILE PREPEND ${sources}/)
  file(GLOB files ${library_COMPILE})
  if(library_SHARED)
    add_library(${target} SHARED ${files})
    install(TARGETS ${target} LIBRARY DESTINATION lib)
  else()
    add_library(${target} STATIC ${files})
  endif()
  target_include_directories(${target} PRIVATE ${includes})
  target_compile_definitions(${target} PRIVATE ${library_DEFINE} ${library_DEFINE_FETCHED})
  target_compile_options(${target} PRIVATE -w)
  target_link_libraries(${target} PRIVATE ${library_USES})
endfunction()

function(library name)
  cmake_parse_arguments(PARSE_ARGV 1 library SHARED "HEADER;HAS;LINK;URL;SHA256;INCLUDE;DEBIAN"
    "COMPILE;CMAKE;USES;DEFINE;DEFINE_FETCHED")
  list(TRANSFORM library_USES PREPEND lib::)
  add_library(lib::${name} INTERFACE IMPORTED GLOBAL)
  target_compile_definitions(lib::${name} INTERFACE ${library_DEFINE})
  if(HEADRACE_SYSTEM_LIBRARIES)
    find_in_system(${name})
  endif()

  if(includes)
    file(REAL_PATH /usr/share/doc/${library_DEBIAN}/copyright notice)
    install(FILES ${notice} DESTINATION ${notices_folder}/${name} OPTIONAL)
  else()
    fetch_sources(${name})
    set(includes ${sources}/${library_INCLUDE})
    target_compile_definitions(lib::${name} INTERFACE ${library_DEFINE_FETCHED})
    if(library_CMAKE)
      run_own_build(${name} ${sources})
    elseif(library_COMPILE)
      set(binary headrace_${name})
      compile_sources(${binary} ${sources})
    endif()
    list(APPEND binary ${library_USES})
    file(GLOB notices LIST_DIRECTORIES false ${sources}/LICENSE* ${sources}/COPYING* ${sources}/README.ijg)
    install(FILES ${notices} DESTINATION ${notices_folder}/${name})
  endif()
  target_include_directories(lib::${name} INTERFACE ${includes})
  target_link_libraries(lib::${name} INTERFACE ${binary})
endfunction()
