# NAME.cpp becomes the program NAME_fuzzer. Each entry point has a name of its own, so that the linter can
# read them all as one unit.
function(ratoon_fuzzer name layer)
  add_executable(${name}_fuzzer ${name}.cpp ${ARGN})
  target_include_directories(${name}_fuzzer PRIVATE ..)
  target_link_libraries(${name}_fuzzer PRIVATE ratoon_${layer})
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer LINKER:--defsym=LLVMFuzzerTestOneInput=fuzz_${name})
endfunction()

ratoon_fuzzer(reply text)
ratoon_fuzzer(safetensors checkpoint json_mutator.cpp)
ratoon_fuzzer(table table)
ratoon_fuzzer(template text)
ratoon_fuzzer(tokenizer text json_mutator.cpp)
if(TARGET ratoon_server)
  ratoon_fuzzer(openpi server)
  ratoon_fuzzer(request server json_mutator.cpp)
endif()
