# src/checkpoint has found PCRE2.
find_library(utf8proc_LIBRARY utf8proc REQUIRED)
find_path(utf8proc_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(sentencepiece_LIBRARY sentencepiece REQUIRED)
find_path(sentencepiece_INCLUDE_DIR sentencepiece_processor.h REQUIRED)

ratoon_layer(text USES core FOLDERS jinja)
target_include_directories(ratoon_text SYSTEM PRIVATE ${pcre2-8_INCLUDE_DIR} ${utf8proc_INCLUDE_DIR}
                                                      ${sentencepiece_INCLUDE_DIR})
target_link_libraries(ratoon_text PRIVATE ${pcre2-8_LIBRARY} ${utf8proc_LIBRARY} ${sentencepiece_LIBRARY})
