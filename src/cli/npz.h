// NumPy's file of several arrays, which is a ZIP archive of .npy files.
#pragma once

#include <map>
#include <string>

#include "policy/npy.h"

namespace ratoon {

// By their keys, as numpy.savez or savez_compressed wrote them. Throws InputError.
std::map<std::string, StoredArray> read_npz(const std::string& path);

}  // namespace ratoon
