ratoon_layer(core)
target_link_libraries(ratoon_core PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS RATOON_VERSION="${PROJECT_VERSION}")
