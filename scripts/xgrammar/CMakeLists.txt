# Builds XGrammar's sources, in SOURCE, as a static library. Its own CMake project insists on -O3, -Werror and
# link-time optimisation, which take far longer and tie the library to one compiler.
cmake_minimum_required(VERSION 3.24)
project(xgrammar CXX)

file(GLOB sources ${SOURCE}/cpp/*.cc ${SOURCE}/cpp/support/*.cc ${SOURCE}/cpp/converter_ext/*.cc)
add_library(xgrammar STATIC ${sources} quiet.cpp)
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 POSITION_INDEPENDENT_CODE ON)
target_include_directories(xgrammar PRIVATE ${SOURCE}/include ${SOURCE}/3rdparty/picojson
                                            ${SOURCE}/3rdparty/dlpack/include)
target_compile_options(xgrammar PRIVATE -w -DNDEBUG -DXGRAMMAR_LOG_CUSTOMIZE=1)

# Only what runs for each token, or for each state of a grammar, repays the optimiser's time.
list(FILTER sources INCLUDE REGEX "/(earley_parser|fsm|grammar_(compiler|functor|matcher)|(compiled_grammar|tokenizer_info))\\.cc$")
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O1)

install(TARGETS xgrammar DESTINATION lib)
install(DIRECTORY ${SOURCE}/include/xgrammar ${SOURCE}/3rdparty/dlpack/include/dlpack DESTINATION include)
install(FILES ${SOURCE}/LICENSE ${SOURCE}/NOTICE DESTINATION share/licenses/xgrammar)
install(FILES ${SOURCE}/3rdparty/dlpack/LICENSE DESTINATION share/licenses/xgrammar RENAME LICENSE.dlpack)
file(READ ${SOURCE}/3rdparty/picojson/picojson.h picojson)
string(REGEX REPLACE "\\*/.*" "*/\n" picojson "${picojson}")
file(WRITE ${PROJECT_BINARY_DIR}/LICENSE.picojson "${picojson}")
install(FILES ${PROJECT_BINARY_DIR}/LICENSE.picojson DESTINATION share/licenses/xgrammar)
