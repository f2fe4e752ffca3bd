// What EngineOptions make of a device, whatever model is to run on it.
#pragma once

#include "models/loader.h"
#include "ratoon/options.h"

namespace ratoon {

// Throws InputError for options that are wrong whatever the model.
void check_options(const EngineOptions& options);

std::shared_ptr<Device> open_checked(const EngineOptions& options, DType half_type);
Quantising quantising_of(const EngineOptions& options);
std::unique_ptr<AttentionBackend> attention_for(Device& device, const AttentionSpec& spec,
                                                const EngineOptions& options);
// Otherwise graphs fall back.
void require_replayable(Device& device, const AttentionBackend& attention);

}  // namespace ratoon
