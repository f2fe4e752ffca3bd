ratoon_layer(grammar USES text)
target_link_libraries(ratoon_grammar PRIVATE ratoon_xgrammar)
