# src/text has found utf8proc.
ratoon_layer(table USES text)
target_include_directories(ratoon_table SYSTEM PRIVATE ${utf8proc_INCLUDE_DIR})
target_link_libraries(ratoon_table PRIVATE ${utf8proc_LIBRARY})
