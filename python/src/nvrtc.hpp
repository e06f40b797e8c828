// The module links no NVRTC. It forwards each function to the library that Python finds when one is first needed.
#pragma once

#include <string>

namespace stridewise::detail::py {

void load_nvrtc(const std::string& path);

}  // namespace stridewise::detail::py
