# RATOON_SANITIZE=thread is ThreadSanitizer. Any other true value is AddressSanitizer with
# UndefinedBehaviorSanitizer, which under Clang also builds the fuzzers.
if(NOT RATOON_SANITIZE)
  return()
endif()

if(RATOON_SANITIZE STREQUAL thread)
  set(sanitizers -fsanitize=thread)
else()
  set(sanitizers -fsanitize=address,undefined)
  string(COMPARE EQUAL ${CMAKE_CXX_COMPILER_ID} Clang RATOON_FUZZ)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${sanitizers};-fno-sanitize-recover=all>")
add_link_options(${sanitizers})
# Clang finds this fault in the headers of GCC 12.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wno-deprecated-declarations>")

# Optimising instrumented code takes longer than the tests do, and pays only in a long run.
set(CMAKE_CXX_FLAGS_DEBUG "-O0 -g1")
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1")

# These tell a fuzzer which branches they took. That would slow the kernels many times over.
set(RATOON_PARSING_LAYERS core checkpoint text decide table policy grammar assistant server)
