// What a plan needs to know of a GPU.
#pragma once

namespace stridewise {

/// The defaults are an H100's.
struct gpu {
  int sm_count = 132;
  int shared_bytes = 227 << 10;  // the most that a block may ask for
  int largest_cluster = 8;       // in blocks: 1, 2, 4 or 8
};

}  // namespace stridewise
