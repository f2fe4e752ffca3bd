// The values of `act`'s flags, and the files that they name. All of these throw InputError.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ratoon/policy.h"

namespace ratoon {

// Each is NAME=FILE.
std::map<std::string, Image> read_camera_images(const std::vector<std::string>& values);

// Numbers, or the name of a text or .npy file of them.
std::vector<double> read_robot_state(const std::vector<std::string>& words);

// From a .npy file, or from JSON: a list of rows, or what `act` prints.
Actions read_actions(const std::string& file);

}  // namespace ratoon
