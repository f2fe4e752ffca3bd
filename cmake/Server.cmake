# Finds what only `ratoon serve` needs, or turns RATOON_SERVER off.

# Where scripts/setup keeps the pinned version.
file(READ ${PROJECT_SOURCE_DIR}/scripts/xgrammar/requirements.txt pin)
string(REGEX MATCH "[0-9.]+" version "${pin}")
file(GLOB kept "$ENV{XDG_CACHE_HOME}/ratoon/xgrammar-${version}-*" "$ENV{HOME}/.cache/ratoon/xgrammar-${version}-*")
find_library(xgrammar_library xgrammar HINTS ${XGrammar_ROOT} ${kept} PATH_SUFFIXES lib NO_CACHE)
find_path(xgrammar_headers xgrammar/xgrammar.h HINTS ${XGrammar_ROOT} ${kept} PATH_SUFFIXES include NO_CACHE)
find_path(boost_headers boost/beast.hpp NO_CACHE)
find_path(msgpack_headers msgpack.hpp NO_CACHE)
find_path(zlib_headers zlib.h NO_CACHE)
find_path(zstd_headers zstd.h NO_CACHE)

set(lacks "")
foreach(name XGrammar Boost msgpack zlib zstd)
  string(TOLOWER ${name} prefix)
  if(NOT ${prefix}_headers OR (name STREQUAL XGrammar AND NOT xgrammar_library))
    list(APPEND lacks ${name})
  endif()
endforeach()
set(RATOON_SERVER_LACKS "${lacks}" CACHE INTERNAL "")

if(lacks)
  list(JOIN lacks ", " lacks)
  message(WARNING "Building without `ratoon serve`, which needs these: ${lacks}. `scripts/run serve` installs "
                  "them, or CMAKE_PREFIX_PATH can name their folders. -DRATOON_SERVER=OFF hides this message.")
  set(RATOON_SERVER OFF)
else()
  cmake_path(SET RATOON_XGRAMMAR_LICENSES NORMALIZE ${xgrammar_headers}/../share/licenses/xgrammar)
  add_library(ratoon_xgrammar STATIC IMPORTED)
  set_target_properties(ratoon_xgrammar PROPERTIES IMPORTED_LOCATION ${xgrammar_library}
                        INTERFACE_INCLUDE_DIRECTORIES ${xgrammar_headers} INTERFACE_LINK_LIBRARIES Threads::Threads)
endif()
