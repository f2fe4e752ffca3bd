foreach(library pcre2-8 utf8proc)
  find_library(${library}_LIBRARY ${library} REQUIRED)
endforeach()
find_path(pcre2-8_INCLUDE_DIR pcre2.h REQUIRED)
find_path(utf8proc_INCLUDE_DIR utf8proc.h REQUIRED)

ratoon_layer(text USES core FOLDERS jinja)
target_include_directories(ratoon_text SYSTEM PRIVATE ${pcre2-8_INCLUDE_DIR} ${utf8proc_INCLUDE_DIR})
target_link_libraries(ratoon_text PRIVATE ${pcre2-8_LIBRARY} ${utf8proc_LIBRARY})
