# Most of a file's time goes to library headers and their templates, which a unit of many files pays for once.
# So no two files of a target may use one private name for two things.
# A folder that is first configured with the tests is a developer's, whose rebuilds matter more.
set(built_once ON)
if(RATOON_TESTS)
  set(built_once OFF)
endif()
option(RATOON_UNITY "Compile each target as one unit, which shortens a whole build and lengthens a rebuild" ${built_once})

function(ratoon_unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${RATOON_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  if(RATOON_UNITY)
    # GCC takes an included source for a header, where a member of a private type would be a mistake.
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  endif()
endfunction()
