// What a call would launch on a GPU, in words and numbers.
#pragma once

#include <vector>

#include "../array/dims.hpp"

namespace stridewise {

/// What a plan needs to know of a GPU. The defaults are an H100's.
struct gpu {
  int sm_count = 132;
  int shared_bytes = 227 << 10;  // the most that a block may ask for
  int largest_cluster = 16;      // in blocks: a power of two
  int dram_gbps = 3352;          // its peak
};

struct explained_launch {
  std::string kernel;  // as docs/architecture.md names them
  dims shape;          // after merging, the fastest axis last
  dims reduced_axes;   // of that shape
  dims tile;           // the tiled kernel's
  int pack = 1;        // elements in each access
  detail::int64_t grid = 0;
  detail::int64_t threads = 0;
  detail::int64_t shared_bytes = 0;
  int cluster = 1;               // blocks that share a row
  detail::int64_t segments = 1;  // into which a row is cut
};

struct explanation {
  std::vector<explained_launch> launches;
  detail::size_t scratch_bytes = 0;
  std::vector<std::string> advice;  // why the call misses the fastest kernels, and what would mend that
};

inline std::ostream& operator<<(std::ostream& out, const explanation& plan) {
  if (plan.launches.empty()) out << "no launch\n";
  for (const explained_launch& each : plan.launches) {
    out << each.kernel << ": shape " << each.shape;
    if (each.reduced_axes.size() > 0) out << ", reducing " << each.reduced_axes;
    if (each.tile.size() > 0) out << ", tiles of " << each.tile;
    if (each.segments > 1) out << ", " << each.segments << " segments a row";
    if (each.pack > 1) out << ", packs of " << each.pack;
    out << ", " << each.grid << " x " << each.threads << " threads";
    if (each.cluster > 1) out << ", clusters of " << each.cluster;
    if (each.shared_bytes > 0) out << ", " << each.shared_bytes << " shared bytes";
    out << '\n';
  }
  if (plan.scratch_bytes > 0) out << "scratch: " << plan.scratch_bytes << " bytes\n";
  for (const std::string& line : plan.advice) out << "advice: " << line << '\n';
  return out;
}

}  // namespace stridewise
